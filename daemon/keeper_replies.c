#include "daemon/keeper_replies.h"

/* About so much of the store is read in one turn of the event loop. */
#define PAGE_BYTES ((size_t)256 * 1024)

static void put_head(const struct keeper *keeper, struct buffer *out)
{
	const struct kept_usage *usage = kept_store_usage(keeper->store);
	const struct kept_page page = {
		.format = kept_format(),
		.run = keeper->run,
		.last_id = usage->last_id,
		.complete_from_wall_ns =
			keeper->settings.keep_ns ? usage->complete_from_ns + keeper->wall_offset_ns : 0,
	};

	buffer_append(out, &page, sizeof(page));
}

static void put_parts(struct buffer *out, const struct kept *head, const char *data)
{
	buffer_append(out, head, offsetof(struct kept, data));
	buffer_append(out, data, head->size);
	buffer_repeat(out, 0, kept_page_bytes(head) - offsetof(struct kept, data) - head->size);
}

static void put_kept(void *out, const struct kept *kept)
{
	put_parts(out, kept, kept->data);
}

void keeper_put_page(struct keeper *keeper, const struct kept_query *query, struct buffer *out)
{
	size_t at = out->size + offsetof(struct kept_page, next_id);
	uint64_t next_id;

	put_head(keeper, out);
	next_id = kept_store_list(keeper->store, query, PAGE_BYTES, put_kept, out);
	if (!out->failed)
		memcpy(out->data + at, &next_id, sizeof(next_id));
}

void keeper_put_one(struct keeper *keeper, uint64_t id, struct buffer *out)
{
	const struct kept *kept = kept_store_find(keeper->store, id);

	put_head(keeper, out);
	if (kept)
		put_kept(out, kept);
}

struct running_sink {
	struct sink sink;
	int64_t wall_offset_ns;
	struct buffer *out;
};

static void take_running(struct sink *sink, const struct probe_set *set, const struct record *record,
			 const struct cgroup_name *name)
{
	const struct running_sink *running = (struct running_sink *)sink;
	_cleanup_buffer_ struct buffer packed = { 0 };

	kept_record_pack(set->running_fields, record, name, &packed);
	running->out->failed |= packed.failed;
	put_parts(running->out,
		  &(struct kept){ .wall_ns = record->time_ns + running->wall_offset_ns,
				  .size = packed.size,
				  .source = kept_source_of(set) },
		  packed.data);
}

void keeper_put_running(struct keeper *keeper, struct probes *probes, struct buffer *out)
{
	struct running_sink running = { { .take = take_running }, keeper->wall_offset_ns, out };

	put_head(keeper, out);
	probes_list_running(probes, &running.sink);
}
