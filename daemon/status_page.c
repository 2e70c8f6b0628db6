#include "daemon/status_page.h"

#include <math.h>
#include <unistd.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "exporters/store.h"
#include "probes/sets/list.h"

#define LATEST_RECORDS 20

DEFINE_CLEANUP(struct histogram *, histogram_free)

static const char head[] =
	"<!DOCTYPE html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">"
	"<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">"
	"<meta http-equiv=\"refresh\" content=\"10\"><title>sonde</title>\n<style>\n"
	":root{color-scheme:light dark}\n"
	"body{font:15px/1.45 system-ui,sans-serif;max-width:60em;margin:1.5em auto;padding:0 1em}\n"
	"section{border:1px solid #8885;border-radius:6px;margin:1em 0;padding:0 1em .6em}\n"
	"h1{margin-bottom:0}h2{font-size:1.15em;margin-bottom:.3em}h3{font-size:.9em;margin-bottom:.2em}\n"
	"p{margin:.4em 0}small,.note{font-weight:400;opacity:.7}\n"
	".state{font-size:.75em;color:#fff;background:#777;border-radius:4px;padding:.1em .5em;margin:0 .4em}\n"
	".running{background:#1a7f37}.failed{background:#cf222e}.bad{color:#e5484d}\n"
	"table{border-collapse:collapse;width:100%;font-size:.9em}\n"
	"td{padding:.05em .8em .05em 0;vertical-align:top;overflow-wrap:anywhere}\n"
	".fit{white-space:nowrap;width:1%}.number{text-align:right;font-variant-numeric:tabular-nums}\n"
	".bar{background:#3b82f6;height:1em;margin-top:.2em}\n"
	"</style></head><body>\n";

static void put_text(struct buffer *out, const char *text)
{
	text_put_html(out, text, strlen(text));
}

static void put_counts(struct buffer *out, const struct set_status *status)
{
	uint64_t lost = 0;

	for (size_t reason = 0; reason < LOSS_REASONS; reason++)
		lost += status->lost[reason];
	buffer_printf(
		out,
		"<p><b>%ju</b> events, %.1f a second lately. <span%s><b>%ju</b> lost, %.1f a second lately",
		(uintmax_t)status->events, status->event_rate, lost ? " class=\"bad\"" : "", (uintmax_t)lost,
		status->loss_rate);
	for (size_t reason = 0; reason < LOSS_REASONS; reason++)
		if (status->lost[reason])
			buffer_printf(out, "; %s %ju", loss_reason_names[reason],
				      (uintmax_t)status->lost[reason]);
	buffer_puts(out, ".</span></p>\n");
}

static void put_targets(struct buffer *out, const struct set_status *status)
{
	if (status->target_count == 0) {
		buffer_puts(out, "<p class=\"note\">Nothing found to attach to yet.</p>\n");
		return;
	}
	buffer_puts(out, "<table>\n");
	for (const struct target *target = status->targets; target < status->targets + status->target_count;
	     target++) {
		buffer_puts(out, target->attached ? "<tr><td class=\"fit note\">attached<td><b>"
						  : "<tr><td class=\"fit bad\">failed<td><b>");
		put_text(out, target->name);
		buffer_puts(out, "</b>: ");
		put_text(out, target->text);
		buffer_putc(out, '\n');
	}
	buffer_puts(out, "</table>\n");
}

static void put_seconds(struct buffer *out, const char *before, double seconds)
{
	buffer_puts(out, before);
	text_put_duration(out, llround(seconds * 1e9));
}

/* All the series of a family as one. */
static void put_histogram(struct buffer *out, const struct metric *metric)
{
	_cleanup_(histogram_freep) struct histogram *sum = histogram_new(0);
	struct histogram_row rows[HISTOGRAM_ROWS_MAX];
	uint64_t most = 1;
	size_t count;

	if (!sum)
		return;
	for (const struct series *series = metric->series; series; series = series->hh.next)
		histogram_merge(sum, series->histogram);
	buffer_printf(out, "<h3>%s <small>count %ju", metric->spec->name, (uintmax_t)sum->count);
	put_seconds(out, ", p50 ", histogram_quantile(sum, 0.5));
	put_seconds(out, ", p90 ", histogram_quantile(sum, 0.9));
	put_seconds(out, ", p99 ", histogram_quantile(sum, 0.99));
	buffer_puts(out, "</small></h3>\n<table>\n");
	count = histogram_rows(sum, rows);
	for (size_t i = 0; i < count; i++)
		most = MAX(most, rows[i].count);
	for (size_t i = 0; i < count; i++) {
		put_seconds(out, "<tr><td class=\"fit number\">", rows[i].from);
		put_seconds(out, " to ", rows[i].to);
		buffer_printf(
			out,
			"<td class=\"fit number\">%ju<td><div class=\"bar\" style=\"width:%.1f%%\"></div>\n",
			(uintmax_t)rows[i].count, ceil(1000.0 * (double)rows[i].count / (double)most) / 10);
	}
	buffer_puts(out, "</table>\n");
}

static void put_set(struct buffer *out, const struct probe_set *set, const struct set_status *status)
{
	static const char *const states[] = {
		[SET_DISABLED] = "disabled",
		[SET_STARTING] = "starting",
		[SET_RUNNING] = "running",
		[SET_FAILED] = "failed",
	};

	buffer_printf(out, "<section><h2>%s <span class=\"state %s\">%s</span> <small>", set->name,
		      states[status->state], states[status->state]);
	put_text(out, set->summary);
	buffer_puts(out, "</small></h2>\n");
	if (status->state == SET_FAILED) {
		buffer_puts(out, "<p class=\"bad\">");
		put_text(out, status->failure);
		buffer_puts(out, "</p>\n");
	} else if (status->state == SET_RUNNING) {
		put_counts(out, status);
		put_targets(out, status);
		/* A histogram in another unit repeats one in seconds. */
		for (size_t i = 0; status->metrics && status->metrics[i]; i++)
			if (set->metrics[i].type == METRIC_HISTOGRAM && !set->metrics[i].unit_ns &&
			    !set->metrics[i].overlaps && status->metrics[i]->series)
				put_histogram(out, status->metrics[i]);
	}
	buffer_puts(out, "</section>\n");
}

static void put_record(void *user, const struct kept_record *record)
{
	_cleanup_buffer_ struct buffer line = { 0 };
	struct buffer *out = user;

	rows_put_time(&line, record->row.wall_ns);
	buffer_printf(out, "<tr><td class=\"fit\"><a href=\"events?id=%s\">%s</a><td%s>", record->id,
		      buffer_string(&line), record->record.failed ? " class=\"bad\"" : "");
	line.size = 0;
	rows_put_summary(&record->row, &line);
	text_put_markup(out, line.data, line.size);
	buffer_putc(out, '\n');
}

static void put_kept(struct buffer *out, struct keeper *keeper, bool with_records)
{
	const struct kept_usage *usage = kept_store_usage(keeper->store);
	uint64_t records = 0, events = 0;

	for (size_t i = 0; i < probe_set_count; i++) {
		records += usage->sources[i].records;
		events += usage->sources[i].held;
	}
	buffer_printf(out,
		      "<section><h2>Kept records <small>what was slow or failed</small></h2>\n"
		      "<p><b>%ju</b> records stand for <b>%ju</b> slow or failed events, in ",
		      (uintmax_t)records, (uintmax_t)events);
	text_put_size(out, usage->bytes);
	if (!keeper->settings.keep_ns) {
		buffer_puts(out, ". None are kept, since keep in [events] is 0.</p>\n");
	} else if (with_records) {
		buffer_puts(out,
			    ". These are the latest; see <a href=\"events\">all of them</a>.</p>\n<table>\n");
		keeper_visit_latest(keeper, LATEST_RECORDS, put_record, out);
		buffer_puts(out, "</table>\n");
	} else {
		buffer_puts(out, ". <code>sudo sonde events</code> shows them.</p>\n");
	}
	buffer_puts(out, "</section>\n");
}

void status_page_write(const struct probes *probes, struct keeper *keeper, bool with_records,
		       struct buffer *out)
{
	char host[256] = "";

	gethostname(host, sizeof(host) - 1);
	buffer_puts(out, head);
	buffer_puts(out, "<h1>sonde <small>" SONDE_VERSION " on ");
	put_text(out, host);
	buffer_puts(out, "</small></h1>\n<p><a href=\"metrics\">Metrics</a></p>\n");
	if (probes_scope(probes)) {
		buffer_puts(out, "<p>Watching only the cgroup <b>");
		put_text(out, probes_scope(probes));
		buffer_puts(out, "</b> and what is below it.</p>\n");
	}
	for (size_t i = 0; i < probe_set_count; i++) {
		struct set_status status;

		probes_status(probes, i, &status);
		put_set(out, probe_sets[i], &status);
	}
	put_kept(out, keeper, with_records);
	buffer_puts(out, "</body></html>\n");
}
