/* Writes MySQL conversations from the protocol's description, with what each command should be reported as.
 */
#pragma once

#include <stdio.h>

#include "tests/unit/mysql_rig.h"

#define SECRET "s3cr3t" /* in every row, parameter, attribute, file and credential */
#define SCRIPT_MAX 512

struct dialect {
	bool old_eof;
	bool attributes;
	bool cached_metadata;	/* MariaDB's: a byte after the number of columns */
	bool optional_metadata; /* MySQL's: that, and one in the reply to PREPARE */
	__u32 extra_capabilities;
};

struct expectation {
	__u8 command;
	size_t first, end; /* in the script's bytes */
	size_t end_before_eof;
	uint64_t rows;
	__u16 error;
	char *statement;
};

struct script {
	struct dialect dialect;
	struct buffer bytes, payload;
	struct turn {
		bool from_client;
		size_t end;
	} turns[SCRIPT_MAX];
	size_t turn_count;
	struct expectation expected[SCRIPT_MAX];
	size_t count;
	__u8 sequence;
	uint64_t random;
};

static inline void script_free(struct script *s)
{
	for (size_t i = 0; i < s->count; i++)
		free(s->expected[i].statement);
	buffer_free(&s->bytes);
	buffer_free(&s->payload);
}

/* From 0 to limit - 1. */
static inline size_t roll(struct script *s, size_t limit)
{
	s->random = s->random * 6364136223846793005U + 1442695040888963407U;
	return (s->random >> 33) % limit;
}

static inline void put_int(struct buffer *out, uint64_t value, size_t size)
{
	buffer_append(out, &value, size);
}

static inline void put_lenenc(struct buffer *out, uint64_t value)
{
	size_t size = value < 0xfb ? 0 : value <= 0xffff ? 2 : value <= 0xffffff ? 3 : 8;

	put_int(out, size == 0 ? value : size == 2 ? 0xfc : size == 3 ? 0xfd : 0xfe, 1);
	put_int(out, value, size);
}

static inline void put_secret(struct buffer *out, size_t size)
{
	size_t repeats = MIN(size / strlen(SECRET), 64);

	for (size_t i = 0; i < repeats; i++)
		buffer_puts(out, SECRET);
	buffer_repeat(out, '\xfe', size - repeats * strlen(SECRET));
}

/* Frames `payload`, and empties it. */
static inline void send_payload(struct script *s, bool from_client)
{
	size_t at = 0, size;

	if (!s->turn_count || s->turns[s->turn_count - 1].from_client != from_client)
		s->turns[s->turn_count++].from_client = from_client;
	do {
		size = MIN(s->payload.size - at, 0xffffff);
		put_int(&s->bytes, size | (uint32_t)s->sequence++ << 24, 4);
		if (size)
			buffer_append(&s->bytes, s->payload.data + at, size);
		at += size;
	} while (size == 0xffffff);
	s->turns[s->turn_count - 1].end = s->bytes.size;
	s->payload.size = 0;
}

static inline void send_secret(struct script *s, bool from_client, int first, size_t size)
{
	if (first >= 0)
		put_int(&s->payload, first, 1);
	put_secret(&s->payload, size);
	send_payload(s, from_client);
}

static inline void send_ok(struct script *s, __u8 marker, uint64_t rows, __u16 status)
{
	put_int(&s->payload, marker, 1);
	put_lenenc(&s->payload, rows);
	put_lenenc(&s->payload, marker ? 0 : 1ULL << roll(s, 40));
	put_int(&s->payload, status | 2, 4);
	put_secret(&s->payload, roll(s, 2) * 40);
	send_payload(s, false);
}

static inline void send_old_eof(struct script *s, __u16 status)
{
	put_int(&s->payload, 0xfe | (uint64_t)(status | 2) << 24, 5);
	send_payload(s, false);
}

static inline void send_terminator(struct script *s, __u16 status)
{
	if (s->dialect.old_eof)
		send_old_eof(s, status);
	else
		send_ok(s, 0xfe, 0, status);
}

static inline void send_error(struct script *s, __u16 code)
{
	put_int(&s->payload, 0xff | code << 8, 3);
	buffer_printf(&s->payload, "#42S02Error %u", code);
	send_payload(s, false);
}

static inline void send_greeting(struct script *s)
{
	buffer_append(&s->payload, "\n8.4.0", 7);
	buffer_repeat(&s->payload, 'x', 12);
	put_int(&s->payload, 0xffff00, 3);
	put_int(&s->payload, 0xffff000221, 5);
	put_secret(&s->payload, 40);
	send_payload(s, false);
}

static inline void send_hello(struct script *s, size_t credentials)
{
	put_int(&s->payload,
		CLIENT_PROTOCOL_41 | s->dialect.extra_capabilities |
			(s->dialect.old_eof ? 0 : CLIENT_DEPRECATE_EOF) |
			(s->dialect.attributes ? CLIENT_QUERY_ATTRIBUTES : 0),
		4);
	buffer_repeat(&s->payload, 0, 28);
	send_secret(s, true, -1, credentials);
}

static inline void send_authentication(struct script *s)
{
	for (size_t i = roll(s, 3); i; i--) {
		send_secret(s, false, roll(s, 2) ? 0xfe : 0x01, roll(s, 50));
		send_secret(s, true, -1, roll(s, 3) * 20);
	}
	send_ok(s, 0, 0, 0);
}

static inline void send_login(struct script *s)
{
	send_greeting(s);
	send_hello(s, 60);
	send_authentication(s);
}

/* Starts a command's payload. */
static inline struct expectation *begin_command(struct script *s, __u8 command, const char *statement)
{
	struct expectation *e = &s->expected[s->count++];

	*e = (struct expectation){ command, s->bytes.size,
				   .statement = statement ? strdup(statement) : NULL };
	s->sequence = 0;
	put_int(&s->payload, command, 1);
	return e;
}

static inline void put_attributes(struct script *s, size_t count)
{
	static const struct {
		__u8 type;
		int size;
	} types[] = {
		{ 1, 1 }, { 2, 2 }, { 3, 4 }, { 5, 8 }, { 8, 8 }, { 13, 2 }, { 0xfe, -1 }, { 0xfc, -1 }
	};
	_cleanup_buffer_ struct buffer values = { 0 };
	uint64_t nulls = roll(s, 1U << 30);

	nulls &= nulls >> 1; /* one in four */
	put_int(&s->payload, count | 1 << 8, 2);
	if (!count)
		return;
	put_int(&s->payload, nulls, (count + 7) / 8);
	put_int(&s->payload, 1, 1);
	for (size_t i = 0; i < count; i++) {
		size_t pick = roll(s, ELEMENTSOF(types)), size = types[pick].size;
		size_t name = roll(s, 8) ? 6 : 300;

		put_int(&s->payload, types[pick].type, 2);
		put_lenenc(&s->payload, name);
		put_secret(&s->payload, name);
		if (nulls >> i & 1)
			continue;
		if (types[pick].size < 0)
			put_lenenc(&values, size = roll(s, 400));
		put_secret(&values, size);
	}
	buffer_append(&s->payload, values.data, values.size);
}

static inline struct expectation *send_text(struct script *s, __u8 command, const char *text,
					    size_t attributes)
{
	struct expectation *e = begin_command(s, command, text);

	if (command == COM_QUERY && s->dialect.attributes)
		put_attributes(s, attributes);
	buffer_puts(&s->payload, text);
	send_payload(s, true);
	return e;
}

static inline struct expectation *send_with_id(struct script *s, __u8 command, __u32 id,
					       const char *statement, size_t parameters)
{
	struct expectation *e = begin_command(s, command, statement);

	put_int(&s->payload, id, 4);
	send_secret(s, true, -1, parameters);
	return e;
}

static inline void send_definitions(struct script *s, size_t count)
{
	while (count--) {
		buffer_puts(&s->payload, "\3def");
		send_secret(s, false, -1, 20 + roll(s, 20));
	}
}

static inline void send_columns(struct script *s, size_t count, __u16 status)
{
	bool flagged = s->dialect.cached_metadata || s->dialect.optional_metadata;
	bool described = !flagged || roll(s, 2);

	put_lenenc(&s->payload, count);
	put_int(&s->payload, described, flagged);
	send_payload(s, false);
	send_definitions(s, described ? count : 0);
	if (s->dialect.old_eof)
		send_old_eof(s, status);
}

/* Rows begin with the bytes that elsewhere mean OK, a request for a file, or a command. */
static inline void send_rows(struct script *s, size_t count, size_t widest)
{
	static const __u8 firsts[] = { 0x00, 0xfb, 0x03, 0xfc, 0x0e };

	while (count--)
		send_secret(s, false, firsts[roll(s, ELEMENTSOF(firsts))], roll(s, widest));
}

static inline void send_prepared(struct script *s, struct expectation *e, __u32 id, size_t columns,
				 size_t parameters)
{
	bool described = !s->dialect.optional_metadata || roll(s, 2);
	size_t groups[] = { parameters, columns };

	put_int(&s->payload, (uint64_t)id << 8, 5);
	put_int(&s->payload, columns | parameters << 16, 7);
	put_int(&s->payload, described, s->dialect.optional_metadata);
	send_payload(s, false);
	e->end_before_eof = s->bytes.size;
	for (size_t i = 0; i < ELEMENTSOF(groups); i++) {
		if (!groups[i])
			continue;
		send_definitions(s, described ? groups[i] : 0);
		if (described)
			e->end_before_eof = s->bytes.size;
		if (s->dialect.old_eof)
			send_old_eof(s, 0);
	}
	e->end = s->bytes.size;
}
