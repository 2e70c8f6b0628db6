#include "probes/sets/mysql/running.h"

#include <bpf/bpf.h>

#include "probes/host/map_walk.h"
#include "probes/sets/mysql/command.h"
#include "probes/sets/mysql/followed.h"

struct walk {
	struct sql_report *report;
	struct decoder *decoder;
	int table;
	bool for_records;
};

/* An entry can change while it is copied, and half of one text with half of another could show a literal. */
static bool text_is_steady(const struct walk *walk, const uint64_t *key, const struct connection *first)
{
	struct connection second;

	return bpf_map_lookup_elem(walk->table, key, &second) == 0 && second.holds &&
	       second.number == first->number && second.conversation.serial == first->conversation.serial &&
	       memcmp(second.held, first->held, sizeof(first->held)) == 0 &&
	       memcmp(second.conversation.queue, first->conversation.queue,
		      sizeof(first->conversation.queue)) == 0;
}

static void take_entry(const struct walk *walk, const uint64_t *key, const struct connection *entry)
{
	const struct framer_conversation *c = &entry->conversation;
	const struct framer_request *request = &c->queue[c->serial % MYSQL_PIPELINE_DEPTH];
	struct mysql_command_event event = {
		.event = { .connection = entry->number, .kind = MYSQL_STARTED },
		.command = { .start_ns = request->start_ns,
			     .serial = c->serial,
			     .command = request->command,
			     .truncated = true },
	};
	struct mysql_decoded decoded;
	struct sql_command command;

	if (!c->waiting || !c->known || mysql_starts_stream(request->command))
		return;
	if (walk->for_records) {
		if (entry->holds &&
		    (request->text_length > sizeof(event.text) || !text_is_steady(walk, key, entry)))
			return; /* it has just ended */
		memcpy(event.text, entry->held, sizeof(event.text));
		event.event.has_text = entry->holds;
		event.command.statement_id = request->statement_id;
		event.command.text_length = request->text_length;
		event.command.truncated = request->truncated;
	}
	if (!decoder_peek(walk->decoder, &event, &decoded))
		return;
	command = mysql_as_sql(&decoded);
	sql_listing_add_command(walk->report, &command);
}

static void take_batch(void *walk, const struct map_batch *batch)
{
	for (size_t i = 0; i < batch->count; i++)
		take_entry(walk, (const uint64_t *)batch->keys + i,
			   (const struct connection *)batch->values + i);
}

void mysql_list_running(struct sql_report *report, struct decoder *decoder, int table, bool for_records)
{
	struct walk walk = { report, decoder, table, for_records };
	struct mysql_connection *connection = decoder_next(decoder, NULL);
	int r;

	sql_listing_begin(report, for_records);
	r = connection ? map_walk(table, sizeof(uint64_t), sizeof(struct connection), take_batch, &walk) : 0;
	if (r < 0)
		probe_log(report->probe, LOG_WARNING, "cannot list the running statements: %s", strerror(-r));
	for (; connection; connection = decoder_next(decoder, connection))
		sql_listing_add_session(report, &connection->session);
}
