/* `sonde doctor`: starts the sets as the daemon would, says how that went, and stops them. */
#include <pthread.h>
#include <sys/utsname.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "daemon/arguments.h"
#include "daemon/client.h"
#include "daemon/commands.h"
#include "daemon/loop.h"

struct doctor {
	const char *socket;
	sd_event *loop;
	struct metrics *metrics;
	struct probes *probes;
	pthread_mutex_t lock; /* guards the warnings */
	struct buffer warnings[SETS_MAX];
};

static void doctor_clear(struct doctor *doctor)
{
	probes_free(doctor->probes);
	metrics_free(doctor->metrics);
	sd_event_unref(doctor->loop);
	for (size_t i = 0; i < probe_set_count; i++)
		buffer_free(&doctor->warnings[i]);
}

static void put_line(struct buffer *out, const char *label, const char *name, const char *text)
{
	buffer_printf(out, "  %-9s ", label);
	text_put_escaped(out, name, strlen(name));
	buffer_puts(out, *name ? ": " : "");
	text_put_escaped(out, text, strlen(text));
	buffer_putc(out, '\n');
}

static void on_log(void *user, const struct probe_set *set, int priority, const char *message)
{
	struct doctor *doctor = user;

	pthread_mutex_lock(&doctor->lock);
	for (size_t i = 0; i < probe_set_count; i++)
		if (probe_sets[i] == set && priority <= LOG_NOTICE)
			put_line(&doctor->warnings[i], priority == LOG_NOTICE ? "note" : "warning", "",
				 message);
	pthread_mutex_unlock(&doctor->lock);
}

/* From the daemon, if one is running. */
static void put_findings(const struct doctor *doctor, const struct probe_set *set, struct buffer *out)
{
	_cleanup_buffer_ struct buffer reply = { 0 };

	if (!set->put_findings || client_ask(doctor->socket, &reply, "findings %s", set->name) < 0)
		return;
	for (const char *line = buffer_string(&reply), *end; (end = strchr(line, '\n')); line = end + 1)
		buffer_printf(out, "  %-9s %.*s\n", "daemon", (int)(end - line), line);
}

/* Returns whether all is well with the set. Having found nothing to watch is no fault. */
static bool report_set(struct doctor *doctor, size_t set, struct buffer *out)
{
	struct set_status status;

	probes_status(doctor->probes, set, &status);
	buffer_printf(out, "%s: %s\n", probe_sets[set]->name,
		      status.state == SET_DISABLED  ? "disabled; `enabled = yes` in its section turns it on"
		      : status.state == SET_RUNNING ? "ok"
						    : "cannot run");
	if (status.state == SET_FAILED)
		put_line(out, "cause", "", status.failure);
	if (status.state == SET_RUNNING && status.hooks)
		put_line(out, "hooks", "", status.hooks);
	if (status.state == SET_RUNNING && status.target_count == 0)
		put_line(out, "found", "", "nothing to attach to yet; what starts later is picked up then");
	for (const struct target *target = status.targets; status.target_count--; target++)
		put_line(out, target->attached ? "attached" : "failed", target->name, target->text);
	pthread_mutex_lock(&doctor->lock);
	buffer_puts(out, buffer_string(&doctor->warnings[set]));
	pthread_mutex_unlock(&doctor->lock);
	put_findings(doctor, probe_sets[set], out);
	return status.state != SET_FAILED;
}

static void on_settled(void *user)
{
	_cleanup_buffer_ struct buffer out = { 0 };
	struct doctor *doctor = user;
	bool well = true;

	for (size_t i = 0; i < probe_set_count; i++)
		well &= report_set(doctor, i, &out);
	fputs(buffer_string(&out), stdout);
	sd_event_exit(doctor->loop, well ? EXIT_SUCCESS : EXIT_FAILURE);
}

int command_doctor(int argc, char **argv)
{
	_cleanup_(settings_clear) struct settings settings = { 0 };
	_cleanup_(doctor_clear) struct doctor doctor = { .lock = PTHREAD_MUTEX_INITIALIZER };
	/* So that the sets load the programs that the daemon's would. */
	struct sink keeper = { .wish = KEEPING_WISH, .keeps = true, .muted = true };
	struct probes_options options = {
		.sinks = { &keeper }, .on_log = on_log, .on_settled = on_settled, .user = &doctor
	};
	struct settings_sources sources;
	struct utsname system = { 0 };
	int status = arguments_load(
		argc, argv,
		"Starts each enabled probe set for a moment, and says whether it can run here, what it\n"
		"found, and what to change if not. The exit status is 1 if one cannot run.",
		&sources, &settings);

	if (status != CARRY_ON)
		return status;
	doctor.socket = settings.socket;
	doctor.metrics = metrics_new();
	if (!doctor.metrics || loop_new(&doctor.loop) < 0)
		return EXIT_FAILURE;
	uname(&system);
	printf("sonde " SONDE_VERSION " on Linux %s (%s), watching %s\n\n", system.release, system.machine,
	       *settings.probes.cgroup ? settings.probes.cgroup : "the whole machine");
	fflush(stdout);
	options.loop = doctor.loop;
	options.metrics = doctor.metrics;
	return loop_run(&doctor.probes, &options, &settings.probes);
}
