#include "daemon/keeper_metrics.h"

#include <errno.h>

#include "exporters/journal.h"

#define EXEMPLAR_CHARACTERS "0123456789abcdefghijklmnopqrstuvwxyz-"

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

		/* The records of a set outlast it, and its series last as long as they do. */
		if (!keeper->enabled[i] && !counts->records) {
			for (size_t family = 0; family < KEEPER_METRICS; family++)
				metric_drop(keeper->families[family], "set", probe_sets[i]->name);
			continue;
		}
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

int keeper_metrics_start(struct keeper *keeper)
{
	for (size_t i = 0; i < KEEPER_METRICS; i++) {
		keeper->families[i] = metric_new(keeper->metrics, &specs[i]);
		if (!keeper->families[i])
			return -ENOMEM;
	}
	metrics_set_exemplar_source(keeper->metrics, find_exemplar, keeper);
	return 0;
}

void keeper_metrics_stop(struct keeper *keeper)
{
	metrics_set_exemplar_source(keeper->metrics, NULL, NULL);
	for (size_t i = 0; i < KEEPER_METRICS; i++)
		metric_free(keeper->families[i]);
}
