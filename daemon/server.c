#include "daemon/server.h"

#include <errno.h>
#include <fcntl.h>

#include "base/address.h"
#include "base/cleanup.h"
#include "daemon/events_page.h"
#include "daemon/keeper_metrics.h"
#include "daemon/requests.h"
#include "daemon/status_page.h"
#include "exporters/encode.h"

struct endpoint {
	char *listen; /* the setting */
	union address address;
	int listener;
	struct http_secrets secrets;
	struct http *http;
};

static void endpoint_free(struct endpoint *endpoint)
{
	http_free(endpoint->http);
	http_secrets_free(&endpoint->secrets);
	closep(&endpoint->listener);
	free(endpoint->listen);
	free(endpoint);
}

DEFINE_CLEANUP(struct endpoint *, endpoint_free)

static void serve_metrics(struct server *server, const char *accept, struct http_response *response)
{
	enum exposition exposition = negotiate_exposition(accept);

	probes_collect(server->probes);
	process_metrics_update(&server->process);
	keeper_export(server->keeper);
	if (exposition == EXPOSITION_PROTOBUF)
		response->stream = encode_protobuf(server->metrics);
	else if (exposition == EXPOSITION_OPENMETRICS)
		response->stream = encode_openmetrics(server->metrics, server->created_lines);
	else
		response->stream = encode_text(server->metrics);
	response->body.failed = !response->stream;
	response->status = 200;
	response->content_type = exposition_content_type(exposition);
}

static void answer(struct http_response *response, unsigned status, const char *text)
{
	response->status = status;
	response->content_type = "text/plain; charset=utf-8";
	buffer_puts(&response->body, text);
}

static void on_request(void *user, const struct http_request *request, struct http_response *response)
{
	struct server *server = user;

	/* The two checks tell nothing of the machine, and those who ask them seldom have a login. */
	if (strcmp(request->path, "/-/healthy") == 0) {
		answer(response, 200, "sonde is healthy.\n");
	} else if (strcmp(request->path, "/-/ready") == 0) {
		if (!server->ready)
			answer(response, 503, "sonde is starting.\n");
		else if (probes_are_restarting(server->probes))
			answer(response, 503, "sonde is restarting a probe set.\n");
		else
			answer(response, 200, "sonde is ready.\n");
	} else if (!request->authorised) {
		answer(response, 401, "A user name and password are needed.\n");
	} else if (strcmp(request->path, "/metrics") == 0) {
		serve_metrics(server, request->accept, response);
	} else if (strcmp(request->path, "/events") == 0 && !server->serves_events) {
		answer(response, 404,
		       "Kept records are not served here. Use `sonde events`, or set http = yes in [events].\n");
	} else if (strcmp(request->path, "/events") == 0) {
		probes_collect(server->probes);
		events_page_serve(server->keeper, request, response);
	} else if (strcmp(request->path, "/") == 0) {
		probes_collect(server->probes);
		status_page_write(server->probes, server->keeper, server->serves_events, &response->body);
		response->status = 200;
		response->content_type = "text/html; charset=utf-8";
	} else {
		answer(response, 404, "Not found. There are /, /metrics, /-/healthy and /-/ready.\n");
	}
}

static void announce(const struct endpoint *endpoint)
{
	_cleanup_buffer_ struct buffer address = { 0 };
	bool tls = endpoint->secrets.certificate.size, login = endpoint->secrets.login.size;

	address_format(&endpoint->address, &address);
	log_info("serving %s://%s/metrics", tls ? "https" : "http", buffer_string(&address));
	if (address_is_loopback(&endpoint->address) || (tls && login))
		return;
	log_warning("listening on %s, beyond loopback, without %s: %s; set %s in [daemon]",
		    buffer_string(&address),
		    tls	    ? "authentication"
		    : login ? "TLS"
			    : "TLS or authentication",
		    login ? "the password travels in the clear"
			  : "whoever can reach the port can read process names and statements",
		    tls	    ? "basic_auth_file"
		    : login ? "tls_certificate_file and tls_key_file"
			    : "tls_certificate_file, tls_key_file and basic_auth_file");
}

static int open_listener(struct endpoint *endpoint, const struct endpoint *old, struct buffer *error)
{
	if (old && strcmp(old->listen, endpoint->listen) == 0) {
		endpoint->address = old->address;
		endpoint->listener = fcntl(old->listener, F_DUPFD_CLOEXEC, 0);
		if (endpoint->listener < 0)
			endpoint->listener = -errno;
	} else if (address_parse(endpoint->listen, &endpoint->address, error)) {
		endpoint->listener = address_listen(&endpoint->address);
		/* We may be in our own way, on the same port of another address. A failure resumes the old
		 * one. */
		if (endpoint->listener == -EADDRINUSE && old && shutdown(old->listener, SHUT_RD) == 0)
			endpoint->listener = address_listen(&endpoint->address);
	}
	if (endpoint->listener >= 0)
		return 0;
	buffer_printf(error, "cannot listen on %s: %s; change listen in [daemon]%s", endpoint->listen,
		      strerror(-endpoint->listener),
		      endpoint->listener == -EADDRINUSE ? ", or stop the program that has the port" : "");
	return endpoint->listener;
}

int server_configure(struct server *server, const struct settings *settings, struct buffer *error)
{
	_cleanup_(endpoint_freep) struct endpoint *endpoint = calloc(1, sizeof(*endpoint));
	struct endpoint *old = server->endpoint;
	int r;

	if (endpoint)
		*endpoint = (struct endpoint){ .listen = strdup(settings->listen), .listener = -1 };
	if (!endpoint || !endpoint->listen) {
		buffer_puts(error, "out of memory");
		return -ENOMEM;
	}
	r = http_secrets_read(&endpoint->secrets, settings->tls_certificate_file, settings->tls_key_file,
			      settings->basic_auth_file, error);
	if (r < 0 || (old && strcmp(old->listen, endpoint->listen) == 0 &&
		      http_secrets_equal(&old->secrets, &endpoint->secrets)))
		return r;
	r = open_listener(endpoint, old, error);
	if (r == 0)
		r = http_new(&endpoint->http, server->loop, endpoint->listener, &endpoint->secrets,
			     on_request, server, error);
	if (r < 0) {
		endpoint_free(TAKE_PTR(endpoint));
		if (old)
			listen(old->listener, SOMAXCONN);
		return r;
	}
	announce(endpoint);
	if (old)
		endpoint_free(old);
	server->endpoint = TAKE_PTR(endpoint);
	return 0;
}

void server_configure_socket(struct server *server, const char *path)
{
	int r;

	if (local_socket_is_at(server->local, path))
		return;
	local_socket_free(TAKE_PTR(server->local));
	r = *path ? local_socket_new(&server->local, server->loop, path, requests_answer, server) : 0;
	if (r < 0)
		log_warning(
			"cannot listen on %s: %s; `sonde events` and `sonde top` will not reach this daemon until socket in [daemon] is changed",
			path,
			r == -EADDRINUSE ? "another program does"
			: r == -EEXIST	 ? "it is there, and is no socket"
					 : strerror(-r));
}

void server_configure_events(struct server *server, const struct settings *settings)
{
	server->serves_events = settings->events_http;
	if (settings->events_http && !*settings->basic_auth_file)
		log_warning(
			"http = yes in [events], with no login: whoever can reach the port can read paths, URIs and client addresses; set basic_auth_file in [daemon]");
}

void server_stop(struct server *server)
{
	local_socket_free(TAKE_PTR(server->local));
	if (server->endpoint)
		endpoint_free(TAKE_PTR(server->endpoint));
}
