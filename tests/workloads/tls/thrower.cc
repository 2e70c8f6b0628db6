// thrower PORT: throws an exception through SSL_read before each reply, and prints the reply's size.
#include <stdexcept>

#include "session.h"

static bool impatient;

static int read_or_throw(BIO *bio, char *bytes, int size)
{
	if (impatient)
		throw std::runtime_error("timeout");
	return (int)read(socket_of(bio), bytes, size);
}

int main(int argc, char **argv)
{
	require(argc == 2, "start without a port");
	SSL *ssl = session_open(argv[1], read_or_throw);
	char reply[SESSION_BUFFER];

	for (int i = 0; i < 200; i++) {
		session_ask(ssl, i);
		try {
			impatient = true;
			SSL_read(ssl, reply, sizeof(reply));
		} catch (const std::runtime_error &error) {
			impatient = false;
			printf("%s, then %d\n", error.what(), SSL_read(ssl, reply, sizeof(reply)));
		}
	}
}
