#include "daemon/keeper.h"

#include <sys/random.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/cleanup.h"
#include "daemon/keeper_metrics.h"
#include "daemon/kept_journal.h"

/* Less is the jitter of reading two clocks. */
#define CLOCK_STEP_NS (50 * NS_PER_MS)

_Static_assert(SETS_MAX <= KEPT_SOURCES_MAX, "each set is a source");

/* ---- Taking records ---- */

struct offer {
	struct kept_event event; /* first, so that either leads to the other */
	const struct probe_set *set;
	const struct record *record;
	const struct cgroup_name *name;
};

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

/* Each text up to its last slash: a path's directory, and nothing of a digest. */
static uint32_t loose_kind(const struct kept_event *event)
{
	const struct offer *offer = (const struct offer *)event;
	const struct value *value = offer->record->values;
	uint64_t hash = event->branch[KEPT_UNIT];

	for (const struct field *field = offer->set->fields; !ends_fields(field); field++, value++) {
		const char *slash = field->role == FIELD_KIND && value->type == VALUE_TEXT
					    ? memrchr(value->text, '/', value->size)
					    : NULL;

		if (slash)
			hash = hash_value(BYTES_VALUE(value->text, slash - value->text), hash);
	}
	return hash;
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
	if (record_duration_ns(record) < keeper->settings.slower_ns && !record->notable)
		return KEPT_FAST;
	return record->uncounted ? KEPT_SLOW_SPAN : KEPT_SLOW;
}

static void take(struct sink *sink, const struct probe_set *set, const struct record *record,
		 const struct cgroup_name *name)
{
	struct keeper *keeper = (struct keeper *)sink;
	struct offer offer = {
		{ kept_source_of(set), reason_for(keeper, record), record->time_ns ?: keeper->now_ns,
		  record_duration_ns(record), .loose_kind = loose_kind, .pack = pack },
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
		   kept_store_floor(keeper->store, kept_source_of(set), keeper->now_ns));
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

void keeper_configure(struct keeper *keeper, const struct settings *settings)
{
	const struct keep_settings *keep = &settings->probes.keep;

	keeper->settings = *keep;
	keeper->sink.muted = !keep->keep_ns;
	kept_store_set_limits(keeper->store, keep->keep_ns, keep->memory - keep_summary_bytes(keep),
			      monotonic_ns());
	keeper->to_journal = settings->events_journal;
	for (size_t i = 0; i < probe_set_count; i++)
		keeper->enabled[i] = settings->probes.sets[i]->enabled;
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
	if (!keeper->store || !keeper->journal || keeper_metrics_start(keeper) < 0)
		return NULL;
	on_drained(&keeper->sink, monotonic_ns());
	return TAKE_PTR(keeper);
}

void keeper_free(struct keeper *keeper)
{
	if (!keeper)
		return;
	keeper_metrics_stop(keeper);
	kept_store_free(keeper->store);
	journal_free(keeper->journal);
	kept_record_clear(&keeper->unpacked);
	free(keeper);
}
