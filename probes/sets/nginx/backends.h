/* Links requests to their backends: the hooks for that, and requests whose backend is not quite done. */
#pragma once

#include "probes/sets/nginx/chains.h"
#include "probes/sets/nginx/routes.h"

/* Past this, the one that has waited longest for its backend's last events is finished without them. */
#define BACKENDS_WAITING_MAX 1024
/* Refused processes that are among the set's targets. */
#define BACKENDS_NAMED_MAX 64

/* A request that has ended. `chain` is NULL if it had no backend, or nothing is linked. */
struct nginx_ended {
	const struct nginx_request *event;
	const struct nginx_decoded *decoded;
	const char *route;
	const struct chain *chain;
	struct chains *chains;
	struct series *timed[2]; /* the histograms that took its duration, or NULL */
};

struct nginx_backends {
	struct probe *probe;
	void (*on_ended)(struct probe *probe, const struct nginx_ended *ended);
	struct turns_bpf *bpf;	/* NULL with backends = no */
	struct chains *chains;	/* NULL unless its hooks are attached */
	uint64_t nginx_seen_ns; /* 0 while there is no nginx to link from */
	struct linker linker;
	struct waiting *waiting;
	size_t waiting_count;
	struct table refused;
};

/* For the set's hooks of the same names. The first two run on a helper thread. */
int nginx_backends_load(struct nginx_backends *backends, struct probe *probe);
void nginx_backends_unload(struct nginx_backends *backends);
void nginx_backends_start(struct nginx_backends *backends,
			  void (*on_ended)(struct probe *probe, const struct nginx_ended *ended));
void nginx_backends_stop(struct nginx_backends *backends);
void nginx_backends_tick(struct nginx_backends *backends, uint64_t now_ns);
void nginx_backends_collect(struct nginx_backends *backends);
/* Has the hooks attached only while there is an nginx. Call it before one gets its probes, and at each tick.
 */
void nginx_backends_note_nginx(struct nginx_backends *backends, bool runs, uint64_t now_ns);
/* For `sonde doctor`: a line for each process that is refused. */
void nginx_backends_put_refused(const struct nginx_backends *backends, struct buffer *out);

/* An event from NGINX_ASKED on. */
void nginx_backends_feed(struct nginx_backends *backends, struct nginx_routes *routes, const void *event,
			 size_t size);

/* Has `on_ended` called, now or soon. `size` is the event's. */
void nginx_backends_end(struct nginx_backends *backends, struct nginx_ended ended, size_t size);
