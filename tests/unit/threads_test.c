/* The helper threads: what waits for what, and how many there can be. */
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>

#include "probes/core/worker.h"
#include "probes/host/uprobe.h"
#include "probes/sets/list.h"
#include "tests/unit/unit.h"

struct task {
	struct job job;
	sem_t *gate; /* that its work waits at, or NULL */
	struct buffer *log;
	char name;
};

struct fixture {
	sd_event *loop;
	struct worker *worker;
	sem_t gate;
	struct buffer log;
	struct task tasks[64];
	size_t count;
};

static void work(struct job *job)
{
	struct task *task = (struct task *)job;

	if (task->gate)
		sem_wait(task->gate);
}

static void done(struct job *job)
{
	struct task *task = (struct task *)job;

	buffer_putc(task->log, task->name);
}

static void on_change(void *user _unused_)
{
}

static int set_up(void **state)
{
	struct fixture *f = *state = calloc(1, sizeof(*f));

	sem_init(&f->gate, 0, 0);
	return sd_event_new(&f->loop) < 0 || worker_new(&f->worker, f->loop, on_change, NULL) < 0;
}

static void await(struct fixture *f, size_t done_in_all)
{
	while (f->log.size < done_in_all)
		sd_event_run(f->loop, UINT64_MAX);
}

static int tear_down(void **state)
{
	struct fixture *f = *state;

	for (size_t i = 0; i < f->count; i++)
		sem_post(&f->gate);
	await(f, f->count);
	worker_free(f->worker);
	sd_event_unref(f->loop);
	buffer_free(&f->log);
	free(f);
	return 0;
}

static struct job *submit(struct fixture *f, char name, uint64_t group, bool can_hang, bool waits)
{
	struct task *task = &f->tasks[f->count++];

	*task = (struct task){ { work, done, group, can_hang }, waits ? &f->gate : NULL, &f->log, name };
	worker_submit(f->worker, &task->job);
	return &task->job;
}

TEST(a_job_waits_only_for_its_own_group)
{
	struct fixture *f = *state;

	submit(f, 'a', 1, false, true);
	submit(f, 'b', 1, false, false);
	submit(f, 'x', 2, false, false);
	submit(f, 'y', 2, false, false);
	await(f, 2);
	sem_post(&f->gate);
	await(f, 4);
	assert_string_equal(buffer_string(&f->log), "xyab");
}

TEST(a_job_with_no_work_is_done_before_the_next_begins)
{
	struct fixture *f = *state;
	struct task *first = &f->tasks[f->count++];

	*first = (struct task){ { NULL, done, 1 }, NULL, &f->log, 'a' };
	worker_submit(f->worker, &first->job);
	assert_null(submit(f, 'b', 1, false, false)->helper);
	await(f, 2);
	assert_string_equal(buffer_string(&f->log), "ab");
}

TEST(hung_jobs_hold_a_few_threads_each_and_never_all)
{
	struct fixture *f = *state;
	struct job *last = NULL;

	for (int i = 0; i < WORKER_FILE_THREADS_EACH; i++)
		submit(f, 'h', 1, true, true);
	last = submit(f, 'q', 1, true, false);
	submit(f, 'a', 2, true, false);
	await(f, 1);
	for (int i = WORKER_FILE_THREADS_EACH; i < WORKER_FILE_THREADS_MAX; i++)
		submit(f, 'h', 100 + i, true, true);
	submit(f, 'q', 3, true, false);
	submit(f, 'b', 1, false, false);
	await(f, 2);
	while (!last->stuck || !f->tasks[f->count - 2].job.stuck)
		sd_event_run(f->loop, UINT64_MAX);
	assert_string_equal(buffer_string(&f->log), "ab");
}

TEST(the_unit_allows_as_many_threads_as_there_can_be)
{
	_cleanup_buffer_ struct buffer unit = { 0 };
	size_t most = 1 + WORKER_IDLE_THREADS_MAX + WORKER_FILE_THREADS_MAX + probe_set_count;
	const char *line;

	for (size_t i = 0; probe_services[i]; i++)
		most++;
	/* A set that places uprobes removes them side by side. */
	for (size_t i = 0; i < probe_set_count; i++)
		for (const struct capability_need *need = probe_sets[i]->capabilities; need && need->purpose;
		     need++)
			most += need->capability == CAP_SYS_ADMIN ? UPROBE_REMOVALS_MAX : 0;
	assert_int_equal(buffer_read_file(&unit, "systemd/sonde.service", 1 << 20), 0);
	line = strstr(buffer_string(&unit), "\nTasksMax=");
	assert_non_null(line);
	assert_in_range(most, 0, strtoul(line + strlen("\nTasksMax="), NULL, 10));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(a_job_waits_only_for_its_own_group, set_up, tear_down),
		cmocka_unit_test_setup_teardown(a_job_with_no_work_is_done_before_the_next_begins, set_up,
						tear_down),
		cmocka_unit_test_setup_teardown(hung_jobs_hold_a_few_threads_each_and_never_all, set_up,
						tear_down),
		cmocka_unit_test(the_unit_allows_as_many_threads_as_there_can_be),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
