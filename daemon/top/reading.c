#include "daemon/top/reading.h"

#include <errno.h>
#include <stdlib.h>

#include "base/clock.h"
#include "daemon/client.h"

/* ---- In the daemon ---- */

static void put_trouble(struct buffer *out, const struct set_status *status)
{
	if (status->state != SET_RUNNING) {
		buffer_puts(out, status->failure);
		return;
	}
	if (status->target_count == 0)
		buffer_puts(out, "nothing found to attach to yet");
	for (size_t i = 0; i < status->target_count; i++) {
		if (!status->targets[i].attached) {
			buffer_printf(out, "%s: %s", status->targets[i].name, status->targets[i].text);
			return;
		}
	}
}

int answer_sets(struct server *server, char *arguments _unused_, struct buffer *reply)
{
	buffer_printf(reply, "%s%c%s%c", SONDE_VERSION, 0, probes_scope(server->probes) ?: "", 0);
	for (size_t i = 0; i < probe_set_count; i++) {
		struct set_status status;

		probes_status(server->probes, i, &status);
		buffer_printf(reply, "%d%c", status.state, 0);
		put_trouble(reply, &status);
		buffer_putc(reply, '\0');
	}
	return 0;
}

int answer_series(struct server *server, char *arguments, struct buffer *reply)
{
	struct snapshot_place after = { .family = strtoull(arguments, &arguments, 10) };

	after.series = strtoull(arguments, NULL, 10);
	snapshot_write_page(server->metrics, after, reply);
	return 0;
}

/* ---- In the command ---- */

static const char *next_text(struct buffer *texts, size_t *offset)
{
	const char *text = *offset < texts->size ? buffer_string(texts) + *offset : "";

	*offset += strlen(text) + 1;
	return text;
}

static int ask(struct reading *reading, const char *socket, struct buffer *reply, const char *request)
{
	int r = client_ask(socket, reply, "%s", request);

	if (r < 0)
		buffer_puts(&reading->cause, buffer_string(reply));
	return r;
}

static int read_sets(struct reading *reading, const char *socket)
{
	int r = ask(reading, socket, &reading->status, "sets");
	const char *version;
	size_t offset = 0;

	if (r < 0)
		return r;
	version = next_text(&reading->status, &offset);
	if (strcmp(version, SONDE_VERSION) != 0) {
		buffer_printf(&reading->cause,
			      "the daemon is sonde %s, and this is " SONDE_VERSION
			      "; restart it after an upgrade",
			      version);
		return -EPROTO;
	}
	reading->scope = next_text(&reading->status, &offset);
	for (size_t i = 0; i < probe_set_count; i++) {
		reading->sets[i].state = strtoul(next_text(&reading->status, &offset), NULL, 10);
		reading->sets[i].trouble = next_text(&reading->status, &offset);
	}
	return 0;
}

static int read_series(struct reading *reading, const char *socket)
{
	_cleanup_buffer_ struct buffer page = { 0 };
	struct snapshot_place after = { 0 };
	int r;

	do {
		char request[64];

		snprintf(request, sizeof(request), "series %ju %ju", (uintmax_t)after.family,
			 (uintmax_t)after.series);
		r = ask(reading, socket, &page, request);
		if (r < 0)
			return r;
		if (!after.family)
			reading->time_ns = monotonic_ns();
		r = snapshot_add_page(&reading->snapshot, &page, &after);
	} while (r > 0);
	r = r ?: snapshot_index(&reading->snapshot);
	if (r < 0)
		buffer_printf(&reading->cause, "cannot read the daemon's figures: %s", strerror(-r));
	return r;
}

void reading_take(struct reading *reading, const char *socket)
{
	const struct kept_query latest = { .latest = READING_RECORDS };
	int r = read_sets(reading, socket) ?: read_series(reading, socket);

	r = r ?: kept_list_fetch(&reading->kept, socket, latest, &reading->cause);
	reading->result = r ?: kept_list_fetch_running(&reading->running, socket, &reading->cause);
	reading->wall = time(NULL);
}

void reading_free(struct reading *reading)
{
	if (!reading)
		return;
	snapshot_clear(&reading->snapshot);
	kept_list_clear(&reading->kept);
	kept_list_clear(&reading->running);
	buffer_free(&reading->status);
	buffer_free(&reading->cause);
	free(reading);
}
