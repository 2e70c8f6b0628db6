#include <errno.h>

#include "exporters/http.h"

#define SECRET_BYTES_MAX (256 * 1024)

static int read_secret(struct buffer *secret, const char *what, const char *path, struct buffer *error)
{
	int r = *path ? buffer_read_file(secret, path, SECRET_BYTES_MAX) : 0;

	while (secret->size && strchr("\r\n", secret->data[secret->size - 1]))
		secret->size--;
	buffer_string(secret);
	if (r < 0)
		buffer_printf(error, "cannot read the %s %s: %s", what, path, strerror(-r));
	else if (*path && secret->size == 0)
		buffer_printf(error, "the %s %s is empty", what, path);
	else
		return 0;
	return r < 0 ? r : -EINVAL;
}

int http_secrets_read(struct http_secrets *secrets, const char *certificate_file, const char *key_file,
		      const char *login_file, struct buffer *error)
{
	const char *login, *colon;
	int r = read_secret(&secrets->certificate, "TLS certificate", certificate_file, error);

	if (r == 0)
		r = read_secret(&secrets->key, "TLS key", key_file, error);
	if (r == 0)
		r = read_secret(&secrets->login, "login file", login_file, error);
	if (r < 0 || !*login_file)
		return r;
	login = buffer_string(&secrets->login);
	colon = strchr(login, ':');
	if (!colon || colon == login || !colon[1] || strcspn(login, "\r\n") != secrets->login.size) {
		buffer_printf(error, "the login file %s must hold one line, USER:PASSWORD", login_file);
		return -EINVAL;
	}
	return 0;
}

static void forget(struct buffer *secret)
{
	if (secret->data)
		explicit_bzero(secret->data, secret->capacity);
	buffer_free(secret);
}

void http_secrets_free(struct http_secrets *secrets)
{
	forget(&secrets->certificate);
	forget(&secrets->key);
	forget(&secrets->login);
}

static bool same(const struct buffer *a, const struct buffer *b)
{
	return a->size == b->size && (a->size == 0 || memcmp(a->data, b->data, a->size) == 0);
}

bool http_secrets_equal(const struct http_secrets *a, const struct http_secrets *b)
{
	return same(&a->certificate, &b->certificate) && same(&a->key, &b->key) && same(&a->login, &b->login);
}
