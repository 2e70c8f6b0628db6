/* Asks the running daemon, through its local socket. */
#pragma once

#include "base/buffer.h"

#define CLIENT_REPLY_BYTES_MAX (1 << 30)

/*
 * Sends one request to the socket at `path`, and replaces `reply` with the answer. After a negative errno,
 * `reply` has the cause and what to do about it. -EREMOTEIO: the daemon is there, and refused the request.
 */
int client_ask(const char *path, struct buffer *reply, const char *format, ...) _printf_(3, 4);
