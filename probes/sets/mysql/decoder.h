/*
 * Turns the kernel's events into commands with their statements, and into connections that are each counted
 * once. It touches no kernel state, and takes any bytes as an event.
 */
#pragma once

#include <sys/types.h>

#include "probes/sets/mysql/events.h"
#include "probes/sockets/census.h"
#include "probes/sql/prepared.h"
#include "probes/sql/session.h"

/* The text of all commands that wait for their replies. Past this, their statements are unknown. */
#define DECODER_PENDING_BYTES_MAX (16U << 20)

struct mysql_connection {
	uint32_t id;
	bool encrypted;
	struct sql_session session;
};

struct mysql_decoded {
	struct mysql_connection *connection;
	const struct task_id *task;
	const struct mysql_command *command;
	const struct sql_statement *statement; /* NULL if it has none, or that is unknown */
	const char *shape;		       /* the same without its literals, even under `raw` */
	size_t shape_length;
	const struct activity_time *time;
	uint64_t token;
	const char *message; /* an error's text, or NULL */
	size_t message_length;
	uint64_t time_ns; /* of the event */
};

/* What the callbacks are given is valid only until they return. */
struct decoder_options {
	size_t max_connections;
	size_t max_prepared;
	size_t max_shown; /* bytes of a statement's text that anyone will look at */
	bool raw;

	void *user;
	void (*on_command)(void *user, const struct mysql_decoded *decoded);
	/* The command has no outcome yet. */
	void (*on_start)(void *user, const struct mysql_decoded *decoded);
	void (*on_connection)(void *user, struct mysql_connection *connection, bool decoded);
	/* "ok", an error's number, "abandoned" or "unknown". */
	void (*on_login)(void *user, const struct mysql_connection *connection, const char *result);
	void (*on_end)(void *user, struct mysql_connection *connection, uint64_t time_ns);
	/* Another connection has ended a wait of this one's statement. `waker` is NULL if that has gone. */
	void (*on_wake)(void *user, struct mysql_connection *connection,
			const struct mysql_waits_event *event, const struct mysql_connection *waker);
	/* A process turned out to speak MySQL. `needs_probes` says that it does so over TLS or with
	 * compression. */
	void (*on_process)(void *user, struct mysql_connection *connection, bool needs_probes);
};

struct decoder_usage {
	size_t connections;
	size_t prepared;
	uint64_t prepared_evictions;
	uint64_t texts_dropped; /* for want of room */
};

struct decoder;

struct decoder *decoder_new(const struct decoder_options *options);
void decoder_free(struct decoder *decoder);

/* Statements that are prepared already keep the text that they have. */
void decoder_set_max_shown(struct decoder *decoder, size_t max_shown);

/* `event` is aligned to 8 bytes. Returns whether it completed a command. */
bool decoder_feed(struct decoder *decoder, const void *event, size_t size);

/* Decodes a command that is in progress, and changes nothing. False if its connection is not known yet. */
bool decoder_peek(struct decoder *decoder, const struct mysql_command_event *event,
		  struct mysql_decoded *ret);

/* Walks the connections, from NULL to NULL. */
struct mysql_connection *decoder_next(struct decoder *decoder, struct mysql_connection *after);

/* The process's TLS cannot be probed, so its connections that wait for plain text will have none. */
void decoder_give_up_tls(struct decoder *decoder, pid_t pid);

/* Once every event from before the census has been fed. */
void decoder_close_missing(struct decoder *decoder, const struct capture_census *census);

struct decoder_usage decoder_usage(const struct decoder *decoder);

/* "query", "prepare", "execute" and so on; "other" for a code that has no name. */
const char *mysql_command_name(uint8_t command);
