#include "daemon/events_page.h"

#include <errno.h>
#include <stdlib.h>

#include "config/moment.h"

struct listing {
	struct stream stream;
	struct keeper *keeper;
	struct kept_query query;
	const struct probe_set *set; /* NULL for all */
	struct row_style style;
	struct buffer *out;
};

static void put_line(void *user, const struct kept *kept)
{
	struct listing *listing = user;
	const struct kept_record *record = keeper_unpack(listing->keeper, kept);

	if (!record)
		listing->out->failed = true;
	else if (!listing->set || listing->set == record->row.set)
		rows_put(&listing->style, &record->row, listing->out);
}

static int listing_read(struct stream *stream, struct buffer *out)
{
	struct listing *listing = (struct listing *)stream;

	listing->out = out;
	/* JSON is a few times the size of what is kept. */
	listing->query.after_id = kept_store_list(listing->keeper->store, &listing->query,
						  STREAM_PIECE_BYTES / 4, put_line, listing);
	return out->failed ? -ENOMEM : listing->query.after_id != 0;
}

static size_t listing_held_bytes(const struct stream *stream _unused_)
{
	return sizeof(struct listing);
}

static void listing_free(struct stream *stream)
{
	free(stream);
}

static unsigned serve_one(struct listing *listing, const char *text)
{
	const struct kept *kept;
	uint16_t run;
	uint64_t id;

	if (!kept_id_parse(text, &id, &run)) {
		buffer_puts(listing->out, "Bad id: expected one such as " KEPT_ID_EXAMPLE ".\n");
		return 400;
	}
	kept = run == listing->keeper->run ? kept_store_find(listing->keeper->store, id) : NULL;
	if (kept)
		put_line(listing, kept);
	else
		buffer_printf(listing->out, "That record has gone: %s.\n",
			      kept_why_gone(run == listing->keeper->run));
	return kept ? 200 : 410;
}

static unsigned read_arguments(struct listing *listing, const struct http_request *request)
{
	const char *since = http_argument(request, "since"), *until = http_argument(request, "until");
	const char *set = http_argument(request, "set");
	struct kept_query *query = &listing->query;
	uint64_t now_ns = clock_ns(CLOCK_REALTIME);

	for (size_t i = 0; set && i < probe_set_count; i++)
		if (strcmp(set, probe_sets[i]->name) == 0)
			listing->set = probe_sets[i];
	if (set && !listing->set)
		buffer_puts(listing->out, "Bad set: expected the name of one that the status page lists.\n");
	else if ((since && moment_parse(since, now_ns, 0, &query->since_wall_ns) < 0) ||
		 (until && moment_parse(until, now_ns, query->since_wall_ns, &query->until_wall_ns) < 0))
		buffer_puts(listing->out,
			    "Bad since or until: expected a time such as " MOMENT_EXAMPLES ".\n");
	else
		return 200;
	return 400;
}

void events_page_serve(struct keeper *keeper, const struct http_request *request,
		       struct http_response *response)
{
	struct listing listing = {
		{ listing_read, listing_held_bytes, listing_free },
		keeper,
		.style.json = true,
		.out = &response->body,
	};
	const char *id = http_argument(request, "id");
	struct listing *copy;

	response->status = id ? serve_one(&listing, id) : read_arguments(&listing, request);
	/* A browser shows this type, and would save application/x-ndjson as a file. */
	response->content_type = "text/plain; charset=utf-8";
	if (id || response->status != 200)
		return;
	copy = malloc(sizeof(*copy));
	response->body.failed = !copy;
	if (copy) {
		*copy = listing;
		response->stream = &copy->stream;
	}
}
