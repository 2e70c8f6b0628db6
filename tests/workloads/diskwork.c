/*
 * Makes a known amount of disk I/O under a chosen process name.
 *
 * diskwork NAME MODE PATH BYTES [-b BLOCK] [-o OFFSET] [-e EVERY] [-d] [-f] [-t THREAD]
 *
 *   write, pwrite, read   BYTES in calls of BLOCK, starting at OFFSET and EVERY bytes apart
 *   store, load           the same through a shared mapping
 *   churn                 in the directory PATH, creates and writes BYTES / BLOCK files
 *   crowd                 the same, but each file by a new process: NAME1 writes one BLOCK, and so on to
 * NAME4 fill                  fills BYTES of memory and reads it back, to swap under a limit -d  O_DIRECT -f
 * fsync each file      -t  do the work on a thread of that name
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <err.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

struct job {
	const char *name, *mode, *path, *thread;
	size_t bytes, block, offset, every;
	bool direct, sync;
	char *buffer;
};

static bool is(const struct job *job, const char *mode)
{
	return strcmp(job->mode, mode) == 0;
}

/* Has a frame of its own, so that tests of call stacks find its caller. */
__attribute__((noinline)) static void transfer_blocks(const struct job *job, int fd)
{
	__asm__ volatile("" : : "r"(__builtin_frame_address(0)));
	for (size_t i = 0; i < job->bytes / job->block; i++) {
		off_t at = job->offset + i * job->every;
		ssize_t done;

		if (is(job, "pwrite"))
			done = pwrite(fd, job->buffer, job->block, at);
		else if (lseek(fd, at, SEEK_SET) < 0)
			done = -1;
		else if (is(job, "write"))
			done = write(fd, job->buffer, job->block);
		else
			done = read(fd, job->buffer, job->block);
		if (done != (ssize_t)job->block)
			err(1, "%s %s", job->mode, job->path);
	}
}

static void touch_mapping(const struct job *job, int fd)
{
	size_t blocks = job->bytes / job->block, span = job->offset + blocks * job->every;
	bool store = is(job, "store");
	char *map;

	if (store && lseek(fd, 0, SEEK_END) < (off_t)span && ftruncate(fd, span) < 0)
		err(1, "ftruncate");
	map = mmap(NULL, span, PROT_READ | (store ? PROT_WRITE : 0), MAP_SHARED, fd, 0);
	if (map == MAP_FAILED)
		err(1, "mmap");
	for (size_t i = 0; i < blocks; i++) {
		char *at = map + job->offset + i * job->every;

		memcpy(store ? at : job->buffer, store ? job->buffer : at, job->block);
	}
	munmap(map, span);
}

static void churn(const struct job *job)
{
	for (size_t i = 0; i < job->bytes / job->block; i++) {
		char path[PATH_MAX];
		int fd;

		snprintf(path, sizeof(path), "%s/%d-%zu", job->path, getpid(), i);
		fd = open(path, O_WRONLY | O_CREAT, 0600);
		if (fd < 0 || write(fd, job->buffer, job->block) < 0 || (job->sync && fsync(fd) < 0))
			err(1, "%s", path);
		close(fd);
	}
}

static void crowd(const struct job *job)
{
	for (size_t i = 0; i < job->bytes / job->block; i++) {
		pid_t child = fork();
		int status;

		if (child == 0) {
			char text[PATH_MAX];
			int fd;

			snprintf(text, sizeof(text), "%s%zu", job->name, i % 4 + 1);
			prctl(PR_SET_NAME, text);
			snprintf(text, sizeof(text), "%s/%d-%zu", job->path, getppid(), i);
			fd = open(text, O_WRONLY | O_CREAT, 0600);
			for (size_t blocks = i % 4 + 1; blocks > 0; blocks--)
				if (write(fd, job->buffer, job->block) < 0)
					err(1, "%s", text);
			_exit(0);
		}
		if (child < 0 || waitpid(child, &status, 0) < 0 || status != 0)
			errx(1, "a process failed");
	}
}

static void fill_memory(const struct job *job)
{
	char *map = mmap(NULL, job->bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (map == MAP_FAILED)
		err(1, "mmap");
	madvise(map, job->bytes, MADV_NOHUGEPAGE);
	memset(map, 'x', job->bytes);
	if (memchr(map, 0, job->bytes))
		errx(1, "swap lost a page");
}

static void *work(void *argument)
{
	const struct job *job = argument;
	bool reading = is(job, "read") || is(job, "load");
	int fd;

	if (job->thread)
		prctl(PR_SET_NAME, job->thread);
	if (is(job, "churn")) {
		churn(job);
		return NULL;
	}
	if (is(job, "crowd")) {
		crowd(job);
		return NULL;
	}
	if (is(job, "fill")) {
		fill_memory(job);
		return NULL;
	}

	fd = open(job->path, (reading ? O_RDONLY : O_RDWR | O_CREAT) | (job->direct ? O_DIRECT : 0), 0644);
	if (fd < 0)
		err(1, "%s", job->path);
	if (is(job, "store") || is(job, "load"))
		touch_mapping(job, fd);
	else if (is(job, "write") || is(job, "pwrite") || is(job, "read"))
		transfer_blocks(job, fd);
	else
		errx(2, "unknown mode %s", job->mode);
	if (job->sync && fsync(fd) < 0)
		err(1, "fsync");
	close(fd);
	return NULL;
}

int main(int argc, char **argv)
{
	struct job job = { .block = 4096 };
	pthread_t thread;
	int option;

	while ((option = getopt(argc, argv, "b:o:e:dft:")) != -1) {
		if (option == 'b')
			job.block = strtoul(optarg, NULL, 0);
		else if (option == 'o')
			job.offset = strtoul(optarg, NULL, 0);
		else if (option == 'e')
			job.every = strtoul(optarg, NULL, 0);
		else if (option == 'd')
			job.direct = true;
		else if (option == 'f')
			job.sync = true;
		else if (option == 't')
			job.thread = optarg;
		else
			return 2;
	}
	if (argc - optind != 4 || job.block == 0)
		errx(2, "usage: diskwork NAME MODE PATH BYTES [options]");
	prctl(PR_SET_NAME, argv[optind]);
	job.name = argv[optind];
	job.mode = argv[optind + 1];
	job.path = argv[optind + 2];
	job.bytes = strtoul(argv[optind + 3], NULL, 0);
	job.every = job.every ?: job.block;
	if (posix_memalign((void **)&job.buffer, 4096, job.block) != 0)
		errx(1, "out of memory");
	memset(job.buffer, 'x', job.block);

	if (!job.thread)
		work(&job);
	else if (pthread_create(&thread, NULL, work, &job) != 0 || pthread_join(thread, NULL) != 0)
		errx(1, "cannot run a thread");
	free(job.buffer);
	return 0;
}
