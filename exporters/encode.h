/* The formats in which Prometheus scrapes the metric store, and how a client chooses one. */
#pragma once

#include "exporters/metrics.h"

enum exposition {
	EXPOSITION_TEXT,
	EXPOSITION_OPENMETRICS,
	EXPOSITION_PROTOBUF
};

/* The best format that an Accept header allows; the text format if it names none. It may be NULL. */
enum exposition negotiate_exposition(const char *accept);
bool negotiate_gzip(const char *accept_encoding);
const char *exposition_content_type(enum exposition exposition);

void encode_text(const struct metrics *metrics, bool openmetrics, struct buffer *out);
void encode_protobuf(const struct metrics *metrics, struct buffer *out);
int encode_gzip(const struct buffer *in, struct buffer *out);
