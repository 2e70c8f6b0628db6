/*
 * Makes a known number of opens, in a directory that has the file "present". It is linked statically, so it
 * opens nothing else.
 *
 *   opener mix N           N opens, by each route in turn; every tenth fails with ENOENT
 *   opener names N FROM    one open under each of N process names; every fifth fails, and every third name
 *                          is not UTF-8
 *   opener untouched F     opens the name that the file F holds, straight from a mapping of it
 *   opener uring           io_uring's odd cases: see odd_requests()
 *   opener backlog N NAME  N io_uring opens of a name that is absent, all in flight at once
 *   opener bursts          for each line "open N" or "other N" on stdin, makes N calls and prints the CPU
 *                          time of one. "same N" and "many N" fail, on one name and on a new one each time
 *                          in the directory "locked"
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <liburing.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum route {
#ifdef __x86_64__
	OPEN,
	CREAT,
	INT_0X80,
#endif
	OPENAT,
	OPENAT2,
	URING_OPENAT,
	URING_OPENAT2,
	ROUTES
};

struct opener {
	struct io_uring ring;
	unsigned long requests;
	char *low_memory;
};

static struct io_uring_sqe *next_request(struct opener *opener)
{
	struct io_uring_sqe *request = io_uring_get_sqe(&opener->ring);

	if (!request)
		errx(1, "the submission queue is full");
	return request;
}

static void submit(struct opener *opener, struct io_uring_sqe *request)
{
	request->user_data = ++opener->requests;
	io_uring_submit(&opener->ring);
}

static int reap(struct opener *opener)
{
	struct io_uring_cqe *completion;
	int result = io_uring_wait_cqe(&opener->ring, &completion);

	if (result != 0)
		errx(1, "io_uring_wait_cqe: %s", strerror(-result));
	result = completion->res;
	io_uring_cqe_seen(&opener->ring, completion);
	return result;
}

static long result_of(long returned)
{
	return returned < 0 ? -errno : returned;
}

static long open_by(struct opener *opener, enum route route, const char *name)
{
	struct open_how how = { .flags = O_RDONLY };
	struct io_uring_sqe *request;

	switch (route) {
#ifdef __x86_64__
	case OPEN:
		return result_of(syscall(SYS_open, name, O_RDONLY));
	case CREAT:
		return result_of(syscall(SYS_creat, name, 0644));
	case INT_0X80: {
		long result = 5; /* open, for 32-bit programs */

		memcpy(opener->low_memory, name, strlen(name) + 1);
		__asm__ volatile("int $0x80"
				 : "+a"(result)
				 : "b"(opener->low_memory), "c"(O_RDONLY)
				 : "memory", "r8", "r9", "r10", "r11");
		return (int)result;
	}
#endif
	case OPENAT:
		return result_of(syscall(SYS_openat, AT_FDCWD, name, O_RDONLY));
	case OPENAT2:
		return result_of(syscall(SYS_openat2, AT_FDCWD, name, &how, sizeof(how)));
	default:
		request = next_request(opener);
		if (route == URING_OPENAT)
			io_uring_prep_openat(request, AT_FDCWD, name, O_RDONLY, 0);
		else
			io_uring_prep_openat2(request, AT_FDCWD, name, &how);
		submit(opener, request);
		return reap(opener);
	}
}

static void open_once(struct opener *opener, enum route route, bool failing)
{
	long result = open_by(opener, route, failing ? "absent/file" : "present");

	if (failing ? result != -ENOENT : result < 0)
		errx(1, "route %d gave %ld", route, result);
	if (result >= 0)
		close(result);
}

static void open_under_names(struct opener *opener, long count, long first)
{
	for (long i = first; i < first + count; i++) {
		char name[32];

		snprintf(name, sizeof(name), i % 3 ? "n%ld" : "\xff\"%ld\\\n\xc3", i);
		prctl(PR_SET_NAME, name);
		open_once(opener, OPENAT, i % 5 == 0);
	}
}

static void open_untouched(const char *holder)
{
	const char *name = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, open(holder, O_RDONLY), 0);

	if (name == MAP_FAILED || syscall(SYS_openat, AT_FDCWD, name, O_RDONLY) < 0)
		err(1, "cannot open the name in %s", holder);
}

/* One that fails in preparation, one that skips its completion, and 24 for a queue with room for 16. */
static void odd_requests(struct opener *opener)
{
	struct io_uring_sqe *request = next_request(opener);

	io_uring_prep_openat(request, AT_FDCWD, "unprepared", O_RDONLY, 0);
	request->buf_index = 1;
	submit(opener, request);
	if (reap(opener) != -EINVAL)
		errx(1, "the bad request did not fail");
	request = next_request(opener);
	io_uring_prep_openat(request, AT_FDCWD, "present", O_RDONLY, 0);
	request->flags |= IOSQE_CQE_SKIP_SUCCESS;
	submit(opener, request);
	for (int i = 0; i < 24; i++) {
		request = next_request(opener);
		io_uring_prep_openat(request, AT_FDCWD, "present", O_RDONLY, 0);
		submit(opener, request);
	}
	for (int i = 0; i < 24; i++)
		if (reap(opener) < 0)
			errx(1, "an open failed");
}

/* The requests are one chain, so none runs before the last has been submitted. */
static void open_backlog(struct opener *opener, long count, const char *name)
{
	io_uring_queue_exit(&opener->ring);
	if (io_uring_queue_init(count, &opener->ring, 0) < 0)
		errx(1, "no io_uring of that size");
	for (long i = 0; i < count; i++) {
		struct io_uring_sqe *request = next_request(opener);

		io_uring_prep_openat(request, AT_FDCWD, name, O_RDONLY, 0);
		request->flags |= i + 1 < count ? IOSQE_IO_HARDLINK : 0;
		request->user_data = ++opener->requests;
	}
	io_uring_submit(&opener->ring);
	for (long i = 0; i < count; i++)
		if (reap(opener) != -ENOENT)
			errx(1, "an open did not fail with ENOENT");
}

static double cpu_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static void run_bursts(void)
{
	char line[64], path[4096], locked[64] = "locked/same";
	long names = 0;

	if (!realpath("present", path))
		err(1, "present");
	while (fgets(line, sizeof(line), stdin)) {
		long count = strtol(line + strcspn(line, " "), NULL, 10);
		bool opens = strncmp(line, "open", 4) == 0;
		bool many = strncmp(line, "many", 4) == 0, fails = many || strncmp(line, "same", 4) == 0;
		double start = cpu_ns();

		for (long i = 0; i < count && !fails; i++)
			opens ? close(open(path, O_RDONLY)) : getppid();
		for (long i = 0; i < count && fails; i++) {
			if (many)
				snprintf(locked, sizeof(locked), "locked/%ld", names++);
			if (open(many ? locked : "locked/same", O_RDONLY) >= 0)
				errx(1, "an open did not fail");
		}
		printf("%f\n", (cpu_ns() - start) / (double)count);
		fflush(stdout);
	}
}

int main(int argc, char **argv)
{
	struct opener opener = { 0 };
	const char *mode = argc > 1 ? argv[1] : "";
	long count = argc > 2 ? strtol(argv[2], NULL, 10) : 0;

#ifdef __x86_64__
	opener.low_memory =
		mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_32BIT, -1, 0);
#endif
	if (io_uring_queue_init(8, &opener.ring, 0) < 0)
		errx(1, "no io_uring");
	if (strcmp(mode, "mix") == 0)
		for (long i = 0; i < count; i++)
			open_once(&opener, i % ROUTES, i % 10 == 0);
	else if (strcmp(mode, "names") == 0 && argc == 4)
		open_under_names(&opener, count, strtol(argv[3], NULL, 10));
	else if (strcmp(mode, "untouched") == 0 && argc == 3)
		open_untouched(argv[2]);
	else if (strcmp(mode, "uring") == 0)
		odd_requests(&opener);
	else if (strcmp(mode, "backlog") == 0 && argc == 4)
		open_backlog(&opener, count, argv[3]);
	else if (strcmp(mode, "bursts") == 0)
		run_bursts();
	else
		errx(2, "see the top of opener.c for the usage");
	return 0;
}
