#include "probes/sockets/peer.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

const char *socket_peer_format(const struct socket_peer *peer, char text[static SOCKET_PEER_TEXT_SIZE])
{
	char host[INET6_ADDRSTRLEN];
	struct in6_addr v6;

	memcpy(&v6, peer->address, sizeof(v6));
	if (peer->family == AF_INET6 && !IN6_IS_ADDR_V4MAPPED(&v6)) {
		inet_ntop(AF_INET6, &v6, host, sizeof(host));
		snprintf(text, SOCKET_PEER_TEXT_SIZE, "[%s]:%u", host, peer->port);
	} else if (peer->family == AF_INET || peer->family == AF_INET6) {
		inet_ntop(AF_INET, &v6.s6_addr32[peer->family == AF_INET ? 0 : 3], host, sizeof(host));
		snprintf(text, SOCKET_PEER_TEXT_SIZE, "%s:%u", host, peer->port);
	} else {
		snprintf(text, SOCKET_PEER_TEXT_SIZE, "%s", peer->family == AF_UNIX ? "unix" : "");
	}
	return text;
}
