/* What the daemon serves over HTTP, and on which sockets. */
#pragma once

#include "daemon/keeper.h"
#include "daemon/settings.h"
#include "exporters/http.h"
#include "exporters/local_socket.h"
#include "exporters/process_metrics.h"

/* Starts zeroed, but for the first three. */
struct server {
	sd_event *loop;
	struct metrics *metrics;
	struct keeper *keeper;
	struct probes *probes; /* by the time the loop runs */
	bool ready;
	bool created_lines;
	bool serves_events;

	struct process_metrics process;
	struct endpoint *endpoint;
	struct local_socket *local;
};

/* Starts serving, or changes how. If it fails, the old way goes on. */
int server_configure(struct server *server, const struct settings *settings, struct buffer *error);
/* The same for the local socket. If that fails, it warns and does without. */
void server_configure_socket(struct server *server, const char *path);
/* Whether kept records are served. Warns if they need no login. */
void server_configure_events(struct server *server, const struct settings *settings);
void server_stop(struct server *server);
