#include "base/parallel.h"

#include <pthread.h>

struct loop {
	size_t next, count;
	void (*work)(void *user, size_t index);
	void *user;
};

static void *run(void *user)
{
	struct loop *loop = user;

	for (size_t i; (i = __atomic_fetch_add(&loop->next, 1, __ATOMIC_RELAXED)) < loop->count;)
		loop->work(loop->user, i);
	return NULL;
}

void parallel_for(size_t count, void (*work)(void *user, size_t index), void *user)
{
	struct loop loop = { .count = count, .work = work, .user = user };
	pthread_t threads[PARALLEL_THREADS_MAX - 1];
	size_t made = 0;

	while (made + 1 < count && made + 1 < PARALLEL_THREADS_MAX &&
	       pthread_create(&threads[made], NULL, run, &loop) == 0)
		made++;
	run(&loop);
	while (made)
		pthread_join(threads[--made], NULL);
}
