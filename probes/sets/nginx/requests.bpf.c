/*
 * Times each request of one nginx binary, from ngx_http_process_request() to ngx_http_free_request(), where
 * nginx writes its access log. Each binary gets its own copy of these programs, with its layout as constants.
 * Subrequests pass through neither function, and is_made_up() leaves out what no client asked for.
 *
 * Blind to the time before nginx reads a request's first byte (the accept queue, the TLS handshake), to
 * the stream and mail modules, and to calls of these functions that the compiler inlined.
 */
#include "probes/activity/link.bpf.h"
#include "probes/sets/nginx/client.bpf.h"
#include "probes/sets/nginx/turn_events.h"
#include "probes/sets/nginx/upstream.bpf.h"

#define NS_PER_MS 1000000
#define HTTP_VERSION_0_9 9
#define METHOD_BIT_MAX (1 << 24)
/* No client gets this long to send its header; more means that the wall clock was stepped. */
#define HEADER_WAIT_MAX_NS (120000ULL * NS_PER_MS)

/* The address of the probe in ngx_http_free_request() as linked, to find where the binary was loaded. */
const volatile __u64 end_address;
/* Routes need the URI of every request, and not only of those that make a record. */
const volatile bool has_routes;
const volatile bool may_link;

/* The wall clock less the monotonic one. If this is stale, requests only cost a little more. */
__s64 wall_offset_ns;

/* For sonde to warn of. */
__u32 ends_missed;

struct signal_struct___timer {
	__s64 it_real_incr;
} __attribute__((preserve_access_index));

struct task_struct___timer {
	struct signal_struct___timer *signal;
} __attribute__((preserve_access_index));

static __always_inline struct nginx_request_key key_of(const void *request)
{
	return (struct nginx_request_key){ (__u64)request, (__u32)CURRENT(tgid) };
}

static __always_inline void remember(struct seat *seat, const struct nginx_request_key *key,
				     const struct nginx_in_flight *entry)
{
	int error = in_flight_add(seat, key, entry);

	if (error == -EEXIST)
		ends_missed = 1;
	if (error)
		sonde_lose(error == -EEXIST ? LOSS_UNMATCHED : LOSS_MAP_FULL);
}

/* For asking.bpf.h, which serves all binaries. */
static __always_inline void share_layout(void)
{
	struct link_process *process =
		may_link && layout.upstream && links_are_on() ? link_current_process() : NULL;

	if (!process || process->offsets[OFFSET_UPSTREAM])
		return;
	process->offsets[OFFSET_UPSTREAM] = layout.upstream;
	process->offsets[OFFSET_CLIENT_URI] = has_routes ? layout.client_uri : 0;
	process->offsets[OFFSET_SERVER_NAME] = has_routes ? layout.server_name : 0;
}

SEC("uprobe")
int BPF_KPROBE(nginx_start, const void *request)
{
	struct nginx_request_key key = key_of(request);
	struct seat *seat = seat_for(key.process);

	sonde_keep_task_stack(ctx);
	if (handled_by_newer_copy() || !seat || !sonde_in_scope())
		return 0;
	remember(seat, &key, &(struct nginx_in_flight){ .start_ns = bpf_ktime_get_ns() });
	share_layout();
	return 0;
}

/* A request's pointer to its main request follows unparsed_uri and two or three more strings. */
static __always_inline bool is_main_request(const void *request)
{
	const void *words[4];

	bpf_probe_read_user(words, sizeof(words), request + layout.client_uri + 3 * sizeof(struct ngx_str));
	return words[1] == request || words[3] == request;
}

/* On ngx_http_special_response_handler(), which is about to replace the location if it has an error_page. */
SEC("uprobe")
int BPF_KPROBE(nginx_special, const struct request_head *request)
{
	struct nginx_request_key key = key_of(request);
	struct seat *seat = seat_for(key.process);

	sonde_keep_task_stack(ctx);
	if (handled_by_newer_copy() || !seat || !sonde_in_scope())
		return 0;

	struct nginx_in_flight *entry = in_flight_find(seat, &key);
	if (entry && !entry->location)
		entry->location = read_word(&request->loc_conf);
	else if (!entry && is_main_request(request)) /* nothing would remove a subrequest's entry */
		remember(seat, &key, &(struct nginx_in_flight){ .location = read_word(&request->loc_conf) });
	return 0;
}

/* What the end probe has gathered. */
struct ending {
	const void *request;
	__s64 rc;
	const void *base; /* where the binary is loaded */
	__u64 process;
	__u64 now_ns;
	struct nginx_in_flight entry;
	const __u64 *copy; /* of the request */
	bool known;	   /* the copy fits the layout */
};

static __always_inline __u64 field(const struct ending *e, __u32 offset)
{
	return copied_word(e->copy, offset);
}

static __always_inline const struct request_head *head(const struct ending *e)
{
	return (const struct request_head *)e->copy;
}

/* One long read costs less than two short ones. Also checks the layout against the running program. */
static __always_inline bool copy_request(struct ending *e, __u64 *copy)
{
	__u32 size = layout.size ? layout.size : sizeof(struct request_head);

	e->copy = copy;
	if (size > NGINX_REQUEST_WORDS * 8 || bpf_probe_read_user(copy, size, e->request) || !layout.size)
		return false;

	__u64 method = field(e, layout.method);
	if (head(e)->signature == NGINX_SIGNATURE && field(e, layout.start) >> 36 == 0 &&
	    field(e, layout.start + 8) < 1000 && method != 0 && method <= METHOD_BIT_MAX &&
	    (method & (method - 1)) == 0)
		return true;
	layout_contradicted = 1;
	return false;
}

/*
 * Modules make requests of their own, which have no request line and are never logged. One for a variable in
 * ssl_certificate never serves its connection, and one for njs's js_periodic has a connection that nobody
 * accepted.
 */
static __always_inline bool is_made_up(const struct ending *e)
{
	struct connection connection;

	if (e->entry.start_ns || e->rc != 0 || (e->known && field(e, layout.request_line) != 0) ||
	    bpf_probe_read_user(&connection, sizeof(connection), head(e)->connection))
		return false;
	return connection.data != e->request || !connection.listening;
}

static __always_inline __s64 to_ns(__u64 seconds, __u64 milliseconds)
{
	return (seconds * 1000 + milliseconds) * NS_PER_MS;
}

/* $request_time, by nginx's own clock, which it sets once for each turn of its loop. -1 if unreadable. */
static __always_inline __s64 logged_duration(const struct ending *e, __s64 started)
{
	struct ngx_time now;

	if (bpf_probe_read_user(&now, sizeof(now), (const void *)read_word(e->base + layout.clock)))
		return -1;

	__s64 elapsed = to_ns(now.seconds, now.milliseconds) - started;
	return elapsed > 0 ? elapsed : 0;
}

/* With timer_resolution, a worker sets its clock only when an interval timer fires. */
static __always_inline bool has_coarse_clock(void)
{
	return BPF_CORE_READ((struct task_struct___timer *)current_task(), signal, it_real_incr) != 0;
}

/*
 * The start probe fires once the header is complete, while $request_time runs from its first byte. Whatever
 * nginx's clock shows beyond its own rounding was spent waiting for the header, or behind other requests.
 */
static __always_inline __s64 duration(const struct ending *e)
{
	__s64 measured = e->entry.start_ns ? e->now_ns - e->entry.start_ns : -1;

	if (!e->known)
		return measured;

	/* nginx's clock is never ahead of the wall's, which mostly shows that it has nothing to add. */
	__s64 started = to_ns(field(e, layout.start), field(e, layout.start + 8));
	__u64 at_most = e->now_ns + wall_offset_ns - started;
	if (measured < 0)
		return at_most < NS_PER_MS ? 0 : logged_duration(e, started);
	if (at_most - measured <= NS_PER_MS)
		return measured;

	__s64 wait = logged_duration(e, started) - NS_PER_MS - measured;
	if (wait > 0 && wait < HEADER_WAIT_MAX_NS && !has_coarse_clock())
		return measured + wait;
	return measured;
}

/* $status, as it will be once ngx_http_free_request() has taken `rc` into account. */
static __always_inline __u16 final_status(const struct ending *e)
{
	__u64 status = layout.error_status ? field(e, layout.error_status) : 0;

	if (!status) {
		status = field(e, layout.status);
		if (e->rc > 0 && (!status || !read_word(&head(e)->connection->sent)))
			status = e->rc;
	}
	if (!status && field(e, layout.method + 8) == HTTP_VERSION_0_9)
		return HTTP_VERSION_0_9;
	return status <= NGINX_STATUS_MAX ? status : NGINX_STATUS_UNKNOWN;
}

/* Copies the ngx_str_t at `source`, up to `limit` bytes. Returns its whole size, or -1. */
static __always_inline __s64 copy_string(char *to, const void *source, __u64 limit, __u64 *copied)
{
	struct ngx_str text;

	*copied = 0;
	if (bpf_probe_read_user(&text, sizeof(text), source))
		return -1;

	__u64 size = text.size;
	if (size > limit)
		size = limit;
	if (bpf_probe_read_user(to, size, text.data))
		return -1;
	*copied = size;
	return text.size;
}

/* The core module's configuration comes first in srv_conf and loc_conf. */
static __always_inline void read_names(struct nginx_request *event, const struct names_key *key)
{
	const void *server = (const void *)read_word(key->srv_conf);
	const void *location = (const void *)read_word(key->loc_conf);
	__u64 server_size, location_size;

	if (copy_string(event->text, server + layout.server_name, NGINX_NAME_MAX, &server_size) >= 0)
		event->flags |= NGINX_HAS_SERVER;
	if (copy_string(event->text + server_size, location, NGINX_NAME_MAX, &location_size) >= 0)
		event->flags |= NGINX_HAS_LOCATION;
	event->server_size = server_size;
	event->location_size = location_size;
}

static __always_inline void copy_cached_text(void *to, const void *from)
{
	__builtin_memcpy((__u64 *)to, (const __u64 *)from, CACHED_TEXT_SIZE);
}

/* The names are six reads away, and a worker's configuration never changes. Slot 0 owns the CPU's cache. */
static __always_inline void put_names(struct nginx_request *event, const struct ending *e, int slot)
{
	const __u8 both = NGINX_HAS_SERVER | NGINX_HAS_LOCATION;
	const struct names_key key = {
		.srv_conf = head(e)->srv_conf,
		.loc_conf = e->entry.location ? (const void *)e->entry.location : head(e)->loc_conf,
		.owner = e->now_ns >> CACHE_PERIOD_SHIFT << 32 | e->process,
	};
	__u32 index = ((__u64)key.loc_conf ^ e->process) * 0x9e3779b97f4a7c15 >> (64 - CACHE_INDEX_BITS);
	struct cached_names *cached = slot == 0 ? bpf_map_lookup_elem(&nginx_name_cache, &index) : NULL;

	if (cached && cached->key.owner == key.owner && cached->key.loc_conf == key.loc_conf &&
	    cached->key.srv_conf == key.srv_conf) {
		event->flags = both;
		event->server_size = cached->server_size;
		event->location_size = cached->location_size;
		copy_cached_text(event->text, cached->text);
		return;
	}

	read_names(event, &key);
	if (cached && event->flags == both && event->server_size + event->location_size <= CACHED_TEXT_SIZE) {
		cached->key = key;
		cached->server_size = event->server_size;
		cached->location_size = event->location_size;
		copy_cached_text(cached->text, event->text);
	}
}

static __always_inline void describe(struct request_room *room, const struct ending *e, int slot,
				     bool for_record, bool linked)
{
	struct nginx_request *event = event_in(room);
	__u64 line = field(e, layout.request_line + 8), method_name = field(e, layout.client_uri + 24);

	/* error_page and X-Accel-Redirect turn any method into GET; the request line keeps the client's. */
	event->method = field(e, layout.method);
	if (event->method == NGINX_METHOD_GET && method_name != line && field(e, layout.request_line))
		bpf_probe_read_user(event->first_word, sizeof(event->first_word), (const void *)line);

	put_names(event, e, slot);
	room->text_size = event->server_size + event->location_size;
	/* A linked request may be kept for its statements, of which only user space knows. */
	if (for_record || has_routes || linked) {
		struct ngx_str uri = copied_string(e->copy, layout.client_uri);

		event->uri_size = append(room, uri, NGINX_URI_MAX);
		if (uri.size > event->uri_size)
			event->flags |= NGINX_URI_CUT;
	}
	if (layout.request_length)
		event->bytes_received = field(e, layout.request_length);
	if (layout.sent && bpf_probe_read_user(&event->bytes_sent, sizeof(event->bytes_sent),
					       (const void *)head(e)->connection + layout.sent))
		event->bytes_sent = -1;
	if (layout.tries)
		event->flags |= NGINX_HAS_TRIES;
	if (layout.upstream && field(e, layout.upstream))
		put_upstream(slot);
	if (for_record)
		put_client(slot);
}

static __always_inline void report(struct request_room *room, const struct ending *e, int slot)
{
	struct nginx_request *event = event_in(room);
	__s64 duration_ns = duration(e);
	__u16 status = e->known ? final_status(e) : NGINX_STATUS_UNKNOWN;
	/* User space must hear of the end of a request that it is linking, whatever the filters. */
	bool linked = may_link && e->known && layout.upstream && field(e, layout.upstream) && links_are_on();
	bool for_record;

	if (duration_ns < 0) {
		sonde_lose(e->known ? LOSS_UNREADABLE : LOSS_UNMATCHED);
		return;
	}
	if (linked)
		share_layout();
	else if (duration_ns < sonde.filter.slower_ns || (sonde.filter.failures_only && status < 400))
		return;

	__builtin_memset(event, 0, __builtin_offsetof(struct nginx_request, task));
	event->time_ns = e->now_ns;
	event->kind = NGINX_REQUEST;
	event->status = status;
	event->duration_ns = duration_ns;
	event->address = (__u64)e->request;
	event->bytes_sent = event->bytes_received = -1;
	room->text_size = 0;
	for_record = sonde_wants_record(NGINX_IS_SERVER_ERROR(status), duration_ns);
	sonde_identify_for(&event->task, for_record);
	if (!linked && !sonde_task_wanted(&event->task))
		return;
	if (e->known)
		describe(room, e, slot, for_record, linked);

	__u64 size = *(volatile __u32 *)&room->text_size;
	asm volatile("" : "+r"(size));
	if (size <= NGINX_TEXT_MAX && !sonde_submit(event, sizeof(*event) + size) && linked)
		link_note_loss();
}

SEC("uprobe")
int BPF_KPROBE(nginx_end, const void *request, __s64 rc)
{
	struct nginx_request_key key = key_of(request);
	struct seat *seat = seat_for(key.process);
	struct nginx_in_flight *entry = seat ? in_flight_find(seat, &key) : NULL;
	struct ending e = {
		.request = request,
		.rc = rc,
		.base = (const void *)(PT_REGS_IP(ctx) - end_address),
		.process = key.process,
	};

	sonde_keep_task_stack(ctx);
	if (handled_by_newer_copy())
		return 0;
	/* Before the scope: a worker can be moved out of it in mid-request. */
	if (entry) {
		e.entry = *entry;
		in_flight_remove(seat, &key);
	}
	if (!sonde_in_scope())
		return 0;

	int slot = nginx_scratch_claim();
	struct request_room *room = nginx_scratch_at(slot);
	if (!room)
		return 0;
	e.now_ns = bpf_ktime_get_ns();
	e.known = copy_request(&e, room->request);
	if (!is_made_up(&e))
		report(room, &e, slot);
	nginx_scratch_release(slot);
	return 0;
}
