/* fibers PORT: sessions on ucontext that switch stacks inside SSL_read. Prints the size of each reply. */
#include <errno.h>
#include <ucontext.h>

#include "session.h"

#define FIBERS 4
#define QUERIES 50

static ucontext_t scheduler, contexts[FIBERS];
static char stacks[FIBERS][1 << 18];
static int sizes[FIBERS][QUERIES], running, finished[FIBERS];
static const char *port;

static int read_or_yield(BIO *bio, char *bytes, int size)
{
	ssize_t count;

	while ((count = recv(socket_of(bio), bytes, size, MSG_DONTWAIT)) < 0 && errno == EAGAIN)
		swapcontext(&contexts[running], &scheduler);
	return (int)count;
}

static void run_session(void)
{
	SSL *ssl = session_open(port, read_or_yield);
	char reply[SESSION_BUFFER];
	int self = running;

	for (int i = 0; i < QUERIES; i++) {
		session_ask(ssl, self * QUERIES + i);
		sizes[self][i] = SSL_read(ssl, reply, sizeof(reply));
	}
	finished[self] = 1;
}

int main(int argc, char **argv)
{
	require(argc == 2, "start without a port");
	port = argv[1];
	for (int i = 0; i < FIBERS; i++) {
		getcontext(&contexts[i]);
		contexts[i].uc_stack = (stack_t){ .ss_sp = stacks[i], .ss_size = sizeof(stacks[i]) };
		contexts[i].uc_link = &scheduler;
		makecontext(&contexts[i], run_session, 0);
	}
	for (int left = FIBERS; left; usleep(100)) {
		for (running = 0, left = 0; running < FIBERS; running++)
			left += !finished[running] && swapcontext(&scheduler, &contexts[running]) == 0;
	}
	for (int i = 0; i < FIBERS * QUERIES; i++)
		printf("%d\n", sizes[i / QUERIES][i % QUERIES]);
	return 0;
}
