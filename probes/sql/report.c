#include "probes/sql/report_private.h"

#include "base/cleanup.h"
#include "probes/sql/digests.h"

int sql_report_start(struct sql_report *report, struct probe *probe, const struct sql_settings *settings)
{
	*report = (struct sql_report){ .probe = probe, .settings = settings };
	sql_progress_start(report);
	activities_enter(&report->member, probe, ACTIVITY_SOURCE);
	return probe->counting ? sql_counts_start(report) : 0;
}

int sql_report_configure(struct sql_report *report, const struct sql_settings *settings)
{
	if (report->probe->counting)
		return sql_counts_configure(report, settings);
	report->settings = settings;
	return 0;
}

void sql_report_stop(struct sql_report *report)
{
	activities_leave(&report->member);
	table_clear(&report->departed);
	digest_table_free(TAKE_PTR(report->digests));
}

void sql_report_collect(struct sql_report *report)
{
	struct activities *activities = activities_of(&report->member);

	if (activities)
		probe_count_lost(report->probe, LOSS_UNMATCHED, activities_take_unmatched(activities));
}

/* Says which statement an activity is. Returns NULL if the command is none, or nobody follows them. */
static struct activities *publish(struct sql_report *report, const struct sql_command *command,
				  const char *counted)
{
	struct activities *activities = command->activity ? activities_of(&report->member) : NULL;
	struct activity activity;
	char text[SQL_DIGEST_SIZE];

	if (!activities)
		return NULL;
	activity = (struct activity){ .source = &report->source, .task = *command->task };
	if (counted)
		memcpy(activity.digest.counted, counted, strlen(counted) + 1);
	if (report->probe->recording) {
		const char *shown = sql_digest_of(command, text);

		memcpy(activity.digest.shown, shown, strlen(shown) + 1);
		activity.text = command->shape.text;
		activity.text_size = command->shape.size;
	}
	activity_publish(activities, command->activity, &activity);
	return activities;
}

void sql_report_beginning(struct sql_report *report, const struct sql_command *command)
{
	struct sql_session *session = command->session;

	if (!report->probe->counting)
		publish(report, command, NULL);
	if (!sql_is_detailed(report))
		return;
	sql_session_enter(session, command->activity);
	session->running = true;
	session->kills = command->kills;
	if (!session->text)
		session->text = transaction_copy_text(command->shape.text, command->shape.size);
}

bool sql_report_wants_beginnings(const struct sql_report *report)
{
	return !report->probe->counting || sql_is_detailed(report);
}

void sql_report_shared(struct sql_report *report, const struct task_id *task, uint64_t activity)
{
	struct activities *activities =
		activity ? publish(report, &(struct sql_command){ task, .works = true, .activity = activity },
				   report->probe->counting ? SQL_DIGEST_UNKNOWN : NULL)
			 : NULL;

	if (activities)
		activity_finish(activities, activity);
}

static void settle_waits(const struct sql_command *command)
{
	struct waits *waits = &command->session->waits;

	sql_session_enter(command->session, command->activity);
	waits_add_time(waits, &command->time);
	if (command->gave_up_on_lock)
		waits->ns[WAIT_LOCK] += waits->blocked_ns;
	waits_settle(waits, command->end_ns - command->start_ns);
}

void sql_report_command(struct sql_report *report, const struct sql_command *command)
{
	struct probe *probe = report->probe;
	char text[SQL_DIGEST_SIZE];
	struct series *timed[2] = { 0 };
	const struct link_parent *parent;
	struct activities *activities;
	const char *label = NULL;
	uint64_t io_bytes;

	if (sql_is_only_for_links(report, command->session)) {
		if (probe->counting && command->runs)
			label = sql_weigh_command(report, command, text);
		sql_link_command(report, command, label);
		return;
	}
	if (command->activity)
		settle_waits(command);
	if (probe->counting)
		label = sql_count_command(report, command, text, timed);
	parent = sql_link_command(report, command, label);
	activities = publish(report, command, label);
	io_bytes = activities ? activity_finish(activities, command->activity) : 0;
	if (probe_wants_record(probe, command->failed, command->end_ns - command->start_ns))
		sql_offer_command(report, command, activities ? UINT_VALUE(io_bytes) : NULL_VALUE, timed,
				  parent);
	command->session->running = command->session->kills = false;
	sql_follow_transaction(report, command);
}
