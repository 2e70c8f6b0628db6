#include "probes/sets/nginx/request.h"

#include "base/clock.h"
#include "probes/sets/nginx/layout.h"

/* In the order of nginx's bits. The first is any method that it does not know, or none at all. */
static const char *const methods[] = {
	"other",   "GET",      "HEAD",	    "POST", "PUT",    "DELETE", "MKCOL", "COPY",    "MOVE",
	"OPTIONS", "PROPFIND", "PROPPATCH", "LOCK", "UNLOCK", "PATCH",	"TRACE", "CONNECT",
};

static unsigned method_in_line(const char word[8])
{
	const char *space = memchr(word, ' ', 8);
	size_t size = space ? (size_t)(space - word) : 8;

	for (size_t i = 1; i < ELEMENTSOF(methods); i++)
		if (strnlen(methods[i], 8) == size && memcmp(methods[i], word, size) == 0)
			return i;
	return 0;
}

/* Its place among `methods`, or the one after them if it is unknown. */
static unsigned method_number(const struct nginx_request *event)
{
	if (event->method == 0)
		return ELEMENTSOF(methods);
	if (event->first_word[0] && memcmp(event->first_word, "GET ", 4) != 0)
		return method_in_line(event->first_word);

	unsigned bit = __builtin_ctzll(event->method);
	return bit < ELEMENTSOF(methods) ? bit : 0;
}

static const char *terminated(char *storage, const char *text, size_t size)
{
	memcpy(storage, text, size);
	storage[size] = '\0';
	return storage;
}

/* Three digits, as in the access log, which has 000 for a request that got no status. */
static void decode_status(unsigned status, struct nginx_decoded *ret)
{
	const char digits[] = { '0' + status / 100, '0' + status / 10 % 10, '0' + status % 10 };
	const char class[] = { digits[0], 'x', 'x' };
	bool known = status <= NGINX_STATUS_MAX;

	ret->status = known ? terminated(ret->storage.status, digits, 3) : NULL;
	ret->status_class = known ? terminated(ret->storage.status_class, class, 3) : NULL;
}

/* Steps over the next piece of the event's text. NULL if it is empty. */
static const char *take(const char **text, size_t size, char *storage)
{
	*text += size;
	return size ? terminated(storage, *text - size, size) : NULL;
}

/* The same for a name, which can be known to be empty. */
static const char *take_name(const char **text, size_t size, char *storage, bool known)
{
	*text += size;
	return known ? terminated(storage, *text - size, size) : NULL;
}

static void decode_uri(const struct nginx_request *event, const char *uri, struct nginx_decoded *ret)
{
	const char *mark = event->uri_size ? memchr(uri, '?', event->uri_size) : NULL;

	ret->uri = event->uri_size ? uri : NULL;
	ret->uri_size = mark ? (size_t)(mark - uri) : event->uri_size;
	ret->query = mark ? mark + 1 : NULL;
	ret->query_size = mark ? event->uri_size - ret->uri_size - 1 : 0;
	ret->query_cut = event->flags & NGINX_URI_CUT;
	ret->path_cut = ret->query_cut && !mark;
}

/* As the log has it, which shows a clock that went back as 0. */
static uint64_t phase_ns(int64_t ms)
{
	return ms == -1 ? NGINX_NOT_REACHED : (uint64_t)MAX(ms, 0) * NS_PER_MS;
}

/*
 * nginx keeps the name of the last upstream only. But a peer belongs to one upstream, so tries from before a
 * redirect went to the last one too if they share a peer with it.
 */
static bool went_to_last_upstream(const struct nginx_try *tries, size_t count, unsigned redirects)
{
	for (size_t i = 0; i < count && redirects > 0; i++)
		for (size_t last = 0;
		     tries[i].redirects == redirects && last < i && tries[last].redirects == 0; last++)
			if (tries[i].peer && tries[i].peer == tries[last].peer)
				return true;
	return redirects == 0;
}

static bool decode_tries(const struct nginx_request *event, const char *text, const char *upstream,
			 struct nginx_decoded *ret)
{
	const char *end = text + event->tries_size;
	struct nginx_try tries[NGINX_TRIES_MAX]; /* from the last */
	char *storage = ret->storage.peers;
	size_t count = event->tries;

	if (count > NGINX_TRIES_MAX || event->tries_size > NGINX_TRIES_BYTES_MAX)
		return false;
	for (size_t i = 0; i < count; i++) {
		struct nginx_try *try = &tries[i];

		if ((size_t)(end - text) < sizeof(*try))
			return false;
		memcpy(try, text, sizeof(*try));
		text += sizeof(*try);
		if (end - text < try->peer_size)
			return false;
		ret->tries[count - 1 - i] = (struct nginx_decoded_try){
			.peer = take(&text, try->peer_size, storage),
			.status = try->status,
			.ns = { phase_ns(try->connect_ms), phase_ns(try->header_ms),
				phase_ns(try->response_ms) },
		};
		storage += try->peer_size + 1;
	}
	for (size_t i = 0; i < count; i++)
		if (went_to_last_upstream(tries, count, tries[i].redirects))
			ret->tries[count - 1 - i].upstream = upstream;
	ret->try_count = count;
	ret->upstream = count ? ret->tries[count - 1].upstream : NULL;
	return true;
}

static const char *decode_upstream(const struct nginx_request *event, const char **text, char *storage)
{
	const char *name = take(text, event->upstream_size, storage);
	char digits[UINT_TEXT_SIZE];

	if (name && event->upstream_port)
		stpcpy(stpcpy(storage + event->upstream_size, ":"), uint_text(digits, event->upstream_port));
	return name;
}

static bool is_hex(const char *text, size_t size, bool may_be_zero)
{
	bool zero = true;

	for (size_t i = 0; i < size; i++) {
		if (!(text[i] >= '0' && text[i] <= '9') && !(text[i] >= 'a' && text[i] <= 'f'))
			return false;
		zero &= text[i] == '0';
	}
	return may_be_zero || !zero;
}

/* W3C Trace Context: VERSION-TRACE-PARENT-FLAGS. A version after 00 may add more, after another dash. */
static const char *decode_trace_id(const char *text, size_t size, char *storage)
{
	enum {
		TRACE = 3,
		PARENT = 36,
		FLAGS = 53,
		END = 55
	};

	if (size < END || !is_hex(text, 2, true) || memcmp(text, "ff", 2) == 0 ||
	    (size > END && (text[END] != '-' || memcmp(text, "00", 2) == 0)))
		return NULL;
	if (text[TRACE - 1] != '-' || text[PARENT - 1] != '-' || text[FLAGS - 1] != '-' ||
	    !is_hex(text + TRACE, NGINX_TRACE_ID_SIZE, false) || !is_hex(text + PARENT, 16, false) ||
	    !is_hex(text + FLAGS, 2, true))
		return NULL;
	return terminated(storage, text + TRACE, NGINX_TRACE_ID_SIZE);
}

static size_t text_size(const struct nginx_request *event)
{
	return (size_t)event->server_size + event->location_size + event->uri_size + event->upstream_size +
	       event->tries_size + event->client_size + event->protocol_size + event->traceparent_size;
}

bool nginx_decode(const struct nginx_request *event, size_t size, struct nginx_decoded *ret)
{
	const char *text = event->text, *upstream;

	if (size < sizeof(*event) || size - sizeof(*event) < text_size(event) || event->cache_status > 7)
		return false;
	ret->method_number = method_number(event);
	ret->method = ret->method_number < ELEMENTSOF(methods) ? methods[ret->method_number] : NULL;
	decode_status(event->status, ret);
	ret->cache = event->cache_status ? nginx_cache_statuses[event->cache_status - 1] : NULL;

	ret->server =
		take_name(&text, event->server_size, ret->storage.server, event->flags & NGINX_HAS_SERVER);
	ret->location = take_name(&text, event->location_size, ret->storage.location,
				  event->flags & NGINX_HAS_LOCATION);
	decode_uri(event, text, ret);
	text += event->uri_size;
	upstream = decode_upstream(event, &text, ret->storage.upstream);
	if (!decode_tries(event, text, upstream, ret))
		return false;
	text += event->tries_size;
	ret->client = take(&text, event->client_size, ret->storage.client);
	ret->protocol = take(&text, event->protocol_size, ret->storage.protocol);
	ret->trace_id = decode_trace_id(text, event->traceparent_size, ret->storage.trace_id);
	ret->truncated = ret->path_cut || event->tries_left_out || event->flags & NGINX_HEADERS_CUT;
	return true;
}

bool nginx_status_pattern_check(const char *pattern, struct buffer *why)
{
	if (strlen(pattern) == 3 && strspn(pattern, "0123456789xX") == 3)
		return true;
	buffer_puts(why, "expected a status such as 404, or a class such as 5xx");
	return false;
}

bool nginx_status_matches(const char *pattern, unsigned status)
{
	for (int i = 2; i >= 0; i--, status /= 10)
		if (pattern[i] != (char)('0' + status % 10) && pattern[i] != 'x' && pattern[i] != 'X')
			return false;
	return status == 0;
}
