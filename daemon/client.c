#include "daemon/client.h"

#include <errno.h>
#include <sys/socket.h>

#include "base/cleanup.h"
#include "exporters/local_socket.h"

#define READ_BYTES 65536

static int send_request(int fd, const char *path, const struct buffer *request)
{
	const struct timeval patience = { .tv_sec = LOCAL_SECONDS_MAX };
	struct sockaddr_un address;
	int r = local_address(path, &address);

	if (r < 0)
		return r;
	if (setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)) < 0 ||
	    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience)) < 0 ||
	    connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
	    send(fd, request->data, request->size, MSG_NOSIGNAL) < 0)
		return -errno;
	return 0;
}

static int read_to_end(int fd, struct buffer *reply)
{
	for (ssize_t size = 1; size;) {
		if (reply->size > CLIENT_REPLY_BYTES_MAX)
			return -EMSGSIZE;
		if (!buffer_grow(reply, READ_BYTES))
			return -ENOMEM;
		size = read(fd, reply->data + reply->size, READ_BYTES);
		if (size < 0 && errno != EINTR)
			return -errno;
		reply->size += MAX(size, 0);
	}
	return 0;
}

static int remove_head(struct buffer *reply)
{
	const char *text = buffer_string(reply);
	bool ok = strncmp(text, "ok ", 3) == 0;
	unsigned long size;
	char *end;

	if (!ok && strncmp(text, "error ", 6) != 0)
		return reply->size ? -EPROTO : -ECONNRESET;
	size = strtoul(strchr(text, ' '), &end, 10);
	if (*end != '\n' || size != reply->size - (end + 1 - text))
		return -ECONNRESET;
	reply->size = size;
	memmove(reply->data, end + 1, size);
	return ok ? 0 : -EREMOTEIO;
}

static void explain(const char *path, int error, struct buffer *reply)
{
	_cleanup_buffer_ struct buffer said = *reply;

	*reply = (struct buffer){ 0 };
	if (!*path)
		buffer_puts(reply,
			    "the daemon has no socket, since socket in [daemon] is empty; set it and reload");
	else if (error == -EREMOTEIO)
		buffer_printf(reply, "the daemon cannot answer: %s", buffer_string(&said));
	else if (error == -ENOENT || error == -ECONNREFUSED)
		buffer_printf(
			reply,
			"no daemon is listening on %s; start it with `systemctl start sonde`, or give the -c and -o that it runs with. `sonde trace` needs no daemon",
			path);
	else if (error == -EACCES)
		buffer_printf(reply, "no right to the daemon's socket %s, which is for root only; use sudo",
			      path);
	else if (error == -EAGAIN)
		buffer_printf(reply,
			      "the daemon on %s has not answered for %d s; see `systemctl status sonde`",
			      path, LOCAL_SECONDS_MAX);
	else if (error == -ECONNRESET || error == -EPIPE)
		buffer_printf(
			reply,
			"the daemon on %s hung up before it had answered; it has stopped, or has over %d clients",
			path, LOCAL_CLIENTS_MAX);
	else
		buffer_printf(reply, "cannot ask the daemon on %s: %s; check socket in [daemon]", path,
			      strerror(-error));
}

int client_ask(const char *path, struct buffer *reply, const char *format, ...)
{
	_cleanup_close_ int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	_cleanup_buffer_ struct buffer request = { 0 };
	int r = fd < 0 ? -errno : *path ? 0 : -ENOENT;
	va_list arguments;

	va_start(arguments, format);
	buffer_vprintf(&request, format, arguments);
	va_end(arguments);
	buffer_putc(&request, '\n');
	reply->size = 0;
	r = r ?: send_request(fd, path, &request);
	r = r ?: read_to_end(fd, reply);
	r = r ?: remove_head(reply);
	if (r < 0)
		explain(path, r, reply);
	return r;
}
