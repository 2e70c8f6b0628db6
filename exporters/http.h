/*
 * An HTTP server on the event loop, through libmicrohttpd. No client can hold it up: nothing blocks, a
 * request has a deadline, and at any limit the client that has waited longest makes room. A long response is
 * made as its client takes it, one piece in a turn of the loop.
 */
#pragma once

#include <systemd/sd-event.h>

#include "exporters/stream.h"

#define HTTP_CONNECTIONS_MAX 128
#define HTTP_HEADER_BYTES_MAX 16384
#define HTTP_REQUEST_SECONDS 10	 /* to send a request */
#define HTTP_RESPONSE_SECONDS 60 /* to take the response */
#define HTTP_KEEP_ALIVE_SECONDS 120
#define HTTP_HELD_BYTES_MAX (16 << 20)	  /* for all responses under way */
#define HTTP_UNSENT_BYTES_MAX (128 << 10) /* in the kernel, for each connection */

/* The contents of the files; each is empty when not in use. */
struct http_secrets {
	struct buffer certificate, key;
	struct buffer login; /* user:password */
};

/* Paths may be "". Fails with the cause in `error`. */
int http_secrets_read(struct http_secrets *secrets, const char *certificate_file, const char *key_file,
		      const char *login_file, struct buffer *error);
void http_secrets_free(struct http_secrets *secrets);
bool http_secrets_equal(const struct http_secrets *a, const struct http_secrets *b);
/* Whether http_new() would accept the certificate and the key. */
int http_secrets_try(const struct http_secrets *secrets, struct buffer *error);

struct http_request {
	const char *path;
	const char *accept; /* NULL if not given */
	bool authorised;
	struct MHD_Connection *connection;
};

/* A decoded value from the query string, or NULL. */
const char *http_argument(const struct http_request *request, const char *name);

struct http_response {
	unsigned status;
	const char *content_type;
	struct buffer body;
	struct stream *stream; /* in place of `body`; the server frees it */
};

/* Answers a GET or HEAD. A 401 gets its challenge added, and a 200 is compressed if the client wishes. */
typedef void http_handler(void *user, const struct http_request *request, struct http_response *response);

struct http;

/* Serves on a duplicate of `listener`. `secrets` must outlive the server. */
int http_new(struct http **result, sd_event *loop, int listener, const struct http_secrets *secrets,
	     http_handler *handler, void *user, struct buffer *error);
void http_free(struct http *http);
