#include "probes/core/rings.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <sched.h>
#include <sys/mman.h>
#include <utlist.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/macros.h"

/*
 * The kernel offers the data twice over, so that an event that wraps can be read in one piece. Mapping only
 * as much of the second copy as the largest event halves what counts as resident.
 */
#define EVENT_BYTES_MAX ((size_t)64 * 1024)
/* How long to wait for a program that is in the middle of writing an event. */
#define BUSY_WAIT_NS (2 * NS_PER_MS)
/* Producers read our position, so each update takes a cache line from them. */
#define RELEASE_EVERY 128
#define NO_EVENT UINT64_MAX

static int ring_open(struct ring *ring, size_t size)
{
	size_t page = sysconf(_SC_PAGESIZE);
	void *mapping;

	*ring = (struct ring){ .size = size, .head_ns = NO_EVENT };
	ring->fd = bpf_map_create(BPF_MAP_TYPE_RINGBUF, "sonde_ring", 0, 0, size, NULL);
	if (ring->fd < 0)
		return ring->fd;
	mapping = mmap(NULL, page, PROT_READ | PROT_WRITE, MAP_SHARED, ring->fd, 0);
	if (mapping == MAP_FAILED)
		return -errno;
	ring->consumer = mapping;
	ring->mapped = page + size + MIN(size, EVENT_BYTES_MAX);
	mapping = mmap(NULL, ring->mapped, PROT_READ, MAP_SHARED, ring->fd, page);
	if (mapping == MAP_FAILED)
		return -errno;
	ring->producer = mapping;
	ring->data = (const char *)mapping + page;
	return 0;
}

static void ring_close(struct ring *ring)
{
	if (ring->consumer)
		munmap(ring->consumer, sysconf(_SC_PAGESIZE));
	if (ring->producer)
		munmap(ring->producer, ring->mapped);
	closep(&ring->fd);
}

static int ring_watch(const struct rings *rings, struct ring *ring)
{
	/* Edge-triggered: a ring is readable whenever it holds an event, and we want only the wake-ups. */
	int r = sd_event_add_io(rings->loop, &ring->source, ring->fd, EPOLLIN | EPOLLET, rings->on_wake,
				rings->wake_user);

	return MIN(r, 0);
}

/* A ring is counted only once it can be drained. */
static int add_ring(struct rings *rings, size_t size)
{
	struct ring *ring = &rings->rings[rings->count];
	int r = ring_open(ring, size);

	if (r == 0 && rings->loop)
		r = ring_watch(rings, ring);
	if (r == 0)
		rings->count++;
	else
		ring_close(ring);
	return r;
}

/* This waits for an RCU grace period. */
static int give_last_ring(const struct rings *rings, __u32 group)
{
	return bpf_map_update_elem(rings->array_fd, &group, &rings->rings[rings->count - 1].fd, BPF_ANY);
}

int rings_open(struct rings *rings, size_t groups, size_t size, size_t first_size)
{
	LIBBPF_OPTS(bpf_map_create_opts, options);
	int r;

	rings->array_fd = -1;
	rings->groups = groups;
	rings->size = size;
	rings->is_direct = groups == 1 && !first_size;
	rings->rings = calloc(groups + 1, sizeof(struct ring));
	r = rings->rings ? add_ring(rings, first_size ?: size) : -ENOMEM;
	if (r < 0)
		return r;
	options.inner_map_fd = rings->rings[0].fd;
	rings->array_fd = bpf_map_create(BPF_MAP_TYPE_ARRAY_OF_MAPS, "sonde_rings", sizeof(__u32),
					 sizeof(__u32), groups, &options);
	r = MIN(rings->array_fd, 0);
	for (size_t group = 0; r == 0 && !rings->is_direct && group < groups; group++)
		r = (group && !first_size ? add_ring(rings, size) : 0) ?: give_last_ring(rings, group);
	return r;
}

int rings_grow(struct rings *rings)
{
	int r = 0;

	for (size_t group = 0; r == 0 && group < rings->groups; group++)
		r = add_ring(rings, rings->size) ?: give_last_ring(rings, group);
	return r;
}

void rings_close(struct rings *rings)
{
	if (!rings->rings)
		return;
	for (size_t i = 0; i < rings->count; i++)
		ring_close(&rings->rings[i]);
	closep(&rings->array_fd);
	free(TAKE_PTR(rings->rings));
	rings->count = 0;
}

int rings_watch(struct rings *rings, sd_event *loop, sd_event_io_handler_t on_wake, void *user)
{
	int r = 0;

	rings->loop = loop;
	rings->on_wake = on_wake;
	rings->wake_user = user;
	for (size_t i = 0; r == 0 && i < rings->count; i++)
		r = ring_watch(rings, &rings->rings[i]);
	return r;
}

void rings_unwatch(struct rings *rings)
{
	rings->loop = NULL;
	for (size_t i = 0; i < rings->count; i++)
		rings->rings[i].source = sd_event_source_disable_unref(rings->rings[i].source);
}

static const uint32_t *header_of(const struct ring *ring)
{
	return (const uint32_t *)(ring->data + (ring->position & (ring->size - 1)));
}

static void skip(struct ring *ring, uint32_t size)
{
	ring->position += (size + BPF_RINGBUF_HDR_SZ + 7) & ~7U;
}

static void release(struct ring *ring)
{
	__atomic_store_n(ring->consumer, ring->position, __ATOMIC_RELEASE);
}

static uint32_t await_length(const uint32_t *header)
{
	uint64_t deadline = monotonic_ns() + BUSY_WAIT_NS;
	uint32_t length;

	while ((length = __atomic_load_n(header, __ATOMIC_ACQUIRE)) & BPF_RINGBUF_BUSY_BIT &&
	       monotonic_ns() < deadline)
		sched_yield();
	return length;
}

/* Finds the ring's next event. Returns false if a program is still writing it. */
static bool peek(struct ring *ring, uint64_t until_ns)
{
	ring->head_ns = NO_EVENT;
	while (ring->position != ring->end) {
		const uint32_t *header = header_of(ring);
		uint32_t length = __atomic_load_n(header, __ATOMIC_ACQUIRE);
		uint64_t time_ns;

		if (length & BPF_RINGBUF_BUSY_BIT)
			length = await_length(header);
		if (length & BPF_RINGBUF_BUSY_BIT) {
			ring->head_ns = 0;
			return false;
		}
		if (length < sizeof(time_ns) || length > EVENT_BYTES_MAX - BPF_RINGBUF_HDR_SZ) {
			skip(ring, length & ~BPF_RINGBUF_DISCARD_BIT);
			continue;
		}
		time_ns = *(const uint64_t *)(header + 2);
		ring->head_ns = time_ns <= until_ns ? time_ns : NO_EVENT;
		break;
	}
	return true;
}

/* Delivers events until one is later than `next_ns`, where another ring takes over. */
static void deliver(struct rings *rings, struct ring *ring, uint64_t next_ns, uint64_t until_ns)
{
	do {
		const uint32_t *header = header_of(ring);

		rings->on_event(rings->user, header + 2, *header);
		skip(ring, *header);
		if (--rings->budget % RELEASE_EVERY == 0)
			release(ring);
		if (!peek(ring, until_ns))
			rings->budget = 0;
	} while (rings->budget && ring->head_ns != NO_EVENT && ring->head_ns <= next_ns);
}

/* The last set first: whatever one of its events relies on, in an earlier set, is then in view as well. */
static void take_snapshots(struct rings *list, size_t budget, uint64_t until_ns)
{
	for (struct rings *rings = list ? list->prev : NULL; rings;
	     rings = rings == list ? NULL : rings->prev) {
		rings->budget = budget;
		for (struct ring *ring = rings->rings; ring < rings->rings + rings->count; ring++) {
			ring->end = __atomic_load_n((const unsigned long *)ring->producer, __ATOMIC_ACQUIRE);
			if (!peek(ring, until_ns))
				rings->budget = 0;
		}
	}
}

/* What a set has left undelivered may be the cause of any later event of another. */
static bool is_held_up(const struct rings *list)
{
	const struct rings *rings;

	DL_FOREACH (list, rings)
		if (!rings->budget && !rings->stands_alone)
			return true;
	return false;
}

bool rings_drain(struct rings *list, size_t budget, uint64_t *horizon_ns)
{
	/*
	 * What caused an event was submitted before that event's time. So by leaving out all that is later
	 * than the moment before the snapshots, we never deliver an effect without its cause.
	 */
	uint64_t until_ns = monotonic_ns();
	struct rings *rings;
	bool complete = true;

	take_snapshots(list, budget, until_ns);
	*horizon_ns = until_ns;
	while (!is_held_up(list)) {
		uint64_t first_ns = NO_EVENT, second_ns = NO_EVENT;
		struct rings *owner = NULL;
		struct ring *first = NULL;

		DL_FOREACH (list, rings) {
			for (struct ring *ring = rings->rings;
			     rings->budget && ring < rings->rings + rings->count; ring++) {
				second_ns = MIN(second_ns, MAX(first_ns, ring->head_ns));
				if (ring->head_ns < first_ns) {
					first_ns = ring->head_ns;
					first = ring;
					owner = rings;
				}
			}
		}
		if (!first)
			break;
		deliver(owner, first, second_ns, until_ns);
	}
	DL_FOREACH (list, rings) {
		complete &= rings->budget > 0;
		for (struct ring *ring = rings->rings; ring < rings->rings + rings->count; ring++) {
			*horizon_ns = MIN(*horizon_ns, ring->head_ns);
			if (*ring->consumer != ring->position)
				release(ring);
		}
	}
	return complete;
}
