/* The postgres set's framer and decoder, joined in one process. It takes the place of probes/sql's report. */
#pragma once

#define FRAMER_FUNCTION static

#include "probes/sets/postgres/decoder.h"
#include "probes/sets/postgres/framer.h"

#define RIG_TEXT_LIMIT 200

static struct {
	struct framer framer;
	struct postgres_login_names names;
	struct postgres_decoder *decoder;
	const uint8_t *bytes;
	size_t size;
	uint64_t now_ns;
	bool ended;
	uint8_t gap;
	struct buffer sent;	/* all that left the kernel */
	struct buffer reported; /* a line for each login and command */
} rig;

/* The linker sends calls of the real functions here. */
/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
#pragma GCC diagnostic ignored "-Wmissing-prototypes"

void __wrap_sql_report_command(struct sql_report *report _unused_, const struct sql_command *command)
{
	buffer_printf(&rig.reported, "%s [%.*s] %llu %.5s%s\n", command->name, (int)command->shape.size,
		      command->shape.text ?: "", (unsigned long long)command->rows, command->sql_state,
		      command->abandoned ? "abandoned" : "");
	if (command->end_ns < command->start_ns)
		abort();
}

void __wrap_sql_report_login(struct sql_report *report _unused_, const struct sql_session *session,
			     const char *result)
{
	buffer_printf(&rig.reported, "login %s %s %s\n", session->user ?: "-", session->schema ?: "-",
		      result);
}

void __wrap_sql_report_connection(struct sql_report *report _unused_, struct sql_session *session _unused_,
				  bool encrypted _unused_, bool decoded _unused_)
{
}

void __wrap_sql_report_end(struct sql_report *report _unused_, struct sql_session *session _unused_,
			   uint32_t key _unused_, uint64_t end_ns _unused_)
{
}

void __wrap_sql_report_socket(struct sql_report *report _unused_, struct sql_session *session _unused_,
			      uint32_t socket _unused_)
{
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void rig_send(struct postgres_event *event, enum postgres_event_kind kind, size_t size)
{
	*event = (struct postgres_event){ rig.now_ns, 1, kind, rig.framer.conversation.shared.client,
					  .gap = rig.gap };
	rig.gap = 0;
	buffer_append(&rig.sent, event, size);
	postgres_decoder_feed(rig.decoder, event, size);
}

POSTGRES_INLINE struct framer *framer_at(__u32 slot _unused_)
{
	return &rig.framer;
}

POSTGRES_INLINE long framer_read(void *to, __u64 size, __u64 address)
{
	if (size > POSTGRES_TRANSCRIPT_MAX || address + size > rig.size)
		abort();
	memcpy(to, rig.bytes + address, size);
	return 0;
}

static int framer_next_segment(__u32 slot _unused_)
{
	rig.framer.left = rig.size;
	rig.framer.last_segment = true;
	return true;
}

static int framer_send(__u32 slot _unused_)
{
	struct framer *f = &rig.framer;

	if (f->out.size > POSTGRES_TRANSCRIPT_MAX)
		abort();
	rig_send(&f->out.event, f->is_reply ? POSTGRES_REPLIES : POSTGRES_REQUESTS,
		 offsetof(struct postgres_transcript, bytes) + f->out.size);
	f->out.size = f->out.first_at = 0;
	return 0;
}

static int framer_send_notice(__u32 slot _unused_, __u32 kind)
{
	rig_send(&(&(struct postgres_notice){ 0 })->event, kind, sizeof(struct postgres_notice));
	return 0;
}

static int framer_keep_name(__u32 slot _unused_, __u32 offset, __u32 byte)
{
	((char *)&rig.names)[offset] = (char)byte;
	return 0;
}

static int framer_send_names(__u32 slot _unused_)
{
	struct postgres_names_event event;

	memset(&event, 0, sizeof(event));
	event.names = rig.names;
	rig_send(&event.event, POSTGRES_NAMES, sizeof(event));
	return 0;
}

static void ignore_process(void *user _unused_, const struct postgres_notice *notice _unused_)
{
}

static void rig_stop(void)
{
	postgres_decoder_free(rig.decoder);
	buffer_free(&rig.sent);
	buffer_free(&rig.reported);
	memset(&rig, 0, sizeof(rig));
}

static void rig_start(bool client, bool raw)
{
	static const struct sql_settings settings = { .side = SQL_SIDE_BOTH };
	static struct probe probe = { .counting = true };
	static struct sql_report report = { .probe = &probe, .settings = &settings };

	rig_stop();
	rig.decoder = postgres_decoder_new(
		&(struct postgres_decoder_options){ &report, 4, 16, RIG_TEXT_LIMIT, raw, ignore_process });
	rig.framer.conversation.shared.client = client;
	rig.framer.text_limit = RIG_TEXT_LIMIT;
	rig.framer.wants_messages = raw;
}

static void rig_close(void)
{
	struct postgres_closed_event closed = { .end_ns = ++rig.now_ns };

	if (!rig.ended)
		rig_send(&closed.event, POSTGRES_CLOSED, sizeof(closed));
	rig.ended = true;
}

/* One read or write. */
static void rig_call(bool is_reply, const void *bytes, size_t size)
{
	struct framer *f = &rig.framer;

	if (rig.ended)
		return;
	memset(&f->address, 0, offsetof(struct framer, window) - offsetof(struct framer, address));
	rig.bytes = bytes;
	rig.size = size;
	f->is_reply = is_reply;
	f->out.start_ns = ++rig.now_ns;
	f->out.size = f->out.first_at = 0;
	framer_feed(f, 0);
	if (f->verdict != VERDICT_FOREIGN && f->out.size)
		framer_send(0);
	rig.gap |= f->gap;
	if (f->verdict != VERDICT_FOLLOW)
		rig_close();
}
