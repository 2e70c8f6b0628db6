#include "daemon/requests.h"

#include <errno.h>

static const char *take_word(char **text)
{
	char *word = *text;

	*text = strchrnul(word, ' ');
	if (**text)
		*(*text)++ = '\0';
	return word;
}

static int answer_version(struct server *server _unused_, char *arguments _unused_, struct buffer *reply)
{
	buffer_puts(reply, SONDE_VERSION);
	return 0;
}

/* "set NAME QUESTION" */
static int answer_for_set(struct server *server, char *arguments, struct buffer *reply)
{
	const char *name = take_word(&arguments);

	return probes_ask(server->probes, name, arguments, reply);
}

static const struct {
	const char *name;
	request_answer *answer;
} requests[] = {
	{ "version", answer_version },
	{ "set", answer_for_set },
};

int requests_answer(void *user, char *request, struct buffer *reply)
{
	struct server *server = user;
	const char *name = take_word(&request);

	for (size_t i = 0; i < ELEMENTSOF(requests); i++) {
		if (strcmp(name, requests[i].name) != 0)
			continue;
		probes_collect(server->probes);
		return requests[i].answer(server, request, reply);
	}
	buffer_printf(reply,
		      "it is sonde " SONDE_VERSION
		      ", and knows no request \"%s\"; restart it after an upgrade",
		      name);
	return -EOPNOTSUPP;
}
