#include "probes/sets/nginx/discovery.h"

#include <errno.h>
#include <signal.h>
#include <utlist.h>

#include "probes/sets/nginx/names.h"
#include "probes/sets/nginx/processes.skel.h"
#include "probes/sets/nginx/settings.h"

/* A search reads a link for every process, and anyone can start programs named nginx in a loop. */
#define SEARCHES_PER_TICK_MAX 10

/* A process's program has its symbolic links resolved, so a path that has one would never match. */
struct resolving {
	struct nginx_discovery *discovery;
	char *given, *real;
};

static void search_if_wanted(struct nginx_discovery *discovery, struct probe *probe);

static void reading_done(struct probe *probe, void *job)
{
	struct nginx_reading *reading = job;
	struct nginx_discovery *discovery = reading->owner;

	if (!probe) {
		nginx_reading_free(reading);
		return;
	}
	discovery->stuck_readings -= reading->stuck;
	if (reading->stuck)
		probe_remove_target(probe, reading->name);
	LL_APPEND(discovery->read, reading);
	discovery->on_candidate(probe);
	search_if_wanted(discovery, probe);
}

static void reading_stuck(struct probe *probe, void *job)
{
	static const char cause[] = "its file system does not answer; it will be watched once that does";
	struct nginx_reading *reading = job;
	struct nginx_discovery *discovery = reading->owner;

	probe_log(probe, LOG_WARNING, "cannot read %s: %s", reading->name, cause);
	probe_set_target(probe, reading->name, false, "%s", cause);
	reading->stuck = true;
	discovery->stuck_readings++;
}

static void start_readings(struct nginx_discovery *discovery, struct probe *probe)
{
	static const struct file_job job = { nginx_read, reading_done, reading_stuck };
	struct nginx_reading *reading, *next;

	LL_FOREACH_SAFE (TAKE_PTR(discovery->search.to_read), reading, next) {
		reading->owner = discovery;
		if (probe_run_file_job(probe, reading->stamp.device, &job, reading) == 0)
			continue;
		reading->open_error = -ENOMEM;
		LL_APPEND(discovery->read, reading);
	}
}

static void search_work(struct probe *probe, void *job)
{
	struct nginx_discovery *discovery = job;

	nginx_search_run(&discovery->search, probe);
}

static void report_limits(struct nginx_discovery *discovery, struct probe *probe)
{
	static const char others[] = "further binaries";
	const struct nginx_search *search = &discovery->search;
	bool too_many = search->too_many || (search->crowded && search->readings == search->stuck_readings);

	if (search->error && search->error != discovery->reported_error)
		probe_log(probe, LOG_WARNING, "cannot finish looking for nginx, and will try again: %s",
			  strerror(-search->error));
	discovery->reported_error = search->error;

	if (too_many && !discovery->reported_too_many) {
		probe_log(probe, LOG_WARNING,
			  "too many different nginx binaries; further ones are not watched");
		probe_set_target(probe, others, false, "sonde watches at most %d, out of %d files examined",
				 NGINX_BINARIES_MAX, NGINX_FILES_MAX);
	} else if (!too_many && discovery->reported_too_many) {
		probe_remove_target(probe, others);
	}
	discovery->reported_too_many = too_many;
}

static void search_done(struct probe *probe, void *job)
{
	struct nginx_discovery *discovery = job;
	struct nginx_search *search = &discovery->search;
	struct nginx_binary *binary, *next;

	discovery->searching = false;
	LL_FOREACH_SAFE (search->released, binary, next) {
		if (binary->published)
			probe_remove_target(probe, binary->name);
		if (binary->state == NGINX_BINARY_ATTACHED)
			probe_log(probe, LOG_INFO, "no longer watching %s", binary->name);
		nginx_binary_free(binary);
	}
	search->released = NULL;
	discovery->watches_any = search->readings > search->stuck_readings;
	LL_FOREACH (search->binaries, binary) {
		nginx_binary_refresh(binary, probe);
		discovery->watches_any |= binary->state == NGINX_BINARY_ATTACHED;
	}

	probe_count_lost(probe, LOSS_UNMATCHED, search->unfinished);
	search->unfinished = 0;
	report_limits(discovery, probe);
	start_readings(discovery, probe);
	discovery->follow_up |= search->error || search->lingering || search->crowded;
	search_if_wanted(discovery, probe);
}

static int copy_patterns(struct nginx_discovery *discovery)
{
	struct string_list *copy = &discovery->search.patterns;
	int r = 0;

	string_list_free(copy);
	for (size_t i = 0; r == 0 && i < discovery->patterns.count; i++)
		r = string_list_append(copy, discovery->patterns.items[i]);
	discovery->search.patterns_changed = true;
	discovery->patterns_changed = r < 0;
	return r;
}

static void search_if_wanted(struct nginx_discovery *discovery, struct probe *probe)
{
	struct nginx_search *search = &discovery->search;
	bool rescan = discovery->wanted && discovery->recent < SEARCHES_PER_TICK_MAX;

	if (discovery->searching || !(rescan || discovery->read || search->read))
		return;
	/* After a failure it is still wanted, so the next tick tries again. */
	if (discovery->patterns_changed && copy_patterns(discovery) < 0)
		return;
	search->rescan = rescan;
	search->stuck_readings = discovery->stuck_readings;
	LL_CONCAT(search->read, discovery->read);
	discovery->read = NULL;

	if (probe_run_job(probe, search_work, search_done, discovery) < 0)
		return;
	discovery->wanted &= !rescan;
	discovery->searching = true;
	discovery->recent += rescan;
}

static void resolve(void *job)
{
	struct resolving *resolving = job;

	resolving->real = realpath(resolving->given, NULL);
}

static void search_for_new_patterns(struct nginx_discovery *discovery, struct probe *probe)
{
	discovery->patterns_changed = discovery->wanted = true;
	discovery->recent = 0;
	search_if_wanted(discovery, probe);
}

/* The place for where one of `binaries` leads, or NULL if it is not among them. */
static char **target_of(const struct nginx_discovery *discovery, const char *given)
{
	for (size_t i = 0; i < discovery->patterns.count; i += 2)
		if (strcmp(discovery->patterns.items[i], given) == 0)
			return &discovery->patterns.items[i + 1];
	return NULL;
}

static void resolved(struct probe *probe, void *job)
{
	_cleanup_free_ struct resolving *resolving = job;
	char **target = probe && resolving->real ? target_of(resolving->discovery, resolving->given) : NULL;

	if (target && strcmp(*target, resolving->real) != 0) {
		free(*target);
		*target = TAKE_PTR(resolving->real);
		search_for_new_patterns(resolving->discovery, probe);
	}
	free(resolving->given);
	free(resolving->real);
}

static void start_resolving(struct nginx_discovery *discovery, struct probe *probe, const char *given)
{
	static const struct file_job job = { resolve, resolved };
	struct resolving *resolving = malloc(sizeof(*resolving));

	if (resolving) {
		*resolving = (struct resolving){ discovery, strdup(given) };
		if (resolving->given && probe_run_file_job(probe, 0, &job, resolving) == 0)
			return;
		resolved(NULL, resolving);
	}
	probe_log(probe, LOG_WARNING, "cannot follow the symbolic links in %s: out of memory", given);
}

int nginx_discovery_configure(struct nginx_discovery *discovery, struct probe *probe)
{
	const struct string_list *binaries = &((const struct nginx_settings *)probe->settings)->binaries;
	struct string_list patterns = { 0 };

	for (size_t i = 0; i < binaries->count; i++) {
		/* A path leads where it did until it has been followed again, so its binary keeps its probes.
		 */
		char **target = target_of(discovery, binaries->items[i]);

		if (string_list_append(&patterns, binaries->items[i]) < 0 ||
		    string_list_append(&patterns, target ? *target : binaries->items[i]) < 0) {
			string_list_free(&patterns);
			return -ENOMEM;
		}
	}
	string_list_free(&discovery->patterns);
	discovery->patterns = patterns;
	for (size_t i = 0; i < binaries->count; i++)
		if (binaries->items[i][0] == '/')
			start_resolving(discovery, probe, binaries->items[i]);
	search_for_new_patterns(discovery, probe);
	return 0;
}

void nginx_discovery_stop(struct nginx_discovery *discovery)
{
	struct nginx_reading *reading, *next;

	LL_CONCAT(discovery->read, discovery->search.read);
	LL_FOREACH_SAFE (discovery->read, reading, next)
		nginx_reading_free(reading);
	string_list_free(&discovery->patterns);
	string_list_free(&discovery->search.patterns);
}

static bool may_be_runner(const struct nginx_discovery *discovery, pid_t pid)
{
	const struct nginx_binary *binary;

	if (discovery->searching)
		return true;
	LL_SEARCH_SCALAR(discovery->search.binaries, binary, runner, pid);
	return binary != NULL;
}

void nginx_discovery_notice(struct nginx_discovery *discovery, struct probe *probe,
			    const struct nginx_notice *notice, size_t size)
{
	if (notice->kind == NGINX_PROGRAM &&
	    (((const char *)notice)[size - 1] != '\0' ||
	     !nginx_name_is_of_interest(&discovery->patterns, notice->file_name)))
		return;

	/* A search can come too early: before a loader has mapped its program, or in the middle of a fork. */
	discovery->follow_up = true;
	/* While its runner lives a binary stays, and sweeping up after other processes can wait. */
	if (notice->kind == NGINX_PROGRAM || may_be_runner(discovery, (pid_t)notice->pid))
		discovery->wanted = true;
	search_if_wanted(discovery, probe);
}

void nginx_discovery_tick(struct nginx_discovery *discovery, struct probe *probe)
{
	struct nginx_binary *binary;

	discovery->recent = 0;
	if (discovery->searching)
		return;

	if (__atomic_exchange_n(&discovery->search.bpf->bss->notice_missed, 0, __ATOMIC_RELAXED) ||
	    discovery->follow_up)
		discovery->wanted = true;
	discovery->follow_up = false;

	LL_FOREACH (discovery->search.binaries, binary) {
		nginx_binary_refresh(binary, probe);
		/* An exit that the kernel did not report, since it came before we knew the process's name. */
		if (binary->runner > 0 && kill(binary->runner, 0) < 0 && errno == ESRCH)
			discovery->wanted = true;
	}
	search_if_wanted(discovery, probe);
}
