#include "daemon/requests.h"

#include <errno.h>
#include <stdlib.h>

#include "daemon/keeper_replies.h"

#include "daemon/top/reading.h"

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

/* "findings SET" */
static int answer_findings(struct server *server, char *arguments, struct buffer *reply)
{
	probes_put_findings(server->probes, arguments, reply);
	return 0;
}

/* "events AFTER_ID SINCE UNTIL LATEST", as in a struct kept_query. */
static int answer_events(struct server *server, char *arguments, struct buffer *reply)
{
	uint64_t numbers[4];

	for (size_t i = 0; i < ELEMENTSOF(numbers); i++)
		numbers[i] = strtoull(take_word(&arguments), NULL, 10);
	keeper_put_page(server->keeper,
			&(struct kept_query){ numbers[0], numbers[1], numbers[2], numbers[3] }, reply);
	return 0;
}

/* "event ID" */
static int answer_event(struct server *server, char *arguments, struct buffer *reply)
{
	keeper_put_one(server->keeper, strtoull(arguments, NULL, 10), reply);
	return 0;
}

static int answer_running(struct server *server, char *arguments _unused_, struct buffer *reply)
{
	keeper_put_running(server->keeper, server->probes, reply);
	return 0;
}

static const struct {
	const char *name;
	request_answer *answer;
} requests[] = {
	{ "version", answer_version }, { "set", answer_for_set },	{ "events", answer_events },
	{ "event", answer_event },     { "running", answer_running },	{ "sets", answer_sets },
	{ "series", answer_series },   { "findings", answer_findings },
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
