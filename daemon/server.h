/* What the daemon serves over HTTP, and on which socket. */
#pragma once

#include "daemon/settings.h"
#include "exporters/http.h"
#include "exporters/process_metrics.h"

/* Starts zeroed, but for the first two. */
struct server {
	sd_event *loop;
	struct metrics *metrics;
	struct probes *probes; /* by the time the loop runs */
	bool ready;
	bool created_lines;

	struct process_metrics process;
	struct endpoint *endpoint;
};

/* Starts serving, or changes how. If it fails, the old way goes on. */
int server_configure(struct server *server, const struct settings *settings, struct buffer *error);
void server_stop(struct server *server);
