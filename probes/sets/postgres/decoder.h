/*
 * Turns the kernel's events into connections, logins and commands, and gives those to a struct sql_report. It
 * touches no kernel state, and takes any bytes as an event.
 */
#pragma once

#include "probes/sets/postgres/pipeline.h"
#include "probes/sockets/census.h"

struct postgres_decoder_options {
	struct sql_report *report;
	size_t max_connections, max_prepared, text_limit;
	bool raw;

	/* A process turned out to speak PostgreSQL, or to do so over TLS. */
	void (*on_process)(void *user, const struct postgres_notice *notice);
	void *user;
};

struct postgres_decoder {
	struct postgres_decoder_options options;
	struct table connections;
	uint32_t doubts;
	struct pipeline_pool pool;
};

struct postgres_decoder *postgres_decoder_new(const struct postgres_decoder_options *options);
void postgres_decoder_free(struct postgres_decoder *decoder);

/* `event` is aligned to 8 bytes. Returns how many commands it completed. */
uint64_t postgres_decoder_feed(struct postgres_decoder *decoder, const void *event, size_t size);

/* The kernel has skipped a program, so any connection's reply may have passed unseen. */
static inline void postgres_decoder_doubt(struct postgres_decoder *decoder)
{
	decoder->doubts++;
}

/* Lists what is in progress: see sql_listing_begin(). */
void postgres_decoder_list(struct postgres_decoder *decoder, bool for_records);

/* The process's TLS cannot be probed, so its connections that wait for plain text will have none. */
void postgres_decoder_give_up_tls(struct postgres_decoder *decoder, pid_t pid);

/* Once every event from before the census has been fed. */
void postgres_decoder_close_missing(struct postgres_decoder *decoder, const struct capture_census *census);
