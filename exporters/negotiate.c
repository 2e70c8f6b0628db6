#include <ctype.h>

#include "exporters/encode.h"

#define BLANKS " \t"

/* A piece of a header. */
struct span {
	const char *start, *end;
};

/* Cuts off and returns what comes before the next `separator` outside quotes, without its blanks. */
static struct span take(struct span *rest, char separator)
{
	struct span piece = { rest->start, rest->start };
	bool quoted = false;

	for (; piece.end < rest->end && (quoted || *piece.end != separator); piece.end++)
		quoted ^= *piece.end == '"';
	rest->start = piece.end + (piece.end < rest->end);
	while (piece.start < piece.end && strchr(BLANKS, *piece.start))
		piece.start++;
	while (piece.start < piece.end && strchr(BLANKS, piece.end[-1]))
		piece.end--;
	return piece;
}

static bool is(struct span span, const char *text)
{
	return (size_t)(span.end - span.start) == strlen(text) &&
	       strncasecmp(span.start, text, strlen(text)) == 0;
}

/* The value of a parameter without its quotes; empty if it is not there. */
static struct span parameter(struct span parameters, const char *name)
{
	while (parameters.start < parameters.end) {
		struct span pair = take(&parameters, ';'), value;

		if (!is(take(&pair, '='), name))
			continue;
		value = take(&pair, ';');
		if (value.end - value.start >= 2 && *value.start == '"')
			return (struct span){ value.start + 1, value.end - 1 };
		return value;
	}
	return (struct span){ parameters.end, parameters.end };
}

/* The q parameter in thousandths. */
static int quality(struct span parameters)
{
	struct span q = parameter(parameters, "q");
	int value = 0, scale = 100;

	if (q.start == q.end || (*q.start != '0' && *q.start != '.'))
		return 1000;
	q.start += *q.start == '0';
	if (q.start < q.end && *q.start == '.')
		for (q.start++; q.start < q.end && isdigit((unsigned char)*q.start); scale /= 10)
			value += (*q.start++ - '0') * scale;
	return value;
}

/* The format that one entry of Accept asks for, or -1 if we do not have it. */
static int format_of(struct span type, struct span parameters)
{
	struct span version = parameter(parameters, "version");

	if (is(type, "application/openmetrics-text"))
		return is(version, "") || is(version, "1.0.0") || is(version, "0.0.1")
			       ? EXPOSITION_OPENMETRICS
			       : -1;
	if (is(type, "application/vnd.google.protobuf"))
		return is(parameter(parameters, "proto"), "io.prometheus.client.MetricFamily") &&
				       is(parameter(parameters, "encoding"), "delimited")
			       ? EXPOSITION_PROTOBUF
			       : -1;
	return is(type, "text/plain") || is(type, "text/*") || is(type, "*/*") ? EXPOSITION_TEXT : -1;
}

static struct span whole(const char *header)
{
	const char *text = header ? header : "";

	return (struct span){ text, text + strlen(text) };
}

enum exposition negotiate_exposition(const char *accept)
{
	enum exposition best = EXPOSITION_TEXT;
	int best_quality = 0;

	for (struct span rest = whole(accept); rest.start < rest.end;) {
		struct span entry = take(&rest, ','), type = take(&entry, ';');
		int format = format_of(type, entry);
		/* At equal quality, a type that is named beats a wildcard. */
		int rank = 2 * quality(entry) - (memchr(type.start, '*', type.end - type.start) != NULL);

		if (format >= 0 && rank > best_quality) {
			best = format;
			best_quality = rank;
		}
	}
	return best;
}

bool negotiate_gzip(const char *accept_encoding)
{
	for (struct span rest = whole(accept_encoding); rest.start < rest.end;) {
		struct span entry = take(&rest, ',');

		if (is(take(&entry, ';'), "gzip"))
			return quality(entry) > 0;
	}
	return false;
}

const char *exposition_content_type(enum exposition exposition)
{
	static const char *const types[] = {
		[EXPOSITION_TEXT] = "text/plain; version=0.0.4; charset=utf-8",
		[EXPOSITION_OPENMETRICS] = "application/openmetrics-text; version=1.0.0; charset=utf-8",
		[EXPOSITION_PROTOBUF] =
			"application/vnd.google.protobuf; proto=io.prometheus.client.MetricFamily; encoding=delimited",
	};

	return types[exposition];
}
