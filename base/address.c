#include "base/address.h"

#include <arpa/inet.h>
#include <errno.h>

#include "base/cleanup.h"

static bool parse_host(const char *host, uint16_t port, union address *address)
{
	size_t size = strlen(host);
	char inner[INET6_ADDRSTRLEN];

	if (size == 0 || strcmp(host, "*") == 0) {
		address->v6 = (struct sockaddr_in6){ .sin6_family = AF_INET6, .sin6_port = htons(port) };
		return true;
	}
	if (host[0] == '[' && host[size - 1] == ']' && size - 2 < sizeof(inner)) {
		snprintf(inner, sizeof(inner), "%.*s", (int)size - 2, host + 1);
		address->v6 = (struct sockaddr_in6){ .sin6_family = AF_INET6, .sin6_port = htons(port) };
		return inet_pton(AF_INET6, inner, &address->v6.sin6_addr) == 1;
	}
	address->v4 = (struct sockaddr_in){ .sin_family = AF_INET, .sin_port = htons(port) };
	return inet_pton(AF_INET, strcasecmp(host, "localhost") == 0 ? "127.0.0.1" : host,
			 &address->v4.sin_addr) == 1;
}

bool address_parse(const char *text, union address *address, struct buffer *why)
{
	const char *colon = strrchr(text, ':');
	_cleanup_free_ char *host = colon ? strndup(text, colon - text) : NULL;
	size_t digits = colon ? strspn(colon + 1, "0123456789") : 0;
	unsigned long port = digits ? strtoul(colon + 1, NULL, 10) : 0;

	if (host && digits && !colon[1 + digits] && port > UINT16_MAX) {
		buffer_puts(why, "the port must be at most 65535");
		return false;
	}
	if (host && digits && !colon[1 + digits] && parse_host(host, port, address))
		return true;
	buffer_puts(why, "expected an IP address and a port, such as 127.0.0.1:19435, [::1]:19435 or :19435");
	return false;
}

void address_format(const union address *address, struct buffer *out)
{
	char host[INET6_ADDRSTRLEN];

	if (address->any.sa_family == AF_INET)
		buffer_printf(out, "%s:%u", inet_ntop(AF_INET, &address->v4.sin_addr, host, sizeof(host)),
			      ntohs(address->v4.sin_port));
	else
		buffer_printf(out, "[%s]:%u", inet_ntop(AF_INET6, &address->v6.sin6_addr, host, sizeof(host)),
			      ntohs(address->v6.sin6_port));
}

bool address_is_loopback(const union address *address)
{
	if (address->any.sa_family == AF_INET)
		return ntohl(address->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
	return IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
}

static int bound_socket(union address *address)
{
	_cleanup_close_ int fd =
		socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	bool v6 = address->any.sa_family == AF_INET6;
	socklen_t size = v6 ? sizeof(address->v6) : sizeof(address->v4);
	const int yes = 1, no = 0;

	if (fd < 0 && errno == EAFNOSUPPORT && v6 && IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr)) {
		address->v4 =
			(struct sockaddr_in){ .sin_family = AF_INET, .sin_port = address->v6.sin6_port };
		return bound_socket(address);
	}
	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes)) < 0 ||
	    (v6 && setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &no, sizeof(no)) < 0) ||
	    bind(fd, &address->any, size) < 0 || getsockname(fd, &address->any, &size) < 0)
		return -errno;
	return TAKE_FD(fd);
}

int address_listen(union address *address)
{
	_cleanup_close_ int fd = bound_socket(address);

	return fd >= 0 && listen(fd, SOMAXCONN) < 0 ? -errno : TAKE_FD(fd);
}

int address_try(const union address *address)
{
	union address any_port = *address;
	_cleanup_close_ int fd = -1;

	if (any_port.any.sa_family == AF_INET6)
		any_port.v6.sin6_port = 0;
	else
		any_port.v4.sin_port = 0;
	fd = bound_socket(&any_port);
	return MIN(fd, 0);
}
