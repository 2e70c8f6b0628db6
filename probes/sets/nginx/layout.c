/*
 * The request's layout changes with the version and the build options. The fields that we need are in nginx's
 * own tables, or a fixed distance from one that is, or in the code behind a variable.
 */
#include "probes/sets/nginx/layout.h"

#include <stdlib.h>

#include "probes/sets/nginx/tables.h"

enum {
	WORD = 8,
	STRING = 16, /* ngx_str_t */
	LIST = 56,   /* ngx_list_t */
	/* r->upstream is here, unless r->cache is. */
	UPSTREAM_WITH_NO_CACHE = 64,
	CONNECTION_SENT = 72,
	CONNECTION_ADDRESS_TEXT = 120,
};

const char *const nginx_cache_statuses[] = {
	"MISS", "BYPASS", "EXPIRED", "STALE", "UPDATING", "REVALIDATED", "HIT", NULL,
};

/* start_sec, start_msec, method, http_version, request_line, uri, args, exten, unparsed_uri, method_name */
static const char *derive_request_line(struct nginx_tables *t, struct nginx_layout *layout)
{
	uint32_t uri = nginx_variable_offset(t, "uri");

	layout->client_uri = nginx_variable_offset(t, "request_uri");
	if (uri == 0 || layout->client_uri == 0)
		return "its table of variables has no $uri or $request_uri";
	if (uri < 256 || uri + 5 * STRING > NGINX_REQUEST_WORDS * WORD ||
	    layout->client_uri != uri + 3 * STRING || nginx_variable_offset(t, "args") != uri + STRING)
		return "$uri, $args and $request_uri are not laid out as in nginx";

	/* Tengine adds raw_uri before uri and start_usec after start_msec, each with a variable to match. */
	layout->request_line = uri - STRING;
	if (nginx_variable_offset(t, "raw_uri") == layout->request_line)
		layout->request_line -= STRING;
	layout->method = layout->request_line - 2 * WORD;
	layout->start = layout->method - (nginx_has_variable(t, "request_time_usec") ? 3 : 2) * WORD;
	layout->size = layout->client_uri + 2 * STRING;
	return NULL;
}

/* headers_out: ..., status, status_line, server, ..., cache_control */
static const char *derive_status(struct nginx_tables *t, struct nginx_layout *layout)
{
	uint32_t in_request = nginx_variable_offset(t, "sent_http_cache_control");
	uint32_t in_headers = nginx_response_header_offset(t, "Cache-Control"),
		 server = nginx_response_header_offset(t, "Server");

	if (in_request == 0)
		return "its table of variables has no $sent_http_cache_control";
	if (in_headers == 0 || server == 0)
		return "its table of response headers, ngx_http_headers_out, is missing";
	if (server < STRING + WORD || server >= in_headers || in_headers >= in_request ||
	    in_request >= layout->start)
		return "its response headers are not laid out as in nginx";
	layout->status = in_request - in_headers + server - STRING - WORD;
	return NULL;
}

/* A server's name is just before connection_pool_size, unless a fork has put more between them. */
static const char *derive_server_name(struct nginx_tables *t, struct nginx_layout *layout)
{
	enum {
		BEFORE_1_15 = 48,
		SINCE_1_15 = 64
	};
	uint32_t next = nginx_server_directive_offset(t, "connection_pool_size");

	if (next < BEFORE_1_15 + STRING)
		return "its server configuration is not laid out as in nginx";
	layout->server_name = next < SINCE_1_15 + STRING ? BEFORE_1_15 : SINCE_1_15;
	return NULL;
}

/* ---- What sonde can do without ---- */

/* `offset` if the code behind the variable agrees, or 0. */
static uint32_t confirmed(struct nginx_tables *t, const char *variable, uint32_t offset)
{
	return nginx_variable_loads(t, variable, offset) ? offset : 0;
}

/* limit_rate, limit_rate_after, header_size, request_length, err_status */
static void derive_tail(struct nginx_tables *t, struct nginx_layout *layout)
{
	uint32_t limit_rate = nginx_variable_offset(t, "limit_rate");

	if (limit_rate < layout->size || limit_rate + 5 * WORD > NGINX_REQUEST_WORDS * WORD)
		return;
	layout->request_length = confirmed(t, "request_length", limit_rate + 3 * WORD);
	layout->error_status = confirmed(t, "status", limit_rate + 4 * WORD);
	if (layout->request_length || layout->error_status)
		layout->size = limit_rate + 5 * WORD;
}

static void derive_client(struct nginx_tables *t, struct nginx_layout *layout)
{
	/* unparsed_uri, method_name, http_protocol */
	uint32_t protocol = layout->client_uri + 2 * STRING;

	if (nginx_variable_offset(t, "server_protocol") == protocol &&
	    protocol + STRING <= NGINX_REQUEST_WORDS * WORD) {
		layout->protocol = protocol;
		layout->size = MAX(layout->size, protocol + STRING);
	}
	layout->sent = confirmed(t, "bytes_sent", CONNECTION_SENT);
	if (nginx_variable_loads(t, "remote_addr", CONNECTION_ADDRESS_TEXT + WORD))
		layout->client = confirmed(t, "remote_addr", CONNECTION_ADDRESS_TEXT);
}

/* headers_in starts with the list of them all. A header with a variable is in a table too, by its place. */
static void derive_request_headers(struct nginx_tables *t, struct nginx_layout *layout)
{
	uint32_t host = nginx_request_header_offset(t, "Host");
	uint32_t agent = nginx_request_header_offset(t, "User-Agent");
	uint32_t headers = nginx_variable_offset(t, "http_host") - host;

	if (host >= LIST && agent > host && headers < layout->status && headers % WORD == 0 &&
	    nginx_variable_offset(t, "http_user_agent") == headers + agent)
		layout->headers = headers;
}

/* In the upstream: conf, upstream, caches if there is a cache, headers_in.headers, headers_in.trailers */
static void derive_group(struct nginx_tables *t, struct nginx_layout *layout)
{
	struct nginx_getter headers = nginx_variable_getter(t, "upstream_http_");
	struct nginx_getter trailers = nginx_variable_getter(t, "upstream_trailer_");
	uint32_t first_part = nginx_getter_addend(&headers); /* which is a word into its list */

	if (first_part && nginx_getter_addend(&trailers) == first_part + LIST)
		layout->group = first_part - (layout->upstream > UPSTREAM_WITH_NO_CACHE ? 3 : 2) * WORD;
}

static void derive_upstream(struct nginx_tables *t, struct nginx_layout *layout)
{
	struct nginx_getter headers = nginx_variable_getter(t, "upstream_http_");
	struct nginx_getter cache = nginx_variable_getter(t, "upstream_cache_status");

	if (nginx_getter_loads(&headers, UPSTREAM_WITH_NO_CACHE + WORD))
		layout->upstream = UPSTREAM_WITH_NO_CACHE + WORD;
	else if (nginx_getter_loads(&headers, UPSTREAM_WITH_NO_CACHE))
		layout->upstream = UPSTREAM_WITH_NO_CACHE;
	else
		return;

	/* A try has had its present members since it got bytes_sent, in 1.15.8. The probe checks its size. */
	if (nginx_has_variable(t, "upstream_bytes_sent"))
		layout->tries = confirmed(t, "upstream_response_time", layout->upstream + WORD);
	if (layout->tries)
		derive_group(t, layout);
	if (nginx_getter_loads(&cache, layout->upstream) &&
	    nginx_has_strings(t, "ngx_http_cache_status", nginx_cache_statuses))
		layout->cache_status = nginx_getter_bits_4_to_6(&cache);
}

void nginx_layout_put_missing(const struct nginx_layout *layout, struct buffer *out)
{
	const struct {
		bool derived;
		const char *name;
	} fields[] = {
		{ layout->tries, "tries" },
		{ layout->group, "upstream" },
		{ layout->cache_status || layout->upstream == UPSTREAM_WITH_NO_CACHE, "cache" },
		{ layout->sent, "bytes_sent" },
		{ layout->request_length, "bytes_received" },
		{ layout->client, "client" },
		{ layout->protocol, "protocol" },
		{ layout->headers, "trace_id" },
	};
	size_t start = out->size;

	for (size_t i = 0; i < ELEMENTSOF(fields); i++)
		if (!fields[i].derived)
			buffer_printf(out, "%s%s",
				      out->size == start ? "; left out, since their place cannot be derived: "
							 : ", ",
				      fields[i].name);
}

const char *nginx_layout_derive(struct elf_file *file, struct nginx_layout *ret)
{
	struct nginx_tables t = { .file = file };
	struct nginx_layout layout = { 0 };
	struct elf_symbol clock;
	const char *problem;

	*ret = layout;
	if (elf_file_symbol(file, "ngx_cached_time", &clock) < 0)
		return "the symbol ngx_cached_time is missing";
	if (elf_file_data(file, &t.data) < 0)
		return "its data segment is malformed or too large";
	layout.clock = clock.address;

	problem = derive_request_line(&t, &layout);
	if (!problem)
		problem = derive_status(&t, &layout);
	if (!problem)
		problem = derive_server_name(&t, &layout);
	if (!problem) {
		derive_tail(&t, &layout);
		derive_client(&t, &layout);
		derive_request_headers(&t, &layout);
		derive_upstream(&t, &layout);
		*ret = layout;
	}
	free(t.data.words);
	return problem;
}

bool nginx_layout_is_nginx(struct elf_file *file)
{
	struct nginx_tables t = { .file = file };

	if (elf_file_data(file, &t.data) < 0)
		return false;

	bool found = nginx_has_variable(&t, "nginx_version");
	free(t.data.words);
	return found;
}
