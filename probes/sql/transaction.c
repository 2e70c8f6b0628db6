#include "probes/sql/transaction.h"

#include <stdlib.h>
#include <string.h>

#include "base/macros.h"

static size_t place_of(uint64_t number)
{
	return number < TRANSACTION_FIRST
		       ? number
		       : TRANSACTION_FIRST + (number - TRANSACTION_FIRST) % TRANSACTION_LAST;
}

char *transaction_copy_text(const char *shape, size_t length)
{
	char *text = shape ? malloc(MIN(length, (size_t)TRANSACTION_TEXT_MAX) + 1) : NULL;

	if (!text)
		return NULL;
	if (length > TRANSACTION_TEXT_MAX)
		length = sql_abridge(text, shape, length, TRANSACTION_TEXT_MAX);
	else
		memcpy(text, shape, length);
	text[length] = '\0';
	return text;
}

void transaction_add(struct sql_transaction *transaction, char *text)
{
	char **place = &transaction->texts[place_of(transaction->count++)];

	free(*place);
	*place = text;
}

void transaction_copy(struct sql_transaction *to, const struct sql_transaction *from)
{
	*to = *from;
	for (size_t i = 0; i < TRANSACTION_KEPT; i++)
		to->texts[i] = from->texts[i] ? strdup(from->texts[i]) : NULL;
}

void transaction_clear(struct sql_transaction *transaction)
{
	for (size_t i = 0; i < TRANSACTION_KEPT && i < transaction->count; i++)
		free(transaction->texts[i]);
	*transaction = (struct sql_transaction){ 0 };
}

size_t transaction_list(const struct sql_transaction *transaction, const char *texts[static TRANSACTION_KEPT])
{
	size_t count = MIN(transaction->count, (uint64_t)TRANSACTION_KEPT);

	for (size_t i = 0; i < count; i++)
		texts[i] = transaction->texts[place_of(
				   i < TRANSACTION_FIRST ? i : transaction->count - count + i)]
				   ?: "unknown";
	return count;
}
