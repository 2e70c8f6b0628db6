#include "exporters/http.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/tcp.h>
#include <microhttpd.h>
#include <utlist.h>

#include "base/address.h"
#include "base/cleanup.h"
#include "base/clock.h"
#include "exporters/encode.h"

#define ACCEPTS_PER_TURN 32
#define TIMER_ACCURACY_US 10000
#define RETRY_ACCEPT_NS (100 * NS_PER_MS)
#define TURN_NS (1 * NS_PER_MS)

struct client {
	struct http *http;
	int fd;
	uint64_t deadline_ns;
	size_t held_bytes;
	uint64_t received; /* bytes, when it was last answered */
	/* Of a response that is longer than one piece. */
	struct stream *stream; /* NULL once it has given its last */
	struct buffer piece;
	size_t taken; /* of the piece */
	bool dismissed;
	struct client *prev, *next;
};

struct http {
	struct MHD_Daemon *daemon;
	const struct http_secrets *secrets;
	http_handler *handler;
	void *user;
	int listener;
	int spare_fd; /* given up to accept a client when the process has no descriptor left */
	sd_event_source *accepting, *serving, *timer;
	struct client *clients; /* the one that has waited longest is first */
	size_t client_count;
	size_t held_bytes;
};

/* Sends a client to the back of the queue for dismissal. */
static void client_requeue(struct http *http, struct client *client)
{
	DL_DELETE(http->clients, client);
	DL_APPEND(http->clients, client);
}

/* Starts a client's next phase. */
static void client_advance(struct http *http, struct client *client, unsigned seconds)
{
	client->deadline_ns = monotonic_ns() + seconds * NS_PER_S;
	client_requeue(http, client);
}

static void client_drop_response(struct http *http, struct client *client)
{
	stream_free(TAKE_PTR(client->stream));
	buffer_free(&client->piece);
	http->held_bytes -= client->held_bytes;
	client->held_bytes = 0;
}

static void client_unlist(struct http *http, struct client *client)
{
	if (client->dismissed)
		return;
	client->dismissed = true;
	client_drop_response(http, client);
	http->client_count--;
	DL_DELETE(http->clients, client);
}

/* libmicrohttpd has no call to drop a connection, but it closes one whose socket has been shut down. */
static void client_dismiss(struct http *http, struct client *client)
{
	const struct linger reset = { .l_onoff = 1 };

	setsockopt(client->fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
	shutdown(client->fd, SHUT_RDWR);
	client_unlist(http, client);
}

static struct client *client_of(struct MHD_Connection *connection)
{
	return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

static void on_connection(void *user, struct MHD_Connection *connection, void **context,
			  enum MHD_ConnectionNotificationCode code)
{
	struct http *http = user;
	struct client *client = *context;
	int fd;

	if (code == MHD_CONNECTION_NOTIFY_CLOSED) {
		if (client)
			client_unlist(http, client);
		free(TAKE_PTR(*context));
		return;
	}
	fd = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
	*context = client = calloc(1, sizeof(*client));
	if (!client) {
		shutdown(fd, SHUT_RDWR);
		return;
	}
	client->http = http;
	client->fd = fd;
	/* Or the kernel would hold megabytes, in sonde's cgroup, for a client that stops reading. */
	setsockopt(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){ HTTP_UNSENT_BYTES_MAX }, sizeof(int));
	DL_APPEND(http->clients, client);
	http->client_count++;
	client_advance(http, client, HTTP_REQUEST_SECONDS);
}

static void on_completed(void *user, struct MHD_Connection *connection, void **context _unused_,
			 enum MHD_RequestTerminationCode code _unused_)
{
	struct client *client = client_of(connection);

	if (!client || client->dismissed)
		return;
	client_drop_response(user, client);
	client_advance(user, client, HTTP_KEEP_ALIVE_SECONDS);
}

/* Takes a time that depends only on the length of what the client sent. */
static bool equals_secret(const char *given, const struct buffer *secret)
{
	size_t size = strlen(given), difference = size ^ secret->size;

	for (size_t i = 0; i < size; i++)
		difference |= (unsigned char)(given[i] ^ secret->data[i % secret->size]);
	return difference == 0;
}

static bool is_authorised(const struct http *http, struct MHD_Connection *connection)
{
	_cleanup_buffer_ struct buffer login = { 0 };
	char *name, *password = NULL;

	if (http->secrets->login.size == 0)
		return true;
	name = MHD_basic_auth_get_username_password(connection, &password);
	if (name && password)
		buffer_printf(&login, "%s:%s", name, password);
	MHD_free(name);
	MHD_free(password);
	return equals_secret(buffer_string(&login), &http->secrets->login);
}

/* Those that have gone longest without taking a piece make room. */
static void account_for_response(struct http *http, struct client *owner)
{
	size_t held_bytes =
		owner->piece.capacity + (owner->stream ? owner->stream->held_bytes(owner->stream) : 0);
	struct client *client, *next;

	http->held_bytes += held_bytes - owner->held_bytes;
	owner->held_bytes = held_bytes;
	client_requeue(http, owner);
	for (client = http->clients; client != owner && http->held_bytes > HTTP_HELD_BYTES_MAX;
	     client = next) {
		next = client->next;
		if (client->held_bytes)
			client_dismiss(http, client);
	}
}

static int make_piece(struct client *client)
{
	int more;

	client->piece.size = client->taken = 0;
	more = client->stream->read(client->stream, &client->piece);
	if (more <= 0)
		stream_free(TAKE_PTR(client->stream));
	account_for_response(client->http, client);
	return MIN(more, 0);
}

/* After 0, for a piece that came out empty, libmicrohttpd asks again in its next run. */
static ssize_t on_read(void *user, uint64_t position _unused_, char *to, size_t room)
{
	struct client *client = user;
	size_t size;

	if (client->dismissed)
		return MHD_CONTENT_READER_END_WITH_ERROR;
	if (client->taken == client->piece.size && client->stream && make_piece(client) < 0) {
		client_dismiss(client->http, client);
		return MHD_CONTENT_READER_END_WITH_ERROR;
	}
	size = MIN(room, client->piece.size - client->taken);
	if (size == 0)
		return client->stream ? 0 : MHD_CONTENT_READER_END_OF_STREAM;
	memcpy(to, client->piece.data + client->taken, size);
	client->taken += size;
	return (ssize_t)size;
}

/* A response of one piece goes with its length, and a longer one in chunks. */
static struct MHD_Response *make_reply(struct client *client, struct http_response *response, bool compressed)
{
	struct MHD_Response *reply;

	client->stream = response->stream ?: stream_of_buffer(&response->body);
	if (client->stream && compressed)
		client->stream = stream_gzip(client->stream);
	if (!client->stream || make_piece(client) < 0)
		return NULL;
	if (client->stream)
		return MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, HTTP_HEADER_BYTES_MAX, on_read,
							 client, NULL);
	reply = MHD_create_response_from_buffer(client->piece.size, client->piece.data,
						MHD_RESPMEM_MUST_FREE);
	if (reply)
		client->piece = (struct buffer){ 0 };
	return reply;
}

/* Whether this request came before the last one was answered. One packet could order hundreds of scrapes. */
static bool is_pipelining(struct client *client)
{
	uint64_t before = client->received;
	struct tcp_info info = { 0 };

	getsockopt(client->fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof(info) });
	client->received = info.tcpi_bytes_received;
	return before && before == client->received;
}

static enum MHD_Result respond(struct http *http, struct MHD_Connection *connection,
			       struct http_response *response, bool head)
{
	const char *encodings =
		MHD_lookup_connection_value(connection, MHD_HEADER_KIND, MHD_HTTP_HEADER_ACCEPT_ENCODING);
	bool compressed = response->status == MHD_HTTP_OK && negotiate_gzip(encodings);
	struct client *client = client_of(connection);
	struct MHD_Response *reply = make_reply(client, response, compressed);
	enum MHD_Result result;

	if (!reply)
		return MHD_NO;
	MHD_add_response_header(reply, MHD_HTTP_HEADER_CONTENT_TYPE, response->content_type);
	MHD_add_response_header(reply, MHD_HTTP_HEADER_VARY, "Accept, Accept-Encoding");
	MHD_add_response_header(reply, "X-Content-Type-Options", "nosniff");
	MHD_add_response_header(reply, "Content-Security-Policy",
				"default-src 'none'; style-src 'unsafe-inline'");
	/* In chunks, libmicrohttpd 0.9.75 would send the last one even for HEAD, ahead of the next response.
	 */
	if (head && client->stream)
		MHD_set_response_options(reply, MHD_RF_HTTP_VERSION_1_0_ONLY, MHD_RO_END);
	if (is_pipelining(client))
		MHD_add_response_header(reply, MHD_HTTP_HEADER_CONNECTION, "close");
	if (compressed)
		MHD_add_response_header(reply, MHD_HTTP_HEADER_CONTENT_ENCODING, "gzip");
	if (response->status == MHD_HTTP_UNAUTHORIZED)
		MHD_add_response_header(reply, MHD_HTTP_HEADER_WWW_AUTHENTICATE, "Basic realm=\"sonde\"");
	if (response->status == MHD_HTTP_METHOD_NOT_ALLOWED)
		MHD_add_response_header(reply, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
	client_advance(http, client, HTTP_RESPONSE_SECONDS);
	result = MHD_queue_response(connection, response->status, reply);
	MHD_destroy_response(reply);
	return result;
}

static enum MHD_Result on_request(void *user, struct MHD_Connection *connection, const char *path,
				  const char *method, const char *version _unused_,
				  const char *upload _unused_, size_t *upload_size, void **context)
{
	struct http *http = user;
	const struct client *client = client_of(connection);
	struct http_response response = { MHD_HTTP_METHOD_NOT_ALLOWED, "text/plain; charset=utf-8" };
	struct http_request request = { .path = path, .connection = connection };

	if (!client || client->dismissed || *upload_size)
		return MHD_NO;
	if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 && strcmp(method, MHD_HTTP_METHOD_HEAD) != 0) {
		buffer_puts(&response.body, "Only GET and HEAD are served.\n");
		return respond(http, connection, &response, false);
	}
	/* An answer to the first call, which brings only the headers, would end keep-alive. */
	if (!*context) {
		*context = http;
		return MHD_YES;
	}
	request.accept = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, MHD_HTTP_HEADER_ACCEPT);
	request.authorised = is_authorised(http, connection);
	http->handler(http->user, &request, &response);
	return respond(http, connection, &response, strcmp(method, MHD_HTTP_METHOD_HEAD) == 0);
}

const char *http_argument(const struct http_request *request, const char *name)
{
	return MHD_lookup_connection_value(request->connection, MHD_GET_ARGUMENT_KIND, name);
}

/* Lets libmicrohttpd work, enforces the deadlines, and sets the timer for whichever needs it next. */
static void serve(struct http *http)
{
	uint64_t now = monotonic_ns(), wake = UINT64_MAX;
	MHD_UNSIGNED_LONG_LONG timeout_ms;
	struct client *client, *next;

	DL_FOREACH_SAFE (http->clients, client, next)
		if (client->deadline_ns <= now)
			client_dismiss(http, client);
	/* A run sends each client one small block, too little to pay for a turn of the loop. */
	do
		MHD_run(http->daemon);
	while (http->held_bytes && MHD_get_timeout(http->daemon, &timeout_ms) == MHD_YES && timeout_ms == 0 &&
	       monotonic_ns() - now < TURN_NS);
	if (http->spare_fd < 0)
		http->spare_fd = fcntl(http->listener, F_DUPFD_CLOEXEC, 0);

	DL_FOREACH (http->clients, client)
		wake = MIN(wake, client->deadline_ns);
	if (MHD_get_timeout(http->daemon, &timeout_ms) == MHD_YES)
		wake = MIN(wake, timeout_ms ? now + timeout_ms * NS_PER_MS : 0);
	if (sd_event_source_get_enabled(http->accepting, NULL) == 0)
		wake = MIN(wake, now + RETRY_ACCEPT_NS);
	sd_event_source_set_time(http->timer, wake / NS_PER_US);
	sd_event_source_set_enabled(http->timer, wake == UINT64_MAX ? SD_EVENT_OFF : SD_EVENT_ONESHOT);
}

static int on_ready(sd_event_source *source _unused_, int fd _unused_, uint32_t events _unused_, void *user)
{
	serve(user);
	return 0;
}

static int on_timer(sd_event_source *source _unused_, uint64_t usec _unused_, void *user)
{
	struct http *http = user;

	sd_event_source_set_enabled(http->accepting, SD_EVENT_ON);
	serve(http);
	return 0;
}

/* We accept by ourselves, since at its own limit libmicrohttpd would keep the stalled and refuse the new. */
static int on_accept(sd_event_source *source, int listener, uint32_t events _unused_, void *user)
{
	struct http *http = user;

	for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
		union address peer;
		socklen_t size = sizeof(peer);
		int fd = accept4(listener, &peer.any, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);

		if (fd >= 0) {
			if (http->clients && http->client_count >= HTTP_CONNECTIONS_MAX)
				client_dismiss(http, http->clients);
			MHD_add_connection(http->daemon, fd, &peer.any, size);
			continue;
		}
		/* With no descriptor to be had, accept() fails even if nobody waits. Only the first try is
		 * sure. */
		if (errno == EAGAIN || errno == ECONNABORTED || i > 0)
			break;
		if (http->spare_fd >= 0) {
			closep(&http->spare_fd);
			continue;
		}
		if (http->clients)
			client_dismiss(http, http->clients);
		sd_event_source_set_enabled(source, SD_EVENT_OFF);
		break;
	}
	serve(http);
	return 0;
}

static int start_daemon(struct http *http, struct buffer *error)
{
	bool tls = http->secrets->certificate.size;
	struct MHD_OptionItem tls_options[] = {
		{ tls ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0, http->secrets->certificate.data },
		{ MHD_OPTION_HTTPS_MEM_KEY, 0, http->secrets->key.data },
		{ MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2" },
		{ MHD_OPTION_END },
	};

	/* Its own limit leaves room for dismissed clients that it has yet to notice. */
	http->daemon = MHD_start_daemon(MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET | (tls ? MHD_USE_TLS : 0), 0,
					NULL, NULL, on_request, http, MHD_OPTION_NOTIFY_CONNECTION,
					on_connection, http, MHD_OPTION_NOTIFY_COMPLETED, on_completed, http,
					MHD_OPTION_CONNECTION_LIMIT, 4U * HTTP_CONNECTIONS_MAX,
					MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)HTTP_HEADER_BYTES_MAX,
					MHD_OPTION_ARRAY, tls_options, MHD_OPTION_END);
	if (http->daemon)
		return 0;
	buffer_puts(
		error,
		tls ? "cannot serve TLS: the certificate and the key must be PEM files that belong together, and the key must have no passphrase"
		    : "cannot start the HTTP server");
	return -EINVAL;
}

int http_secrets_try(const struct http_secrets *secrets, struct buffer *error)
{
	struct http http = { .secrets = secrets };
	int r = start_daemon(&http, error);

	if (r == 0)
		MHD_stop_daemon(http.daemon);
	return r;
}

static int join_loop(struct http *http, sd_event *loop, int listener)
{
	int epoll_fd = MHD_get_daemon_info(http->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd, r;

	http->listener = fcntl(listener, F_DUPFD_CLOEXEC, 0);
	if (http->listener < 0)
		return -errno;
	r = sd_event_add_io(loop, &http->accepting, http->listener, EPOLLIN, on_accept, http);
	if (r >= 0)
		r = sd_event_add_io(loop, &http->serving, epoll_fd, EPOLLIN, on_ready, http);
	if (r >= 0)
		r = sd_event_add_time(loop, &http->timer, CLOCK_MONOTONIC, 0, TIMER_ACCURACY_US, on_timer,
				      http);
	return r;
}

int http_new(struct http **result, sd_event *loop, int listener, const struct http_secrets *secrets,
	     http_handler *handler, void *user, struct buffer *error)
{
	struct http *http = calloc(1, sizeof(*http));
	int r;

	if (!http) {
		buffer_puts(error, "out of memory");
		return -ENOMEM;
	}
	*http = (struct http){
		.secrets = secrets, .handler = handler, .user = user, .listener = -1, .spare_fd = -1
	};
	r = start_daemon(http, error);
	if (r == 0) {
		r = join_loop(http, loop, listener);
		if (r < 0)
			buffer_printf(error, "cannot start the HTTP server: %s", strerror(-r));
	}
	if (r < 0) {
		http_free(http);
		return r;
	}
	*result = http;
	return 0;
}

void http_free(struct http *http)
{
	if (!http)
		return;
	sd_event_source_disable_unref(http->accepting);
	sd_event_source_disable_unref(http->serving);
	sd_event_source_disable_unref(http->timer);
	if (http->daemon)
		MHD_stop_daemon(http->daemon);
	closep(&http->listener);
	closep(&http->spare_fd);
	free(http);
}
