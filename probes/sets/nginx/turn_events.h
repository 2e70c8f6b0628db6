/* What turns.bpf.c sends of a backend's turn: from reading a request until its thread reads another. */
#pragma once

#include "probes/activity/link_types.h"
#include "probes/sets/nginx/events.h"

enum turn_refusal {
	REFUSAL_NONE,
	REFUSAL_EVENT_LOOP,
	REFUSAL_OVERLAP,
	REFUSAL_HANDOVER,
	REFUSALS,
};

/* What `offsets` holds in the struct link_process of an nginx. */
enum {
	OFFSET_UPSTREAM,
	OFFSET_CLIENT_URI,
	OFFSET_SERVER_NAME,
};

struct turn_event {
	__u64 time_ns;
	__u8 kind; /* from NGINX_TURN on */
	__u8 refusal;
	__u32 socket;	   /* of NGINX_QUESTION */
	__u64 token;	   /* of the turn */
	__u64 other_token; /* of the question; or of the thread's last turn, if that was on the same socket */
	__u64 cpu_ns, queue_ns; /* of the thread, ever */
	__u64 waited_ns;	/* so far, for the answer to its last question */
	struct task_id task;	/* only of NGINX_TURN, NGINX_REFUSED and NGINX_BACKEND_EXIT */
};
