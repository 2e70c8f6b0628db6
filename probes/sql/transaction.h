/* An open transaction, and the first and last of its statements. */
#pragma once

#include "probes/sql/statement.h"

#define TRANSACTION_FIRST 6
#define TRANSACTION_LAST 6
#define TRANSACTION_KEPT (TRANSACTION_FIRST + TRANSACTION_LAST)
/* A longer statement loses its middle. */
#define TRANSACTION_TEXT_MAX 512

/* Zeroed, it has no statement. */
struct sql_transaction {
	uint64_t start_ns;
	bool older; /* than that, by an unknown time */
	uint64_t count;
	char *texts[TRANSACTION_KEPT]; /* the last ones are a ring; NULL if unknown */
};

/* Returns text that the caller frees, or NULL if `shape` is, or if memory has run out. */
char *transaction_copy_text(const char *shape, size_t length);

/* Takes `text`. */
void transaction_add(struct sql_transaction *transaction, char *text);
void transaction_copy(struct sql_transaction *to, const struct sql_transaction *from);
void transaction_clear(struct sql_transaction *transaction);

/* The texts in order, with "unknown" for those that are. Returns how many. */
size_t transaction_list(const struct sql_transaction *transaction,
			const char *texts[static TRANSACTION_KEPT]);
