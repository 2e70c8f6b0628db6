#include "probes/sets/nginx/request.h"

/* In the order of nginx's bits. The first is any method that it does not know, or none at all. */
static const char *const methods[] = {
	"other",   "GET",      "HEAD",	    "POST", "PUT",    "DELETE", "MKCOL", "COPY",    "MOVE",
	"OPTIONS", "PROPFIND", "PROPPATCH", "LOCK", "UNLOCK", "PATCH",	"TRACE", "CONNECT",
};

static const char *method_in_line(const char word[8])
{
	const char *space = memchr(word, ' ', 8);
	size_t size = space ? (size_t)(space - word) : 8;

	for (size_t i = 1; i < ELEMENTSOF(methods); i++)
		if (strnlen(methods[i], 8) == size && memcmp(methods[i], word, size) == 0)
			return methods[i];
	return methods[0];
}

static const char *method_name(const struct nginx_request *event)
{
	if (event->method == 0)
		return NULL;
	if (event->first_word[0] && memcmp(event->first_word, "GET ", 4) != 0)
		return method_in_line(event->first_word);

	size_t bit = __builtin_ctzll(event->method);
	return methods[bit < ELEMENTSOF(methods) ? bit : 0];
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

bool nginx_decode(const struct nginx_request *event, size_t size, struct nginx_decoded *ret)
{
	if (size < sizeof(*event) ||
	    size - sizeof(*event) < (size_t)event->server_size + event->location_size + event->uri_size)
		return false;

	const char *location = event->text + event->server_size, *uri = location + event->location_size;
	const char *query = event->uri_size ? memchr(uri, '?', event->uri_size) : NULL;

	ret->method = method_name(event);
	decode_status(event->status, ret);
	ret->server = ret->location = NULL;
	if (event->flags & NGINX_HAS_SERVER)
		ret->server = terminated(ret->storage.server, event->text, event->server_size);
	if (event->flags & NGINX_HAS_LOCATION)
		ret->location = terminated(ret->storage.location, location, event->location_size);
	ret->uri = event->uri_size ? uri : NULL;
	ret->uri_size = query ? (size_t)(query - uri) : event->uri_size;
	ret->truncated = event->flags & NGINX_URI_CUT && !query;
	return true;
}

bool nginx_status_pattern_check(const char *pattern, struct buffer *why)
{
	if (strlen(pattern) == 3 && strspn(pattern, "0123456789xX") == 3)
		return true;
	buffer_puts(why, "expected a status such as 404, or a class such as 5xx");
	return false;
}

bool nginx_status_matches(const char *pattern, const char *status)
{
	for (size_t i = 0; status && i < 3; i++)
		if (pattern[i] != status[i] && pattern[i] != 'x' && pattern[i] != 'X')
			return false;
	return status != NULL;
}
