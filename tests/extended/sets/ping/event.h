#pragma once

#include "probes/event.h"

struct ping_event {
	__u64 time_ns;
	__u64 duration_ns;
	struct task_id task;
	__u32 failed;
	__u32 encrypted;
};
