/*
 * A probe keeps busy the mount that it was attached through. To let go of a mount, sonde attaches a second
 * copy of a binary's programs through another, and then removes the first. In between, both copies run at
 * each trap, and only one may act. The kernel runs the newer one first. So that one acts, and leaves a note
 * that tells the older one not to.
 */
#pragma once

#include "probes/bpf/sonde.bpf.h"

/* By thread: the `handover` of the copy that has acted. Notes that nobody came to read are pushed out in
 * time. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1024);
	__type(key, __u32);
	__type(value, __u64);
} nginx_handled SEC(".maps");

/* Of this copy. While there are two, they have the same number, which no other pair has had. */
__u64 handover;
bool giving_way;

/* Each probe asks this first. */
static __always_inline bool handled_by_newer_copy(void)
{
	__u64 number = handover;
	const __u64 *note;
	__u32 thread;

	if (!number)
		return false;
	thread = bpf_get_current_pid_tgid();
	if (!giving_way) {
		if (bpf_map_update_elem(&nginx_handled, &thread, &number, BPF_ANY))
			sonde_lose(LOSS_MAP_FULL);
		return false;
	}
	note = bpf_map_lookup_elem(&nginx_handled, &thread);
	if (!note || *note != number)
		return false;
	bpf_map_delete_elem(&nginx_handled, &thread);
	return true;
}
