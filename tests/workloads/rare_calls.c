/*
 * A MySQL client and server in one process, which talk through the calls that no real one uses: sendmmsg(),
 * recvmmsg(), and sendfile() for a parameter. The client sends "DO 1" twice and then executes statement 1.
 */
#include <err.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <unistd.h>

#define PARAMETER_BYTES 100

static const char query[] = "\5\0\0\0\3DO 1";
static const char execute[] = "\151\0\0\0\27\1\0\0\0";
static const char ok[] = "\7\0\0\1\0\3\0\2\0\0\0";

/* In two messages of two vectors each. */
static void pass(int from, int to, const char *packet, size_t size)
{
	char copy[64];
	struct iovec vectors[] = { { copy, 1 }, { copy + 1, 2 }, { copy + 3, 3 }, { copy + 6, size - 6 } };
	struct mmsghdr messages[] = {
		{ .msg_hdr = { .msg_iov = &vectors[0], .msg_iovlen = 2 } },
		{ .msg_hdr = { .msg_iov = &vectors[2], .msg_iovlen = 2 } },
	};

	memcpy(copy, packet, size);
	if (sendmmsg(from, messages, 2, 0) != 2 || recvmmsg(to, messages, 2, 0, NULL) != 2)
		err(1, "cannot pass a packet");
}

int main(void)
{
	int ends[2], file = memfd_create("parameter", 0);
	char parameter[PARAMETER_BYTES];

	if (file < 0 || ftruncate(file, PARAMETER_BYTES) < 0 || socketpair(AF_UNIX, SOCK_STREAM, 0, ends) < 0)
		err(1, "cannot set up");
	for (int i = 0; i < 2; i++) {
		pass(ends[0], ends[1], query, sizeof(query) - 1);
		pass(ends[1], ends[0], ok, sizeof(ok) - 1);
	}
	pass(ends[0], ends[1], execute, sizeof(execute) - 1);
	if (sendfile(ends[0], file, NULL, PARAMETER_BYTES) != PARAMETER_BYTES ||
	    read(ends[1], parameter, PARAMETER_BYTES) != PARAMETER_BYTES)
		err(1, "cannot pass the parameter");
	pass(ends[1], ends[0], ok, sizeof(ok) - 1);
	return 0;
}
