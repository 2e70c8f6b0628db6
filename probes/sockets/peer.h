/* The far end of a socket, as text. */
#pragma once

#include "probes/event.h"

#define SOCKET_PEER_TEXT_SIZE 56

/* "192.0.2.1:3306", "[2001:db8::1]:3306", "unix", or "" if it is not known. Returns `text`. */
const char *socket_peer_format(const struct socket_peer *peer, char text[static SOCKET_PEER_TEXT_SIZE]);
