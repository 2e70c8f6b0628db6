#include "probes/sets/postgres/title.h"

#include <string.h>

#define PREFIX "postgres: "

/* "[local]", or an address and then a port in brackets. */
static bool is_host(const char *word)
{
	const char *port = strrchr(word, '(');

	return strcmp(word, "[local]") == 0 ||
	       (port && port[1] != ')' && strcmp(port + 1 + strspn(port + 1, "0123456789"), ")") == 0);
}

static bool copy_name(char to[static POSTGRES_NAME_SIZE], const char *word)
{
	if (!word || !*word || strlen(word) >= POSTGRES_NAME_SIZE || strpbrk(word, "?\\:"))
		return false;
	memcpy(to, word, strlen(word) + 1);
	return true;
}

bool postgres_read_title(const char title[static POSTGRES_TITLE_SIZE], struct postgres_login_names *ret)
{
	char copy[POSTGRES_TITLE_SIZE + 1] = "", *rest = copy + strlen(PREFIX), *cluster;
	const char *user, *database, *host;

	memcpy(copy, title, POSTGRES_TITLE_SIZE);
	if (strncmp(copy, PREFIX, strlen(PREFIX)) != 0)
		return false;
	cluster = strstr(rest, ": ");
	rest = cluster ? cluster + strlen(": ") : rest;
	user = strsep(&rest, " ");
	database = strsep(&rest, " ");
	host = strsep(&rest, " ");
	return host && is_host(host) && strcmp(user, "walsender") != 0 && copy_name(ret->user, user) &&
	       copy_name(ret->database, database);
}
