#include "exporters/local_socket.h"

#include <errno.h>
#include <libgen.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <utlist.h>

#include "base/cleanup.h"
#include "base/clock.h"

#define RETRY_ACCEPT_US 100000

struct client {
	struct local_socket *owner;
	int fd;
	sd_event_source *io, *deadline;
	char request[LOCAL_REQUEST_BYTES_MAX];
	size_t received;
	char head[32]; /* empty until it is answered */
	struct buffer reply;
	size_t sent; /* of the head and the reply together */
	struct client *prev, *next;
};

struct local_socket {
	struct sockaddr_un address;
	struct stat file; /* zero until it is bound */
	int fd;
	sd_event_source *accepting, *retry;
	local_handler *handler;
	void *user;
	struct client *clients; /* the oldest first */
	size_t client_count, held_bytes;
};

static void client_free(struct client *client)
{
	DL_DELETE(client->owner->clients, client);
	client->owner->client_count--;
	client->owner->held_bytes -= client->reply.size;
	sd_event_source_disable_unref(client->io);
	sd_event_source_disable_unref(client->deadline);
	close(client->fd);
	buffer_free(&client->reply);
	free(client);
}

static void answer(struct client *client, char *line_end)
{
	struct local_socket *local = client->owner;
	int r = -E2BIG;

	if (line_end) {
		*line_end = '\0';
		r = local->handler(local->user, client->request, &client->reply);
	} else {
		buffer_printf(&client->reply, "a request is one line of at most %d bytes",
			      LOCAL_REQUEST_BYTES_MAX);
	}
	if (client->reply.failed) {
		buffer_free(&client->reply);
		buffer_puts(&client->reply, "it is out of memory");
		r = -ENOMEM;
	}
	snprintf(client->head, sizeof(client->head), "%s %zu\n", r < 0 ? "error" : "ok", client->reply.size);
	local->held_bytes += client->reply.size;
	for (struct client *other = local->clients, *next; other && local->held_bytes > LOCAL_HELD_BYTES_MAX;
	     other = next) {
		next = other->next;
		if (other != client && other->reply.size)
			client_free(other);
	}
	sd_event_source_set_io_events(client->io, EPOLLOUT);
}

/* These two return whether the client is to stay. */
static bool receive(struct client *client)
{
	ssize_t size = read(client->fd, client->request + client->received,
			    sizeof(client->request) - client->received);
	char *line_end;

	if (size <= 0)
		return size < 0 && errno == EAGAIN;
	client->received += size;
	line_end = memchr(client->request, '\n', client->received);
	if (line_end || client->received == sizeof(client->request))
		answer(client, line_end);
	return true;
}

static bool send_more(struct client *client)
{
	size_t head = strlen(client->head), total = head + client->reply.size;
	ssize_t size = client->sent < head ? send(client->fd, client->head + client->sent,
						  head - client->sent, MSG_NOSIGNAL)
					   : send(client->fd, client->reply.data + (client->sent - head),
						  total - client->sent, MSG_NOSIGNAL);

	if (size < 0)
		return errno == EAGAIN;
	client->sent += size;
	return client->sent < total;
}

static int on_client(sd_event_source *source _unused_, int fd _unused_, uint32_t events _unused_, void *user)
{
	struct client *client = user;

	if (!(*client->head ? send_more(client) : receive(client)))
		client_free(client);
	return 0;
}

static int on_deadline(sd_event_source *source _unused_, uint64_t usec _unused_, void *user)
{
	client_free(user);
	return 0;
}

static void add_client(struct local_socket *local, sd_event *loop, int fd)
{
	uint64_t deadline_us = (monotonic_ns() + LOCAL_SECONDS_MAX * NS_PER_S) / NS_PER_US;
	struct client *client = calloc(1, sizeof(*client));

	if (!client) {
		close(fd);
		return;
	}
	if (local->client_count == LOCAL_CLIENTS_MAX)
		client_free(local->clients);
	client->owner = local;
	client->fd = fd;
	DL_APPEND(local->clients, client);
	local->client_count++;
	if (sd_event_add_io(loop, &client->io, fd, EPOLLIN, on_client, client) < 0 ||
	    sd_event_add_time(loop, &client->deadline, CLOCK_MONOTONIC, deadline_us, 0, on_deadline, client) <
		    0)
		client_free(client);
}

static int on_accept(sd_event_source *source, int listener, uint32_t events _unused_, void *user)
{
	struct local_socket *local = user;
	int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

	if (fd >= 0) {
		add_client(local, sd_event_source_get_event(source), fd);
	} else if (errno != EAGAIN) {
		/* With no descriptor to spare, the client stays in the queue and would wake us for ever. */
		sd_event_source_set_enabled(source, SD_EVENT_OFF);
		sd_event_source_set_time(local->retry, monotonic_ns() / NS_PER_US + RETRY_ACCEPT_US);
		sd_event_source_set_enabled(local->retry, SD_EVENT_ONESHOT);
	}
	return 0;
}

static int on_retry(sd_event_source *source _unused_, uint64_t usec _unused_, void *user)
{
	return sd_event_source_set_enabled(((struct local_socket *)user)->accepting, SD_EVENT_ON);
}

int local_address(const char *path, struct sockaddr_un *address)
{
	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	if (strlen(path) >= sizeof(address->sun_path))
		return -ENAMETOOLONG;
	memcpy(address->sun_path, path, strlen(path));
	return 0;
}

/* Makes the directory, or removes what a daemon that was killed has left. */
static int make_way(const struct sockaddr_un *address)
{
	_cleanup_close_ int fd = -1;
	struct sockaddr_un copy = *address;
	struct stat status;

	if (lstat(address->sun_path, &status) < 0)
		return mkdir(dirname(copy.sun_path), 0755) < 0 && errno != EEXIST ? -errno : 0;
	if (!S_ISSOCK(status.st_mode))
		return -EEXIST;
	fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (fd < 0)
		return -errno;
	if (connect(fd, (const struct sockaddr *)address, sizeof(*address)) == 0 || errno != ECONNREFUSED)
		return -EADDRINUSE;
	return unlink(address->sun_path) < 0 ? -errno : 0;
}

static int start(struct local_socket *local, sd_event *loop, const char *path)
{
	int r = local_address(path, &local->address) ?: make_way(&local->address);

	if (r < 0)
		return r;
	local->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	/* The file gets the socket's mode, so it is never open to others, even for a moment. */
	if (local->fd < 0 || fchmod(local->fd, 0600) < 0 ||
	    bind(local->fd, (struct sockaddr *)&local->address, sizeof(local->address)) < 0 ||
	    lstat(path, &local->file) < 0 || listen(local->fd, SOMAXCONN) < 0)
		return -errno;
	r = sd_event_add_io(loop, &local->accepting, local->fd, EPOLLIN, on_accept, local);
	return r < 0 ? r
		     : sd_event_add_time(loop, &local->retry, CLOCK_MONOTONIC, UINT64_MAX, 0, on_retry,
					 local);
}

int local_socket_new(struct local_socket **result, sd_event *loop, const char *path, local_handler *handler,
		     void *user)
{
	struct local_socket *local = malloc(sizeof(*local));
	int r;

	if (!local)
		return -ENOMEM;
	*local = (struct local_socket){ .fd = -1, .handler = handler, .user = user };
	r = start(local, loop, path);
	if (r < 0) {
		local_socket_free(local);
		return r;
	}
	*result = local;
	return 0;
}

bool local_socket_is_at(const struct local_socket *local, const char *path)
{
	struct stat status;

	return local && lstat(path, &status) == 0 && status.st_dev == local->file.st_dev &&
	       status.st_ino == local->file.st_ino;
}

void local_socket_free(struct local_socket *local)
{
	if (!local)
		return;
	while (local->clients)
		client_free(local->clients);
	if (local_socket_is_at(local, local->address.sun_path))
		unlink(local->address.sun_path);
	sd_event_source_disable_unref(local->accepting);
	sd_event_source_disable_unref(local->retry);
	closep(&local->fd);
	free(local);
}
