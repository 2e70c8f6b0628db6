/*
 * The daemon's Unix socket. A client connects, sends one line, and reads "ok SIZE\n" or "error SIZE\n" and
 * then that many bytes. Nothing here waits for a client.
 */
#pragma once

#include <sys/un.h>
#include <systemd/sd-event.h>

#include "base/buffer.h"

#define LOCAL_REQUEST_BYTES_MAX 1024
#define LOCAL_SECONDS_MAX 10 /* from connecting to the end of the reply */
/* Past either of these, the client that has been there longest is closed. */
#define LOCAL_CLIENTS_MAX 16
#define LOCAL_HELD_BYTES_MAX (32 << 20)

/* `request` is the line without its end. After a negative errno, `reply` is the cause, for the user. */
typedef int local_handler(void *user, char *request, struct buffer *reply);

struct local_socket;

/* Fails with -ENAMETOOLONG. */
int local_address(const char *path, struct sockaddr_un *address);

/* Replaces a socket that nobody listens on. -EADDRINUSE: somebody does. -EEXIST: the path is no socket. */
int local_socket_new(struct local_socket **result, sd_event *loop, const char *path, local_handler *handler,
		     void *user);
void local_socket_free(struct local_socket *local);

/* Whether clients that connect to `path` reach it. */
bool local_socket_is_at(const struct local_socket *local, const char *path);
