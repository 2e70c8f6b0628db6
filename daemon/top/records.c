#include "daemon/top/records.h"

#include <errno.h>

#include "base/cleanup.h"

#define DAY_SECONDS 86400

enum {
	WHAT,
	SET,
	COMM,
	OUTCOME,
	TIME,
	DURATION,
	SIMILAR,
};

static struct pane_cell value_cell(struct pane *pane, const struct field *field, const struct value *value)
{
	_cleanup_buffer_ struct buffer text = { 0 };

	if (value->type != VALUE_NULL)
		record_put_value(&text, field, value);
	return pane_cell(pane, buffer_string(&text));
}

static struct pane_cell plain_cell(struct pane *pane, struct value value, double number)
{
	struct pane_cell cell = value_cell(pane, &(struct field){ 0 }, &value);

	cell.number = number;
	return cell;
}

/* What REGEX would match, or else the fields that make its kind. */
static struct pane_cell what_cell(struct pane *pane, const struct row *row)
{
	_cleanup_buffer_ struct buffer text = { 0 };

	if (row->record->subject.type == VALUE_TEXT)
		return plain_cell(pane, row->record->subject, 0);
	for (size_t i = 0; !ends_fields(&row->fields[i]); i++) {
		if (row->fields[i].role != FIELD_KIND || row->record->values[i].type == VALUE_NULL)
			continue;
		buffer_puts(&text, text.size ? " " : "");
		record_put_value(&text, &row->fields[i], &row->record->values[i]);
	}
	return pane_cell(pane, text.size ? buffer_string(&text) : "-");
}

/* How it ended, or the state of what has not. */
static struct pane_cell outcome_cell(struct pane *pane, const struct row *row)
{
	struct pane_cell cell = { 0 };

	for (size_t i = 0; !cell.text && !ends_fields(&row->fields[i]); i++) {
		const struct field *field = &row->fields[i];
		const struct value *value = &row->record->values[i];

		if (!field->name ||
		    (row->id ? field->role != FIELD_OUTCOME : strcmp(field->name, "state") != 0))
			continue;
		cell = value->type == VALUE_BOOL ? pane_cell(pane, value->number ? field->name : "")
						 : value_cell(pane, field, value);
	}
	cell.alarming = row->record->failed;
	return cell;
}

static struct pane_cell time_cell(struct pane *pane, uint64_t wall_ns, time_t now)
{
	time_t second = (time_t)(wall_ns / NS_PER_S);
	struct tm parts;
	char text[16];

	strftime(text, sizeof(text), now - second < DAY_SECONDS ? "%H:%M:%S" : "%b %e",
		 localtime_r(&second, &parts));
	return plain_cell(pane, text_value(text), (double)wall_ns);
}

struct search {
	const char *filter;
	struct buffer text;
	bool found;
};

static void search_field(void *user, const struct field *field, const struct value *value)
{
	struct search *search = user;

	if (search->found || value->type == VALUE_NULL)
		return;
	search->text.size = 0;
	record_put_value(&search->text, field, value);
	search->found = strcasestr(buffer_string(&search->text), search->filter);
}

/* In any field, so that a filter for a unit or a location holds for its records too. */
static bool matches(const struct row *row, const char *filter)
{
	struct search search = { filter, .found = !*filter };

	rows_visit(row, search_field, &search);
	buffer_free(&search.text);
	return search.found;
}

/* The overview has little room, so it leaves out what is only the slowest of a good minute. */
static bool belongs(const struct records_query *query, const struct kept *kept, const struct row *row)
{
	return query->set ? query->set == row->set : query->running || kept->reason != KEPT_FAST;
}

static void add_record(struct pane *pane, const struct kept *kept, const struct kept_record *record,
		       time_t now)
{
	const struct row *row = &record->row;
	struct pane_row made = { .identity = kept->id ?: kept->wall_ns / NS_PER_MS + record->task.tid,
				 .record = kept };
	const struct value *duration = &row->record->duration;
	char similar[UINT_TEXT_SIZE + 1];

	snprintf(similar, sizeof(similar), "%s%ju", row->mixed ? "~" : "", (uintmax_t)row->similar);
	made.cells[WHAT] = what_cell(pane, row);
	made.cells[SET] = pane_cell(pane, row->set->name);
	made.cells[COMM] =
		plain_cell(pane, BYTES_VALUE(record->task.comm, strnlen(record->task.comm, COMM_SIZE)), 0);
	made.cells[OUTCOME] = outcome_cell(pane, row);
	made.cells[TIME] = time_cell(pane, row->wall_ns, now);
	made.cells[DURATION] = duration->type == VALUE_NULL
				       ? plain_cell(pane, text_value("-"), -1)
				       : plain_cell(pane, *duration, (double)duration->number);
	if (kept->id)
		made.cells[SIMILAR] = plain_cell(pane, text_value(similar), (double)row->similar);
	pane_add_row(pane, &made);
}

int records_fill(struct pane *pane, const struct records_query *query)
{
	_cleanup_(kept_record_clear) struct kept_record record = { 0 };

	pane_add_column(pane, "what", "", false);
	pane_add_column(pane, "set", "", false);
	pane_add_column(pane, "comm", "", false);
	pane_add_column(pane, query->running ? "state" : "result", "", false);
	pane_add_column(pane, query->running ? "began" : "time", "", true);
	pane_add_column(pane, query->running ? "age" : "took", "", true);
	if (!query->running)
		pane_add_column(pane, "similar", "", true);
	pane->columns[SET].hidden = query->set;
	pane->first_sort = query->running ? DURATION : TIME;
	for (size_t i = 0; i < query->list->count; i++) {
		int r = kept_list_get(query->list, i, &record);

		if (r < 0)
			return r;
		if (belongs(query, query->list->records[i], &record.row) &&
		    matches(&record.row, query->filter))
			add_record(pane, query->list->records[i], &record, query->now);
	}
	return 0;
}

void records_put_in_full(const struct kept *kept, uint16_t run, struct buffer *out)
{
	_cleanup_(kept_record_clear) struct kept_record record = { 0 };

	if (kept_record_unpack(&record, kept, run) == 0)
		rows_put_in_full(&record.row, out);
}
