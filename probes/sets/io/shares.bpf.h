/*
 * Dividing writes that many processes caused together, such as a journal commit, in proportion to what each
 * put in. Every bio goes whole to one contributor, so the proportions hold over many bios rather than in
 * each.
 */
#pragma once

#include "probes/sets/io/roles.bpf.h"

/* How long a spent pool still answers for what follows from it. XFS takes 90 s to close an idle log. */
#define POOL_AFTERMATH_S 100
/* 2^32 over the golden ratio. Its multiples fall more evenly than random numbers would. */
#define GOLDEN_STEP 0x9e3779b9

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, IO_POOLS_MAX);
	__type(key, struct pool_key);
	__type(value, struct pool);
} io_pools SEC(".maps");

static const struct pool empty_pool;

static __always_inline struct pool *pool_find(__u64 journal, __u64 part)
{
	struct pool_key key = { journal, part };

	return bpf_map_lookup_elem(&io_pools, &key);
}

static __always_inline void pool_delete(__u64 journal, __u64 part)
{
	struct pool_key key = { journal, part };

	bpf_map_delete_elem(&io_pools, &key);
}

static __always_inline __u64 pool_total(const struct pool *pool)
{
	__u64 total = 0;

	for (int i = 0; i < POOL_SHARERS; i++)
		total += pool->weights[i];
	return total;
}

__noinline int pool_add(__u64 journal, __u64 part, __u32 origin, __u32 weight)
{
	struct pool_key key = { journal, part };
	struct pool *pool = pool_find(journal, part);
	__u32 random, one, other;

	if (!pool || pool->spent) {
		bpf_map_update_elem(&io_pools, &key, &empty_pool, pool ? BPF_ANY : BPF_NOEXIST);
		pool = pool_find(journal, part);
		if (!pool) {
			table_lose(IO_POOLS);
			return 0;
		}
		pool->turn = bpf_get_prandom_u32();
		pool->aged_ns = bpf_ktime_get_ns();
	}
	pool->used_s = clock_s;
	for (int i = 0; i < POOL_SHARERS; i++) {
		if (pool->origins[i] == ORIGIN_NONE) {
			pool->origins[i] = origin;
			origin_keep(origin);
		}
		if (pool->origins[i] == origin) {
			sonde_add(&pool->weights[i], weight);
			return 0;
		}
	}

	/* No room: play a small sharer for both stakes, with odds that leave each its due on average. */
	random = bpf_get_prandom_u32();
	one = random % POOL_SHARERS;
	other = random / POOL_SHARERS % POOL_SHARERS;
	if (pool->weights[other] < pool->weights[one])
		one = other;
	barrier_var(one);
	one %= POOL_SHARERS;
	pool->weights[one] += weight;
	if (bpf_get_prandom_u32() % (pool->weights[one] ?: 1) < weight) {
		pool->origins[one] = origin;
		origin_keep(origin);
	}
	return 0;
}

/* The contributor whose turn it is, or ORIGIN_UNKNOWN if there is none. */
__noinline __u32 pool_draw(__u64 journal, __u64 part)
{
	struct pool *pool = pool_find(journal, part);
	__u64 point;

	if (!pool || (pool->spent && clock_s - pool->used_s > POOL_AFTERMATH_S))
		return ORIGIN_UNKNOWN;
	pool->turn += GOLDEN_STEP;
	point = (pool->turn >> 16) * pool_total(pool) >> 16;
	for (int i = 0; i < POOL_SHARERS; i++) {
		if (point < pool->weights[i])
			return pool->origins[i];
		point -= pool->weights[i];
	}
	return ORIGIN_UNKNOWN;
}

/* Takes `amount` off the weights, from each in proportion. A pool that this would empty keeps its shares. */
__noinline int pool_spend(__u64 journal, __u64 part, __u64 amount)
{
	struct pool *pool = pool_find(journal, part);
	__u64 total, kept;

	if (!pool || pool->spent)
		return 0;
	total = pool_total(pool);
	if (amount + POOL_SHARERS >= total) {
		pool->spent = true;
		return 0;
	}
	kept = ((total - amount) << 20) / total;
	for (int i = 0; i < POOL_SHARERS; i++)
		pool->weights[i] = pool->weights[i] * kept >> 20;
	return 0;
}

/* Halves the weights for each `half_life` that has passed. */
__noinline int pool_age(__u64 journal, __u64 part, __u64 half_life)
{
	struct pool *pool = pool_find(journal, part);
	__u64 lives;

	if (!pool)
		return 0;
	lives = (bpf_ktime_get_ns() - pool->aged_ns) / half_life;
	if (!lives)
		return 0;
	pool->aged_ns += lives * half_life;
	if (lives > 63)
		lives = 63;
	for (int i = 0; i < POOL_SHARERS; i++)
		pool->weights[i] >>= lives;
	if (!pool_total(pool))
		pool->spent = true;
	return 0;
}

/* On whose behalf the current task acts: its own, or for a kernel thread, that of its role. */
__noinline __u32 acting_origin(__u64 stack)
{
	struct role *role = current_role();

	if (!role)
		return current_origin(stack);
	return role->kind == ROLE_COMMITTER ? pool_draw(role->journal, role->transaction) : role->origin;
}
