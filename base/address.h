/* An address to listen on. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>

#include "base/buffer.h"

union address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

/* "127.0.0.1:19435", "[::1]:19435", "localhost:19435", or ":19435" for every address. No name is looked up.
 */
bool address_parse(const char *text, union address *address, struct buffer *why);
void address_format(const union address *address, struct buffer *out);
bool address_is_loopback(const union address *address);

/* A listening, non-blocking socket, or a negative errno. A port of 0 is replaced by the one chosen. */
int address_listen(union address *address);

/* Whether this machine could listen on some port of the address: 0, or a negative errno. */
int address_try(const union address *address);
