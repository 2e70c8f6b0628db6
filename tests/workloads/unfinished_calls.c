/*
 * A MySQL client and server in one process, whose calls could mislead a hook on sockets. Three queries are
 * answered, with 1, 2 and 3 rows. The first two pass through calls that end before their last message. The
 * server reads a fourth through io_uring, which sonde cannot see.
 */
#include <err.h>
#include <liburing.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define LONG_QUERY_BYTES 1000000
#define PIECE_BYTES 4096

static const char query[] = "\5\0\0\0\3DO 1";
static char long_query[4 + LONG_QUERY_BYTES];
static int client, server;

static void answer(char rows)
{
	char ok[] = { 7, 0, 0, 1, 0, rows, 0, 2, 0, 0, 0 };

	if (write(server, ok, sizeof(ok)) != sizeof(ok) || read(client, ok, sizeof(ok)) != sizeof(ok))
		err(1, "cannot answer");
}

/* Each call has room for more messages than there are. */
static void read_all(void)
{
	static char pieces[3][PIECE_BYTES];
	static struct mmsghdr messages[3];
	struct iovec vectors[3];

	for (int i = 0; i < 3; i++) {
		vectors[i] = (struct iovec){ pieces[i], PIECE_BYTES };
		messages[i].msg_hdr = (struct msghdr){ .msg_iov = &vectors[i], .msg_iovlen = 1 };
	}
	while (recvmmsg(server, messages, 3, MSG_DONTWAIT, NULL) > 0)
		;
}

/* The socket has no room for the first message, so most calls never reach the second, which is the last byte.
 */
static void ask(const char *packet, size_t size)
{
	static struct mmsghdr messages[2];

	for (size_t sent = 0; sent < size; read_all()) {
		struct iovec vectors[] = { { (void *)(packet + sent), size - sent - 1 },
					   { (void *)(packet + size - 1), 1 } };
		int count;

		for (int i = 0; i < 2; i++)
			messages[i].msg_hdr = (struct msghdr){ .msg_iov = &vectors[i], .msg_iovlen = 1 };
		count = sendmmsg(client, messages, 2, MSG_DONTWAIT);
		if (count <= 0)
			err(1, "cannot ask");
		sent += messages[0].msg_len + (count > 1);
	}
}

/* The kernel does the receive as the write returns, whose registers name the other socket. */
static void ask_through_io_uring(void)
{
	struct io_uring_cqe *completion;
	char received[sizeof(query)];
	struct io_uring ring;

	if (io_uring_queue_init(2, &ring, 0) < 0)
		errx(1, "cannot set io_uring up");
	io_uring_prep_recv(io_uring_get_sqe(&ring), server, received, sizeof(received), 0);
	io_uring_submit(&ring);
	if (write(client, query, sizeof(query) - 1) < 0 || io_uring_wait_cqe(&ring, &completion) < 0 ||
	    completion->res != sizeof(query) - 1)
		errx(1, "cannot pass a query through io_uring");
}

int main(void)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) < 0)
		err(1, "cannot set up");
	client = ends[0];
	server = ends[1];
	memset(long_query, ' ', sizeof(long_query));
	memcpy(long_query, query, sizeof(query) - 1);
	for (int i = 0; i < 3; i++)
		long_query[i] = (char)(LONG_QUERY_BYTES >> 8 * i);
	ask(query, sizeof(query) - 1);
	answer(1);
	ask(long_query, sizeof(long_query));
	answer(2);
	ask(query, sizeof(query) - 1);
	answer(3);
	ask_through_io_uring();
	answer(4);
	return 0;
}
