/* What the daemon answers on its local socket. To add a request, add a row to the table in requests.c. */
#pragma once

#include "daemon/server.h"

/*
 * `arguments` is what followed the request's name and a space, or "". Every event that has finished has been
 * taken in. After a negative errno, `reply` must hold only the cause, for the user.
 */
typedef int request_answer(struct server *server, char *arguments, struct buffer *reply);

/* A local_handler, whose `user` is the server. */
int requests_answer(void *user, char *request, struct buffer *reply);
