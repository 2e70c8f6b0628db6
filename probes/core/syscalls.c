#include "probes/core/syscalls.h"

#include <bpf/bpf.h>
#include <errno.h>

#include "base/cleanup.h"
#include "probes/core/syscalls.skel.h"

static void dispatcher_free(struct dispatcher *dispatcher)
{
	syscalls_bpf__destroy(dispatcher->skeleton);
	free(dispatcher);
}

DEFINE_CLEANUP(struct dispatcher *, dispatcher_free)

static int dispatcher_new(const struct bpf_object_open_opts *options, struct dispatcher **ret)
{
	_cleanup_(dispatcher_freep) struct dispatcher *dispatcher = calloc(1, sizeof(*dispatcher));
	int r;

	if (!dispatcher)
		return -ENOMEM;
	dispatcher->skeleton = syscalls_bpf__open_opts(options);
	if (!dispatcher->skeleton)
		return -errno;
	r = syscalls_bpf__load(dispatcher->skeleton) ?: syscalls_bpf__attach(dispatcher->skeleton);
	if (r == 0)
		*ret = TAKE_PTR(dispatcher);
	return r;
}

static void set_owner(struct dispatcher *dispatcher, unsigned key, const void *owner)
{
	unsigned number = key % SYSCALL_COMPAT;

	dispatcher->owners[key] = owner;
	dispatcher->skeleton->bss->wanted[number] =
		dispatcher->owners[number] || dispatcher->owners[number + SYSCALL_COMPAT];
}

static bool has_room(const struct dispatcher *dispatcher, const unsigned *keys, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (keys[i] < SYSCALL_KEYS && dispatcher->owners[keys[i]])
			return false;
	return true;
}

/* NULL if all are taken. A copy that is there already costs nothing more. */
static struct dispatcher **choose(struct syscalls *syscalls, const unsigned *keys, size_t count)
{
	struct dispatcher **unused = NULL;

	for (size_t i = 0; i < SYSCALL_OWNERS_MAX; i++) {
		if (!syscalls->dispatchers[i])
			unused = &syscalls->dispatchers[i];
		else if (has_room(syscalls->dispatchers[i], keys, count))
			return &syscalls->dispatchers[i];
	}
	return unused;
}

static int hook(struct dispatcher *dispatcher, const void *owner, int program_fd, const unsigned *keys,
		size_t count)
{
	int programs = bpf_map__fd(dispatcher->skeleton->maps.sonde_syscalls);

	for (size_t i = 0; i < count; i++) {
		if (keys[i] >= SYSCALL_KEYS)
			continue;
		if (bpf_map_update_elem(programs, &keys[i], &program_fd, BPF_ANY) < 0)
			return -errno;
		set_owner(dispatcher, keys[i], owner);
	}
	return bpf_program__fd(dispatcher->skeleton->progs.sonde_sys_exit);
}

int syscalls_hook(struct syscalls *syscalls, const struct bpf_object_open_opts *options, const void *owner,
		  int program_fd, const unsigned *keys, size_t count)
{
	struct dispatcher **place;
	int r = -EUSERS;

	pthread_mutex_lock(&syscalls->lock);
	place = choose(syscalls, keys, count);
	if (place && !*place)
		r = dispatcher_new(options, place);
	if (place && *place)
		r = hook(*place, owner, program_fd, keys, count);
	pthread_mutex_unlock(&syscalls->lock);
	return r;
}

/* Returns whether it still has an owner. */
static bool unhook(struct dispatcher *dispatcher, const void *owner)
{
	bool in_use = false;

	for (unsigned key = 0; key < SYSCALL_KEYS; key++) {
		if (dispatcher->owners[key] == owner) {
			set_owner(dispatcher, key, NULL);
			bpf_map_delete_elem(bpf_map__fd(dispatcher->skeleton->maps.sonde_syscalls), &key);
		}
		in_use |= dispatcher->owners[key] != NULL;
	}
	return in_use;
}

void syscalls_release(struct syscalls *syscalls, const void *owner)
{
	pthread_mutex_lock(&syscalls->lock);
	for (size_t i = 0; i < SYSCALL_OWNERS_MAX; i++)
		if (syscalls->dispatchers[i] && !unhook(syscalls->dispatchers[i], owner))
			dispatcher_free(TAKE_PTR(syscalls->dispatchers[i]));
	pthread_mutex_unlock(&syscalls->lock);
}
