/* A MySQL session over OpenSSL, whose reads go through a function of the program's own. It is C and C++. */
#pragma once

#include <arpa/inet.h>
#include <openssl/ssl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SESSION_BUFFER 512

static inline void require(int holds, const char *what)
{
	if (holds)
		return;
	fprintf(stderr, "cannot %s\n", what);
	exit(1);
}

static inline int socket_of(BIO *bio)
{
	return (int)(intptr_t)BIO_get_data(bio);
}

static inline int session_write(BIO *bio, const char *bytes, int size)
{
	return (int)write(socket_of(bio), bytes, size);
}

static inline long session_control(BIO *bio, int command, long number, void *pointer)
{
	(void)bio, (void)number, (void)pointer;
	return command == BIO_CTRL_FLUSH;
}

/* Logs in as "open", which has no password. */
static inline SSL *session_open(const char *port, int (*reader)(BIO *bio, char *bytes, int size))
{
	BIO_METHOD *method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "session");
	SSL *ssl = SSL_new(SSL_CTX_new(TLS_client_method()));
	char hello[42] = "\x20\0\0\1\1\x8a\0\0\0\0\0\1\x2d", answer[SESSION_BUFFER];
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	struct sockaddr_in server;
	BIO *bio;

	memset(&server, 0, sizeof(server));
	server.sin_family = AF_INET;
	server.sin_port = htons(strtol(port, NULL, 10));
	server.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	require(connect(fd, (struct sockaddr *)&server, sizeof(server)) == 0, "connect");
	require(read(fd, answer, sizeof(answer)) > 0 && write(fd, hello, 36) == 36, "ask for TLS");

	BIO_meth_set_read(method, reader);
	BIO_meth_set_write(method, session_write);
	BIO_meth_set_ctrl(method, session_control);
	bio = BIO_new(method);
	BIO_set_data(bio, (void *)(intptr_t)fd);
	BIO_set_init(bio, 1);
	SSL_set_bio(ssl, bio, bio);
	require(SSL_connect(ssl) == 1, "shake hands");

	hello[0] = sizeof(hello) - 4;
	hello[3] = 2;
	memcpy(hello + 36, "open", 5);
	require(SSL_write(ssl, hello, sizeof(hello)) > 0 && SSL_read(ssl, answer, sizeof(answer)) > 4 &&
			answer[4] == 0,
		"log in");
	return ssl;
}

/* Asks for `length` letters, so that the size of the reply tells whose it is. */
static inline void session_ask(SSL *ssl, int length)
{
	char packet[SESSION_BUFFER] = "\0\0\0\0\3";
	int size =
		snprintf(packet + 5, sizeof(packet) - 5, "SELECT REPEAT('x', %d) AS x, SLEEP(0.001)", length);

	packet[0] = (char)(size + 1);
	require(SSL_write(ssl, packet, size + 5) == size + 5, "send a query");
}
