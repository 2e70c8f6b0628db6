#include "probes/activity/service.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <sys/mman.h>

#include "base/cleanup.h"
#include "probes/activity/links.h"
#include "probes/activity/threads.skel.h"
#include "probes/host/map_walk.h"

struct activity_settings {
	bool join;
};

struct activity_keeper {
	struct threads_bpf *bpf;
	struct activities *activities;
	bool allowed, followed;
	size_t members[ACTIVITY_OBSERVER + 1];
	uint32_t epoch;
	const struct linker *linker;
	volatile struct link_state *link_state;
};

static const struct setting settings[] = {
	{ "join", SETTING_BOOL, offsetof(struct activity_settings, join), "yes",
	  "Whether disk I/O is charged to the statement that caused it." },
	{ 0 },
};

/* Starts or stops following them, as need be. With `afresh`, what is known so far goes in any case. */
static void update(struct activity_keeper *keeper, bool afresh)
{
	bool wanted =
		keeper->allowed && keeper->members[ACTIVITY_SOURCE] && keeper->members[ACTIVITY_OBSERVER];
	uint32_t key = 0, epoch;

	if (keeper->linker)
		keeper->linker->on_sources(keeper->linker->user);
	if (wanted == keeper->followed && !afresh)
		return;
	if (keeper->followed)
		activities_clear(keeper->activities);
	keeper->followed = wanted;
	epoch = wanted ? ++keeper->epoch : 0;
	bpf_map_update_elem(bpf_map__fd(keeper->bpf->maps.activity_epochs), &key, &epoch, BPF_ANY);
}

void activities_enter(struct activity_member *member, const struct probe *probe, enum activity_part part)
{
	*member = (struct activity_member){ probe_service(probe, &activity_service)->state, part };
	member->keeper->members[part]++;
	update(member->keeper, false);
}

void activities_leave(struct activity_member *member)
{
	struct activity_keeper *keeper = TAKE_PTR(member->keeper);

	if (!keeper)
		return;
	keeper->members[member->part]--;
	update(keeper, member->part == ACTIVITY_SOURCE);
}

struct activities *activities_of(const struct activity_member *member)
{
	return member->keeper && member->keeper->followed ? member->keeper->activities : NULL;
}

static struct activity_keeper *keeper_of(const struct probe *probe)
{
	return probe_service(probe, &activity_service)->state;
}

void links_set_linker(const struct probe *probe, const struct linker *linker)
{
	keeper_of(probe)->linker = linker;
}

bool links_have_sources(const struct probe *probe)
{
	return keeper_of(probe)->members[ACTIVITY_SOURCE];
}

volatile struct link_state *links_state(const struct probe *probe)
{
	return keeper_of(probe)->link_state;
}

int links_forget_processes(const struct probe *probe)
{
	return map_zero(keeper_of(probe)->bpf->maps.link_processes);
}

const struct linker *links_linker(const struct activity_member *member)
{
	return member->keeper && member->keeper->link_state->on ? member->keeper->linker : NULL;
}

static int share_maps(struct probe *probe, struct activity_keeper *keeper)
{
	const struct threads_bpf *bpf = keeper->bpf;
	const struct bpf_map *maps[] = { bpf->maps.thread_contexts, bpf->maps.activity_epochs,
					 bpf->maps.link_state,	    bpf->maps.link_processes,
					 bpf->maps.link_sockets,    bpf->maps.link_marks };
	void *state = mmap(NULL, sizeof(struct link_state), PROT_READ | PROT_WRITE, MAP_SHARED,
			   bpf_map__fd(bpf->maps.link_state), 0);
	int r = 0;

	if (state == MAP_FAILED)
		return probe_fail(probe, errno, "cannot map the state of links: %m");
	keeper->link_state = state;
	for (size_t i = 0; r == 0 && i < ELEMENTSOF(maps); i++)
		r = service_lend_map(probe, maps[i]);
	return r;
}

static int load(struct probe *probe)
{
	struct activity_keeper *keeper = probe->state;
	int r;

	keeper->activities = activities_new();
	if (!keeper->activities)
		return probe_fail(probe, ENOMEM, "out of memory");
	keeper->bpf = threads_bpf__open_opts(probe_open_options(probe));
	if (!keeper->bpf)
		return probe_fail(probe, errno, "cannot open the BPF object: %m");
	r = probe_load(probe, keeper->bpf->skeleton);
	r = r ?: share_maps(probe, keeper);
	return r ?: probe_attach(probe, keeper->bpf->skeleton);
}

static void unload(struct probe *probe)
{
	struct activity_keeper *keeper = probe->state;

	if (keeper->link_state)
		munmap((void *)keeper->link_state, sizeof(struct link_state));
	threads_bpf__destroy(keeper->bpf);
	activities_free(keeper->activities);
}

static void configure(struct probe *probe)
{
	struct activity_keeper *keeper = probe->state;

	keeper->allowed = ((const struct activity_settings *)probe->settings)->join;
	update(keeper, false);
}

static int start(struct probe *probe)
{
	configure(probe);
	return 0;
}

const struct probe_service activity_service = {
	.set = {
		.name = "activities",
		.settings = settings,
		.settings_size = sizeof(struct activity_settings),
		.state_size = sizeof(struct activity_keeper),
		.ring_size = "4K",
		.load = load,
		.unload = unload,
		.start = start,
	},
	.section = "daemon",
	.configure = configure,
};
