#include "probes/core/syscalls.h"

#include <bpf/bpf.h>
#include <errno.h>

#include "probes/core/syscalls.skel.h"

static int start(struct syscalls *syscalls, const struct bpf_object_open_opts *options)
{
	struct syscalls_bpf *skeleton = syscalls_bpf__open_opts(options);
	int r = skeleton ? syscalls_bpf__load(skeleton) : -errno;

	if (r == 0)
		r = syscalls_bpf__attach(skeleton);
	if (r == 0)
		syscalls->skeleton = skeleton;
	else
		syscalls_bpf__destroy(skeleton);
	return r;
}

static void set_owner(struct syscalls *syscalls, unsigned key, const void *owner)
{
	unsigned number = key % SYSCALL_COMPAT;

	syscalls->owners[key] = owner;
	syscalls->skeleton->bss->wanted[number] =
		syscalls->owners[number] || syscalls->owners[number + SYSCALL_COMPAT];
}

int syscalls_hook(struct syscalls *syscalls, const struct bpf_object_open_opts *options, const void *owner,
		  int program_fd, const unsigned *keys, size_t count)
{
	int r = syscalls->skeleton ? 0 : start(syscalls, options);

	if (r != 0)
		return r;
	for (size_t i = 0; i < count; i++) {
		if (keys[i] >= SYSCALL_KEYS)
			continue;
		if (syscalls->owners[keys[i]] && syscalls->owners[keys[i]] != owner)
			return -EBUSY;
		r = bpf_map_update_elem(bpf_map__fd(syscalls->skeleton->maps.sonde_syscalls), &keys[i],
					&program_fd, BPF_ANY);
		if (r < 0)
			return r;
		set_owner(syscalls, keys[i], owner);
	}
	return bpf_program__fd(syscalls->skeleton->progs.sonde_sys_exit);
}

void syscalls_release(struct syscalls *syscalls, const void *owner)
{
	bool in_use = false;

	for (unsigned key = 0; key < SYSCALL_KEYS; key++) {
		if (syscalls->owners[key] == owner) {
			set_owner(syscalls, key, NULL);
			bpf_map_delete_elem(bpf_map__fd(syscalls->skeleton->maps.sonde_syscalls), &key);
		}
		in_use |= syscalls->owners[key] != NULL;
	}
	if (in_use)
		return;
	syscalls_bpf__destroy(syscalls->skeleton);
	syscalls->skeleton = NULL;
}
