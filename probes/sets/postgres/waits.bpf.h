/* What probes/activity asks of a source, for detailed waits. */
#pragma once

#include "probes/sets/postgres/connections.bpf.h"

static __always_inline struct activity_note *activity_note_begin(__u64 activity)
{
	void *ring = sonde_current_ring();
	struct postgres_waits_event *waits = ring ? bpf_ringbuf_reserve(ring, sizeof(*waits), 0) : NULL;

	if (waits)
		*waits = (struct postgres_waits_event){
			{ bpf_ktime_get_ns(), postgres_connection_of(activity), POSTGRES_WAITS },
			{ activity },
		};
	return waits ? &waits->note : NULL;
}

static __always_inline void activity_note_send(struct activity_note *note)
{
	bpf_ringbuf_submit((void *)note - offsetof(struct postgres_waits_event, note), BPF_RB_NO_WAKEUP);
}

/* A backend has one connection, so whatever it does is for that: as when it rolls back on its way out. */
static __always_inline bool activity_owner_is_served(__u64 owner __attribute__((unused)),
						     __u64 activity __attribute__((unused)))
{
	return true;
}

/* A backend waits in the same call for its client and for a lock, so its socket has to tell which. */
static __always_inline enum sleep_kind activity_kind_of_epoll(__u64 owner, __u64 activity)
{
	struct socket_id id = { owner, postgres_connection_of(activity) };
	const struct connection *connection = connection_at(&id);

	if (!connection)
		return SLEEP_OTHER;
	return connection->conversation.shared.copying || socket_is_full(&id) ? SLEEP_CLIENT : SLEEP_LATCH;
}
