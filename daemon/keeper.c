#include "daemon/keeper.h"

#include <sys/random.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/cleanup.h"
#include "daemon/kept_journal.h"

/* Less is the jitter of reading two clocks. */
#define CLOCK_STEP_NS (50 * NS_PER_MS)
#define EXEMPLAR_CHARACTERS "0123456789abcdefghijklmnopqrstuvwxyz-"

_Static_assert(SETS_MAX <= KEPT_SOURCES_MAX, "each set is a source");

static const struct metric_spec specs[KEEPER_METRICS] = {
	[KEEPER_RECORDS] = { "sonde_kept_records",
			     METRIC_GAUGE,
			     "Records that are kept now.",
			     { LABEL("set") },
			     .pinned = true },
	[KEEPER_EVENTS] = { "sonde_kept_events_total",
			    METRIC_COUNTER,
			    "Slow or failed events that were kept, or counted as similar to one that was.",
			    { LABEL("set") },
			    .pinned = true },
	[KEEPER_DROPPED] = { "sonde_kept_events_dropped_total",
			     METRIC_COUNTER,
			     "Slow or failed events that no kept record stands for any more.",
			     { LABEL("set"), LABEL("reason") },
			     .pinned = true },
	[KEEPER_BYTES] = { "sonde_kept_memory_bytes", METRIC_GAUGE, "Memory that kept records take.",
			   .pinned = true },
	[KEEPER_SPAN] = { "sonde_kept_span_seconds", METRIC_GAUGE, "How far back the kept records reach.",
			  .pinned = true },
	[KEEPER_JOURNAL] = { "sonde_journal_records_total",
			     METRIC_COUNTER,
			     "Kept records that were due to go to the journal.",
			     { LABEL("result") },
			     .pinned = true },
};

/* ---- Taking records ---- */

struct offer {
	struct kept_event event; /* first, so that either leads to the other */
	const struct probe_set *set;
	const struct record *record;
	const struct cgroup_name *name;
};

static unsigned source_of(const struct probe_set *set)
{
	unsigned source = 0;

	while (probe_sets[source] != set)
		source++;
	return source;
}

static void pack(const struct kept_event *event, struct buffer *out)
{
	const struct offer *offer = (const struct offer *)event;

	kept_record_pack(offer->set->fields, offer->record, offer->name, out);
}

static uint64_t hash_value(struct value value, uint64_t seed)
{
	if (value.type == VALUE_TEXT)
		return XXH3_64bits_withSeed(value.text, value.size, seed);
	return XXH3_64bits_withSeed(&value.number, value.type == VALUE_NULL ? 0 : sizeof(value.number), seed);
}

/* Users count as units of their own, for the hosts and the sessions where all share one. */
static void find_branch(const struct keeper *keeper, struct offer *offer)
{
	const struct task_id *task = offer->record->task ?: &(struct task_id){ 0 };
	const struct value *value = offer->record->values;
	uint64_t outcome = keeper->seed, kind = keeper->seed;

	for (const struct field *field = offer->set->fields; !ends_fields(field); field++, value++) {
		if (field->role == FIELD_OUTCOME)
			outcome = hash_value(*value, outcome);
		else if (field->role == FIELD_KIND)
			kind = hash_value(*value, kind);
	}
	offer->event.branch[KEPT_UNIT] =
		hash_value(text_value(offer->name->unit),
			   hash_value(text_value(offer->name->container_id), keeper->seed + task->uid));
	offer->event.branch[KEPT_PROCESS] = hash_value(BYTES_VALUE(task->comm, COMM_SIZE), keeper->seed);
	offer->event.branch[KEPT_OUTCOME] = outcome;
	offer->event.branch[KEPT_KIND] = kind;
}

static enum kept_reason reason_for(const struct keeper *keeper, const struct record *record)
{
	if (record->failed && !record->routine && !record->uncounted)
		return KEPT_FAILED;
	if (record_duration_ns(record) < keeper->settings.slower_ns)
		return KEPT_FAST;
	return record->uncounted ? KEPT_SLOW_SPAN : KEPT_SLOW;
}

static void take(struct sink *sink, const struct probe_set *set, const struct record *record,
		 const struct cgroup_name *name)
{
	struct keeper *keeper = (struct keeper *)sink;
	struct offer offer = {
		{ source_of(set), reason_for(keeper, record), record->time_ns ?: keeper->now_ns,
		  record_duration_ns(record), .pack = pack },
		set,
		record,
		name,
	};
	uint64_t id;

	if (offer.event.reason == KEPT_FAST && record->uncounted)
		return;
	find_branch(keeper, &offer);
	id = kept_store_add(keeper->store, &offer.event);
	for (size_t i = 0; id && i < RECORD_SERIES_MAX; i++)
		series_set_exemplar(record->series[i], offer.event.duration_ns, id);
}

static void on_drained(struct sink *sink, uint64_t horizon_ns)
{
	struct keeper *keeper = (struct keeper *)sink;
	uint64_t before_ns = monotonic_ns(), wall_ns = clock_ns(CLOCK_REALTIME);
	int64_t offset_ns = (int64_t)(wall_ns - before_ns);

	keeper->now_ns = monotonic_ns();
	/* To be preempted between the readings looks like a step too. */
	if (!keeper->wall_offset_ns || (keeper->now_ns - before_ns < NS_PER_MS &&
					llabs(offset_ns - keeper->wall_offset_ns) > (int64_t)CLOCK_STEP_NS))
		keeper->wall_offset_ns = offset_ns;
	kept_store_advance(keeper->store, horizon_ns, keeper->wall_offset_ns);
}

static uint64_t floor_of(struct sink *sink, const struct probe_set *set)
{
	const struct keeper *keeper = (struct keeper *)sink;

	return MIN(keeper->settings.slower_ns - 1,
		   kept_store_floor(keeper->store, source_of(set), keeper->now_ns));
}

/* ---- Handing them out ---- */

const struct kept_record *keeper_unpack(struct keeper *keeper, const struct kept *kept)
{
	keeper->unpacked.room.failed = false;
	return kept && kept_record_unpack(&keeper->unpacked, kept, keeper->run) == 0 ? &keeper->unpacked
										     : NULL;
}

static void on_minute(void *user, struct kept *const *records, size_t count)
{
	struct keeper *keeper = user;
	size_t left = MIN(count, JOURNAL_RECORDS_A_MINUTE), chosen = left;
	uint64_t last_id = 0;

	if (!keeper->to_journal)
		return;
	keeper->journal_skipped += count - chosen;
	/* Oldest first. */
	for (; left; left--) {
		const struct kept *next = NULL;

		for (size_t i = 0; i < chosen; i++)
			if (records[i]->id > last_id && (!next || records[i]->id < next->id))
				next = records[i];
		last_id = next ? next->id : last_id;
		if (keeper_unpack(keeper, next))
			kept_journal_send(keeper->journal, &keeper->unpacked.row);
		else
			keeper->journal_skipped++;
	}
}

static bool find_exemplar(void *user, uint64_t id, struct exemplar *exemplar)
{
	struct keeper *keeper = user;
	const struct kept_record *found = keeper_unpack(keeper, kept_store_find(keeper->store, id));
	const struct value *value;

	if (!found)
		return false;
	*exemplar = (struct exemplar){
		record_duration_ns(&found->record), found->row.wall_ns, 1, { { "record_id" } }
	};
	memcpy(exemplar->labels[0].value, found->id, sizeof(found->id));
	value = found->record.values;
	for (const struct field *field = found->row.fields; !ends_fields(field); field++, value++) {
		struct exemplar_label *label = exemplar->labels + exemplar->label_count;

		if (field->role != FIELD_EXEMPLAR || exemplar->label_count == EXEMPLAR_LABELS_MAX ||
		    value->type != VALUE_TEXT || value->size >= sizeof(label->value) ||
		    strspn(value->text, EXEMPLAR_CHARACTERS) != value->size)
			continue;
		label->name = field->name;
		memcpy(label->value, value->text, value->size);
		exemplar->label_count++;
	}
	return true;
}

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
	next_id = kept_store_list(keeper->store, query, KEPT_PAGE_BYTES, put_kept, out);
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
				  .source = source_of(set) },
		  packed.data);
}

void keeper_put_running(struct keeper *keeper, struct probes *probes, struct buffer *out)
{
	struct running_sink running = { { .take = take_running }, keeper->wall_offset_ns, out };

	put_head(keeper, out);
	probes_list_running(probes, &running.sink);
}

static void note_address(void *addresses, const struct kept *kept)
{
	buffer_append(addresses, &kept, sizeof(void *));
}

void keeper_visit_latest(struct keeper *keeper, size_t count,
			 void (*visit)(void *user, const struct kept_record *record), void *user)
{
	_cleanup_buffer_ struct buffer addresses = { 0 };

	kept_store_list(keeper->store, &(struct kept_query){ .latest = count }, SIZE_MAX, note_address,
			&addresses);
	for (size_t i = addresses.size / sizeof(void *); i-- > 0 && count-- > 0;)
		if (keeper_unpack(keeper, ((const struct kept **)addresses.data)[i]))
			visit(user, &keeper->unpacked);
}

/* ---- Its life ---- */

static void export(struct keeper *keeper, size_t family, const char *first, const char *second,
		   uint64_t value)
{
	series_set(metric_series(keeper->families[family], (const char *[]){ first, second }), value);
}

void keeper_export(struct keeper *keeper)
{
	const struct kept_usage *usage = kept_store_usage(keeper->store);
	uint64_t sent, dropped;

	for (size_t i = 0; i < probe_set_count; i++) {
		const struct kept_counts *counts = &usage->sources[i];

		if (!keeper->has_run[i])
			continue;
		export(keeper, KEEPER_RECORDS, probe_sets[i]->name, NULL, counts->records);
		export(keeper, KEEPER_EVENTS, probe_sets[i]->name, NULL, counts->made);
		export(keeper, KEEPER_DROPPED, probe_sets[i]->name, "age", counts->expired);
		export(keeper, KEEPER_DROPPED, probe_sets[i]->name, "memory", counts->lost);
	}
	export(keeper, KEEPER_BYTES, NULL, NULL, usage->bytes);
	export(keeper, KEEPER_SPAN, NULL, NULL,
	       MIN(keeper->settings.keep_ns, keeper->now_ns - MIN(keeper->now_ns, usage->complete_from_ns)) /
		       NS_PER_S);
	journal_counts(keeper->journal, &sent, &dropped);
	if (keeper->to_journal || sent || dropped) {
		export(keeper, KEEPER_JOURNAL, "sent", NULL, sent);
		export(keeper, KEEPER_JOURNAL, "dropped", NULL, dropped + keeper->journal_skipped);
	}
}

void keeper_configure(struct keeper *keeper, const struct settings *settings)
{
	const struct keep_settings *keep = &settings->probes.keep;

	keeper->settings = *keep;
	keeper->sink.muted = !keep->keep_ns;
	kept_store_set_limits(keeper->store, keep->keep_ns, keep->memory - keep_summary_bytes(keep),
			      monotonic_ns());
	keeper->to_journal = settings->events_journal;
	for (size_t i = 0; i < probe_set_count; i++)
		keeper->has_run[i] |= settings->probes.sets[i]->enabled;
	if (keeper->to_journal && !journal_is_there())
		log_warning(
			"journal = yes in [events], but there is no journal here, so its records are dropped; in a container, mount /run/systemd/journal");
}

DEFINE_CLEANUP(struct keeper *, keeper_free)

struct keeper *keeper_new(struct metrics *metrics)
{
	_cleanup_(keeper_freep) struct keeper *keeper = calloc(1, sizeof(*keeper));
	uint64_t random[2] = { monotonic_ns(), monotonic_ns() };

	if (!keeper)
		return NULL;
	/* Early in a boot there may be none to be had, and the clock will do. */
	if (getrandom(random, sizeof(random), GRND_NONBLOCK) < 0)
		log_debug("no random numbers yet: %m");
	*keeper = (struct keeper){
		.sink = { KEEPING_WISH, .keeps = true, .take = take, .on_drained = on_drained,
			  .floor = floor_of },
		.store = kept_store_new(on_minute, keeper),
		.run = random[0],
		.seed = random[1],
		.journal = journal_new(),
		.metrics = metrics,
	};
	for (size_t i = 0; i < KEEPER_METRICS; i++) {
		keeper->families[i] = metric_new(metrics, &specs[i]);
		if (!keeper->families[i])
			return NULL;
	}
	if (!keeper->store || !keeper->journal)
		return NULL;
	on_drained(&keeper->sink, monotonic_ns());
	metrics_set_exemplar_source(metrics, find_exemplar, keeper);
	return TAKE_PTR(keeper);
}

void keeper_free(struct keeper *keeper)
{
	if (!keeper)
		return;
	metrics_set_exemplar_source(keeper->metrics, NULL, NULL);
	kept_store_free(keeper->store);
	journal_free(keeper->journal);
	for (size_t i = 0; i < KEEPER_METRICS; i++)
		metric_free(keeper->families[i]);
	kept_record_clear(&keeper->unpacked);
	free(keeper);
}
