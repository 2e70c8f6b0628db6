/*
 * nginx's end of a link: which request a write to an upstream is for. The socket's entry in nginx's epoll set
 * leads to its connection, and that to the request, which must lead back.
 *
 * Blind to subrequests, and to an nginx that does not use epoll.
 */
#pragma once

#include "probes/sets/nginx/turn_events.h"
#include "probes/sockets/token.bpf.h"

/* A process that has written this often with no request behind it is no nginx, unless its probes say so. */
#define ASKING_MISSES_MAX 16
#define USUAL_UPSTREAM_OFFSET 72
#define CONNECTION_IN_UPSTREAM 16
#define POOL_AFTER_UPSTREAM 16
/* A client's request is the first thing in its pool. A subrequest is further in. */
#define POOL_HEAD_MAX 128
#define SRV_CONF_OFFSET 32
#define LOC_CONF_OFFSET 40

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct hlist_head {
	void *first;
};

struct list_head {
	struct list_head *next;
};

struct file___polled {
	struct hlist_head *f_ep;
};

struct file___listed {
	struct list_head f_ep_links;
};

struct epoll_event {
	__u64 data;
};

struct hlist_node {
	struct hlist_node *next;
};

struct epitem {
	struct hlist_node fllink;
	struct epoll_event event;
};

struct epitem___listed {
	struct list_head fllink;
};

#pragma clang attribute pop

#define ASKED_TEXT_MAX (2 * (NGINX_NAME_MAX + 1) + NGINX_URI_MAX)

struct asking_room {
	__u64 event[(sizeof(struct nginx_request) + ASKED_TEXT_MAX) / 8];
};

/* Only the program for writes uses it, and that never runs twice at once on a CPU. */
struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct asking_room);
} nginx_asking SEC(".maps");

/* The socket's first entry in any epoll set, or NULL. */
static __always_inline struct epitem *epoll_item_of(const struct socket_id *id)
{
	struct socket *socket = socket_of(id);
	void *file = BPF_CORE_READ(socket, file), *link, *head;

	if (bpf_core_field_exists(struct file___polled, f_ep)) {
		link = BPF_CORE_READ((struct file___polled *)file, f_ep, first);
		return link ? link - bpf_core_field_offset(struct epitem, fllink) : NULL;
	}
	head = file + bpf_core_field_offset(struct file___listed, f_ep_links);
	link = BPF_CORE_READ((struct list_head *)head, next);
	return link && link != head ? link - bpf_core_field_offset(struct epitem___listed, fllink) : NULL;
}

static __always_inline __u64 user_word(__u64 address)
{
	__u64 word;

	bpf_probe_read_user(&word, sizeof(word), (const void *)address);
	return word;
}

/* Copies an ngx_str_t. Returns its whole size. */
static __always_inline __u64 copy_text(char *to, __u64 address, __u64 limit, __u64 *copied)
{
	__u64 text[2], size;

	bpf_probe_read_user(text, sizeof(text), (const void *)address);
	size = text[0] < limit ? text[0] : limit;
	barrier_var(size);
	*copied = size <= limit && !bpf_probe_read_user(to, size, (const void *)text[1]) ? size : 0;
	return text[0];
}

/* Its loss shows as links that are unknown, and not among the requests that were lost. */
static __always_inline bool send_for_link(void *event, __u64 size)
{
	void *ring = sonde_current_ring();

	if (ring && !bpf_ringbuf_output(ring, event, size, sonde_wakeup_flag(ring, size)))
		return true;
	link_note_loss();
	return false;
}

/* With the names that a statement's record needs before the request has ended. */
__noinline int send_asked(__u64 request, __u64 token, __u32 server_name, __u32 client_uri)
{
	struct nginx_request *event = link_array_at(&nginx_asking, 0);
	__u64 server = 0, location, uri = 0;

	if (!event)
		return 0;
	__builtin_memset(event, 0, sizeof(*event));
	if (server_name)
		copy_text(event->text, user_word(user_word(request + SRV_CONF_OFFSET)) + server_name,
			  NGINX_NAME_MAX, &server);
	copy_text(event->text + (server & NGINX_NAME_MAX), user_word(user_word(request + LOC_CONF_OFFSET)),
		  NGINX_NAME_MAX, &location);
	event->flags = NGINX_HAS_SERVER | NGINX_HAS_LOCATION;
	event->server_size = server;
	event->location_size = location;
	location = (server & NGINX_NAME_MAX) + (location & NGINX_NAME_MAX);
	if (client_uri && copy_text(event->text + location, request + client_uri, NGINX_URI_MAX, &uri) > uri)
		event->flags |= NGINX_URI_CUT;
	event->uri_size = uri;
	event->kind = NGINX_ASKED;
	event->status = NGINX_STATUS_UNKNOWN;
	event->address = request;
	event->token = token;
	event->task.pid = sonde_current_pid_inline();
	event->time_ns = bpf_ktime_get_ns();
	uri += location;
	barrier_var(uri);
	return uri <= ASKED_TEXT_MAX && send_for_link(event, sizeof(*event) + uri);
}

/* For the first write of a question. */
static __always_inline void note_asking(struct link_process *process, const struct socket_id *id,
					struct sock *sk, bool is_unix)
{
	__u32 upstream = process->offsets[OFFSET_UPSTREAM] ?: USUAL_UPSTREAM_OFFSET;
	struct link_process *backend;
	__u64 connection, request, token;
	struct epitem *item;

	if (!process->offsets[OFFSET_UPSTREAM] && process->misses >= ASKING_MISSES_MAX)
		return;
	item = epoll_item_of(id);
	if (!item)
		return;
	connection = BPF_CORE_READ(item, event.data) & ~1ULL;
	request = user_word(connection);
	if ((__u32)user_word(request) != NGINX_SIGNATURE ||
	    user_word(user_word(request + upstream) + CONNECTION_IN_UPSTREAM) != connection) {
		process->misses++;
		return;
	}
	if (request - user_word(request + upstream + POOL_AFTER_UPSTREAM) > POOL_HEAD_MAX)
		return;
	token = token_of_question(sk, is_unix, id->number);
	/* The backend can have read it before this write has returned. */
	backend = link_process_find(link_mark_find(token, LINK_BACKEND));
	if (backend)
		backend->backend = true;
	link_mark_set(token, LINK_PROXY);
	send_asked(request, token, process->offsets[OFFSET_SERVER_NAME], process->offsets[OFFSET_CLIENT_URI]);
}
