#include "probes/sets/nginx/discovery.h"

#include <errno.h>
#include <signal.h>
#include <utlist.h>

#include "probes/sets/nginx/names.h"
#include "probes/sets/nginx/processes.skel.h"

/* A search reads a link for every process, and anyone can start programs named nginx in a loop. */
#define SEARCHES_PER_TICK_MAX 10

static int search_if_wanted(struct nginx_discovery *discovery, struct probe *probe);

static void search_work(struct probe *probe, void *job)
{
	struct nginx_discovery *discovery = job;

	nginx_search_run(&discovery->search, probe);
}

static void report_limits(struct nginx_discovery *discovery, struct probe *probe)
{
	static const char others[] = "further binaries";
	const struct nginx_search *search = &discovery->search;

	if (search->error && search->error != discovery->reported_error)
		probe_log(probe, LOG_WARNING, "cannot finish looking for nginx, and will try again: %s",
			  strerror(-search->error));
	discovery->reported_error = search->error;

	if (search->too_many && !discovery->reported_too_many) {
		probe_log(probe, LOG_WARNING,
			  "too many different nginx binaries; further ones are not watched");
		probe_set_target(probe, others, false, "sonde watches at most %d, out of %d files examined",
				 NGINX_BINARIES_MAX, NGINX_FILES_MAX);
	} else if (!search->too_many && discovery->reported_too_many) {
		probe_remove_target(probe, others);
	}
	discovery->reported_too_many = search->too_many;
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
	LL_FOREACH (search->binaries, binary)
		nginx_binary_refresh(binary, probe);

	probe_count_lost(probe, LOSS_UNMATCHED, search->unfinished);
	search->unfinished = 0;
	report_limits(discovery, probe);
	discovery->follow_up |= search->error != 0;
	search_if_wanted(discovery, probe);
}

static int search_if_wanted(struct nginx_discovery *discovery, struct probe *probe)
{
	if (!discovery->wanted || discovery->searching || discovery->recent >= SEARCHES_PER_TICK_MAX)
		return 0;

	int r = probe_run_job(probe, search_work, search_done, discovery);
	if (r < 0)
		return r; /* still wanted, so the next tick tries again */
	discovery->wanted = false;
	discovery->searching = true;
	discovery->recent++;
	return 0;
}

int nginx_discovery_start(struct nginx_discovery *discovery, struct probe *probe)
{
	discovery->wanted = true;
	return search_if_wanted(discovery, probe);
}

static bool may_be_witness(const struct nginx_discovery *discovery, pid_t pid)
{
	const struct nginx_binary *binary;

	if (discovery->searching)
		return true;
	LL_SEARCH_SCALAR(discovery->search.binaries, binary, witness, pid);
	return binary != NULL;
}

void nginx_discovery_notice(struct nginx_discovery *discovery, struct probe *probe,
			    const struct nginx_notice *notice, size_t size)
{
	if (notice->kind == NGINX_PROGRAM &&
	    (((const char *)notice)[size - 1] != '\0' ||
	     !nginx_name_is_of_interest(&discovery->search.patterns, notice->file_name)))
		return;

	/* A search can come too early: before a loader has mapped its program, or in the middle of a fork. */
	discovery->follow_up = true;
	/* While its witness lives a binary stays, and sweeping up after other processes can wait. */
	if (notice->kind == NGINX_PROGRAM || may_be_witness(discovery, (pid_t)notice->pid))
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
		if (binary->witness > 0 && kill(binary->witness, 0) < 0 && errno == ESRCH)
			discovery->wanted = true;
	}
	search_if_wanted(discovery, probe);
}
