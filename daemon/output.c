#include "daemon/output.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

/*
 * O_NONBLOCK would change stdout for the shell and whoever else shares it. But once poll() says that a pipe
 * is writable, it has room for PIPE_BUF bytes.
 */
static size_t safe_size(size_t size)
{
	struct stat status;

	if (size <= PIPE_BUF || fstat(STDOUT_FILENO, &status) < 0)
		return PIPE_BUF;
	return S_ISREG(status.st_mode) || (S_ISCHR(status.st_mode) && !isatty(STDOUT_FILENO)) ? size
											      : PIPE_BUF;
}

int output_write(struct buffer *text, bool wait)
{
	size_t done = 0, step = safe_size(text->size);
	int r = 0;

	do {
		struct pollfd out = { .fd = STDOUT_FILENO, .events = POLLOUT };
		ssize_t size;

		poll(&out, 1, wait && text->size ? -1 : 0);
		if (out.revents & (POLLERR | POLLHUP | POLLNVAL)) {
			r = -EPIPE;
		} else if (done < text->size && !(out.revents & POLLOUT)) {
			r = wait ? 0 : -EAGAIN;
		} else if (done < text->size) {
			size = write(STDOUT_FILENO, text->data + done, MIN(step, text->size - done));
			if (size >= 0)
				done += size;
			else if (errno != EAGAIN && errno != EINTR)
				r = -errno;
		}
	} while (r == 0 && done < text->size);
	if (done) {
		text->size -= done;
		memmove(text->data, text->data + done, text->size);
	}
	return r;
}
