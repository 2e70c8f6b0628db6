/* The formats in which Prometheus scrapes the metric store, and how a client chooses one. */
#pragma once

#include "exporters/metrics.h"
#include "exporters/stream.h"

enum exposition {
	EXPOSITION_TEXT,
	EXPOSITION_OPENMETRICS,
	EXPOSITION_PROTOBUF
};

/* The best format that an Accept header allows; the text format if it names none. It may be NULL. */
enum exposition negotiate_exposition(const char *accept);
bool negotiate_gzip(const char *accept_encoding);
const char *exposition_content_type(enum exposition exposition);

/*
 * A scrape, or NULL for want of memory. The store may change between its pieces, as exporters/cursor.h
 * describes, and each series is read at one moment. Free it before the store.
 */
struct stream *encode_text(struct metrics *metrics);
struct stream *encode_openmetrics(struct metrics *metrics, bool created_lines);
struct stream *encode_protobuf(struct metrics *metrics);
