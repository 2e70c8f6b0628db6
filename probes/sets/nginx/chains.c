#include "base/cleanup.h"
#include "probes/sets/nginx/chains_private.h"
#include "probes/sql/statement.h"

/* A login over TLS takes no more questions than this. */
#define LOGIN_QUESTIONS 4

struct text {
	struct table_entry entry;
	char text[];
};

/* ---- Tables ---- */

static void on_question_exit(void *user _unused_, void *entry, enum table_exit why)
{
	struct question *question = entry;

	question->turn->open[question->number % OPEN_QUESTIONS] = NULL;
	question->turn->broken |= why == TABLE_EVICTED;
}

static void on_turn_exit(void *user, void *entry, enum table_exit why _unused_)
{
	struct chains *chains = user;
	struct turn *turn = entry;

	for (size_t i = 0; i < OPEN_QUESTIONS; i++)
		table_remove(&chains->questions, turn->open[i]);
	tally_clear(&turn->done[ANSWERED].statements);
	tally_clear(&turn->done[PENDING].statements);
	if (turn->request) {
		LL_DELETE(turn->request->turns, turn);
		turn->request->broken = true;
	}
}

static void clear_request(struct chains *chains, struct chain_request *request)
{
	while (request->turns)
		table_remove(&chains->turns, request->turns);
	free((char *)request->names.route);
	free((char *)request->names.location);
}

static void on_request_exit(void *user, void *entry, enum table_exit why _unused_)
{
	clear_request(user, entry);
}

static void on_backend_exit(void *user, void *entry, enum table_exit why _unused_)
{
	const struct chains *chains = user;
	const struct backend *backend = entry;

	if (backend->asked && backend->refusal)
		chains->options.on_backend(chains->options.user, &backend->task, -1);
}

struct chains *chains_new(const struct chains_options *options)
{
	struct chains *chains = calloc(1, sizeof(*chains));

	if (!chains)
		return NULL;
	chains->options = *options;
	chains->requests = (struct table){ CHAINS_TURNS_MAX, .on_exit = on_request_exit, chains };
	chains->turns = (struct table){ CHAINS_TURNS_MAX, .on_exit = on_turn_exit, chains };
	chains->questions =
		(struct table){ (size_t)CHAINS_TURNS_MAX * OPEN_QUESTIONS, .on_exit = on_question_exit };
	chains->backends = (struct table){ CHAINS_PROCESSES_MAX, .on_exit = on_backend_exit, chains };
	chains->sockets.max_entries = CHAINS_SOCKETS_MAX;
	chains->texts.max_entries = CHAINS_TEXTS_MAX;
	return chains;
}

void chains_free(struct chains *chains)
{
	if (!chains)
		return;
	table_clear(&chains->requests);
	table_clear(&chains->turns);
	table_clear(&chains->questions);
	table_clear(&chains->sockets);
	table_clear(&chains->backends);
	table_clear(&chains->texts);
	free(chains);
}

void chain_request_free(struct chains *chains, struct chain_request *request)
{
	clear_request(chains, request);
	free(request);
}

void chains_expire(struct chains *chains, uint64_t before_ns)
{
	for (struct turn *turn = table_oldest(&chains->turns), *next; turn; turn = next) {
		next = table_newer(turn);
		if (!turn->request && turn->begun.time_ns < before_ns)
			table_remove(&chains->turns, turn);
	}
}

size_t chains_count(const struct chains *chains)
{
	return table_count(&chains->requests) + table_count(&chains->turns) + table_count(&chains->questions);
}

/* ---- Requests and turns ---- */

static struct turn *find_turn(struct chains *chains, uint64_t token)
{
	struct turn *turn = table_find(&chains->turns, TABLE_KEY(link_key(token)));

	return turn && link_tokens_match(turn->token, token) ? turn : NULL;
}

static struct turn *add_turn(struct chains *chains, uint64_t token)
{
	struct turn *turn = table_add(&chains->turns, TABLE_KEY(link_key(token)), sizeof(*turn), 0);

	if (turn)
		turn->token = token;
	return turn;
}

/* Once its request is known too, the process is surely a backend. */
static void note_backend(struct chains *chains, const struct task_id *task, int refusal, bool asked)
{
	struct backend *backend =
		table_use(&chains->backends, TABLE_KEY(task->pid))
			?: table_add(&chains->backends, TABLE_KEY(task->pid), sizeof(*backend), 0);
	bool news = backend && ((asked && !backend->asked) || (refusal && !backend->refusal));

	if (!news)
		return;
	backend->task = *task;
	backend->asked |= asked;
	backend->refusal = backend->refusal ?: refusal;
	if (backend->asked)
		chains->options.on_backend(chains->options.user, task, backend->refusal);
}

static void set_name(const char **name, const char *value)
{
	free((char *)*name);
	*name = value ? strdup(value) : NULL;
}

void chains_ask(struct chains *chains, const struct nginx_request *event, const struct link_parent *names)
{
	struct table_key key = { event->address, event->task.pid };
	struct chain_request *request =
		table_use(&chains->requests, key) ?: table_add(&chains->requests, key, sizeof(*request), 0);
	struct turn *turn = find_turn(chains, event->token);

	if (!request)
		return;
	request->first_ns = request->first_ns ?: event->time_ns;
	set_name(&request->names.route, names->route);
	set_name(&request->names.location, names->location);
	if (turn && turn->request == request)
		return;
	if (!turn || turn->request)
		turn = request->turn_count < CHAIN_TURNS_MAX ? add_turn(chains, event->token) : NULL;
	if (!turn) {
		request->broken = true;
		return;
	}
	turn->request = request;
	turn->asked_ns = event->time_ns;
	request->turn_count++;
	LL_PREPEND(request->turns, turn);
	if (turn->begun.time_ns)
		note_backend(chains, &turn->task, 0, true);
}

struct chain_request *chains_take_request(struct chains *chains, const struct chain_end *end)
{
	struct chain_request *listed = table_find(&chains->requests, TABLE_KEY(end->address, end->pid));
	struct chain_request *request = listed ? malloc(sizeof(*request)) : NULL;

	if (request) {
		*request = *listed;
		request->end = *end;
		for (struct turn *turn = request->turns; turn; turn = turn->next)
			turn->request = request;
		listed->turns = NULL;
		listed->names = (struct link_parent){ 0 };
	}
	table_remove(&chains->requests, listed);
	return request;
}

static struct moment moment_of(const struct turn_event *event)
{
	return (struct moment){ event->time_ns, event->cpu_ns, event->queue_ns };
}

static void begin_turn(struct chains *chains, const struct turn_event *event)
{
	struct turn *turn = find_turn(chains, event->token) ?: add_turn(chains, event->token);

	if (turn && !turn->begun.time_ns) {
		turn->begun = turn->latest = moment_of(event);
		turn->task = event->task;
		turn->refused = event->refusal;
		turn->earlier_token = event->other_token;
	} else if (turn && !event->refusal) {
		turn->broken = true;
	}
	if (event->refusal || (turn && turn->request))
		note_backend(chains, &event->task, event->refusal, turn && turn->request);
}

/* ---- Questions ---- */

static struct database_socket *use_socket(struct chains *chains, uint32_t number)
{
	return table_use(&chains->sockets, TABLE_KEY(number))
		       ?: table_add(&chains->sockets, TABLE_KEY(number), sizeof(struct database_socket), 0);
}

void chains_note_database_socket(struct chains *chains, uint32_t number, bool readable)
{
	struct database_socket *socket = use_socket(chains, number);

	if (socket)
		socket->readable = readable;
}

bool chains_socket_is_unread(struct chains *chains, uint32_t number)
{
	const struct database_socket *socket = table_find(&chains->sockets, TABLE_KEY(number));

	return socket && !socket->decoded && socket->unreported > LOGIN_QUESTIONS;
}

bool question_lacks_report(struct chains *chains, const struct question *question)
{
	const struct database_socket *socket;

	if (question->reported || !question->waited_ns || question->before_decoding)
		return false;
	socket = table_find(&chains->sockets, TABLE_KEY(question->socket));
	return socket && socket->decoded;
}

void question_close(struct chains *chains, struct question *question)
{
	const struct database_socket *socket;
	struct work_done *done;

	if (!question)
		return;
	done = done_of(question);
	socket = question->reported ? NULL : table_find(&chains->sockets, TABLE_KEY(question->socket));
	if (question->reported || socket)
		done->sql_ns += question->waited_ns ?: question->reported_ns;
	if (socket && question_lacks_report(chains, question)) {
		question->turn->broken = true;
	} else if (socket && !socket->decoded && !socket->readable && question->waited_ns) {
		struct chain_statement unknown = tally_entry_of("unknown", "unknown");

		unknown.ns = question->waited_ns;
		question->turn->broken |= !tally_add(&done->statements, &unknown);
	}
	table_remove(&chains->questions, question);
}

static void remember_text(struct chains *chains, uint64_t key, const struct link_work *work)
{
	size_t size = MIN(work->text_size, (size_t)CHAIN_TEXT_MAX);
	struct text *text;

	if (!work->text || table_use(&chains->texts, TABLE_KEY(key)))
		return;
	text = table_add(&chains->texts, TABLE_KEY(key), sizeof(*text), size + 1);
	if (text && size < work->text_size)
		sql_abridge(text->text, work->text, work->text_size, size);
	else if (text)
		memcpy(text->text, work->text, size);
}

const char *chains_text_of(struct chains *chains, const struct chain_statement *statement)
{
	const struct text *text = table_find(&chains->texts, TABLE_KEY(statement->key));

	return text ? text->text : NULL;
}

/* A change of user or an upload takes several exchanges, and is reported with the last. */
static void cover_earlier(const struct question *last, const struct link_work *work)
{
	for (size_t i = 0; i < OPEN_QUESTIONS && work->end_ns - work->duration_ns < last->asked_ns; i++) {
		struct question *question = last->turn->open[i];

		if (question && question->socket == last->socket && question->number < last->number)
			question->reported = true;
	}
}

/* Both ends of a connection may report a command. The first to do so stands for the whole exchange. */
static void report(struct chains *chains, struct question *question, const struct link_work *work,
		   struct chain_statement statement)
{
	struct database_socket *socket = question->reported ? NULL : use_socket(chains, question->socket);

	if (socket)
		socket->decoded = true;
	if (question->reported && question->by_client != work->client) {
		if (!statement.lock_ns)
			return;
		statement.count = statement.ns = 0; /* only the server knows of locks */
	} else {
		question->reported = true;
		question->by_client = work->client;
		question->reported_ns += work->duration_ns;
		cover_earlier(question, work);
	}
	if (statement.key)
		question->turn->broken |= !tally_add(&done_of(question)->statements, &statement);
}

static struct unclaimed *unclaimed_place(struct chains *chains, uint64_t token)
{
	return &chains->unclaimed[table_hash(TABLE_KEY(link_key(token))) % UNCLAIMED_MAX];
}

const struct link_parent *chains_take_work(struct chains *chains, const struct link_work *work)
{
	struct chain_statement statement = { 0 };
	struct question *question;

	if (!table_count(&chains->turns))
		return NULL;
	question = table_find(&chains->questions, TABLE_KEY(link_key(work->token)));
	if (work->digest) {
		statement = tally_entry_of(work->label, work->digest);
		statement.ns = work->duration_ns;
		statement.lock_ns = statement.held_ns = work->lock_ns;
		remember_text(chains, statement.key, work);
	}
	if (!question || !link_tokens_match(question->token, work->token) ||
	    (question->left_ns && work->end_ns - work->duration_ns > question->left_ns)) {
		*unclaimed_place(chains, work->token) = (struct unclaimed){
			{ work->token, work->end_ns, work->duration_ns, work->client },
			statement,
		};
		return NULL;
	}
	statement.holder = (char *)work->holder;
	report(chains, question, work, statement);
	return question->turn->request && !chains_refuse(chains, question->turn)
		       ? &question->turn->request->names
		       : NULL;
}

static void add_question(struct chains *chains, struct turn *turn, const struct turn_event *event)
{
	struct table_key key = { link_key(event->other_token) };
	struct unclaimed *early = unclaimed_place(chains, event->other_token);
	struct database_socket *socket = table_find(&chains->sockets, TABLE_KEY(event->socket));
	struct question *question;

	question_close(chains, turn->open[turn->questions % OPEN_QUESTIONS]);
	/* A command that has no reply leaves the token to the next. */
	question_close(chains, table_find(&chains->questions, key));
	question = table_add(&chains->questions, key, sizeof(*question), 0);
	if (!question) {
		turn->broken = true;
		return;
	}
	question->turn = turn;
	question->token = event->other_token;
	question->number = turn->questions++;
	question->asked_ns = event->time_ns;
	question->socket = event->socket;
	question->before_decoding = !socket || !socket->decoded;
	turn->open[question->number % OPEN_QUESTIONS] = question;
	if (socket && !socket->decoded)
		socket->unreported++;
	if (link_tokens_match(early->work.token, question->token) &&
	    early->work.end_ns >= turn->latest.time_ns)
		report(chains, question, &early->work, early->statement);
	early->work.token = 0;
}

static void note_answer(struct chains *chains, struct turn *turn)
{
	/* It reads on after a first answer, so what seemed another turn is the rest of the last. */
	struct turn *earlier = turn->request ? NULL : find_turn(chains, turn->earlier_token);

	if (earlier && earlier->request && !earlier->request->end.end_ns)
		earlier->broken = true;
	turn->answered = turn->latest;
	turn->answered_questions = turn->questions;
	turn->broken |= !tally_merge(&turn->done[ANSWERED].statements, &turn->done[PENDING].statements);
	turn->done[ANSWERED].sql_ns += turn->done[PENDING].sql_ns;
	turn->done[PENDING].sql_ns = 0;
}

static void take_progress(struct chains *chains, const struct turn_event *event)
{
	struct turn *turn = find_turn(chains, event->token);
	struct question *last;

	if (!turn || !turn->begun.time_ns)
		return;
	last = turn->open[(turn->questions - 1) % OPEN_QUESTIONS];
	if (last && !last->left_ns) {
		last->waited_ns = event->waited_ns;
		last->left_ns = event->waited_ns ? 0 : event->time_ns;
	}
	if (event->kind == NGINX_QUESTION)
		add_question(chains, turn, event);
	turn->latest = moment_of(event);
	if (event->kind == NGINX_ANSWER)
		note_answer(chains, turn);
}

void chains_feed(struct chains *chains, const struct turn_event *event, size_t size)
{
	if (size < offsetof(struct turn_event, task) || event->refusal >= REFUSALS)
		return;
	if (event->kind == NGINX_QUESTION || event->kind == NGINX_ANSWER)
		take_progress(chains, event);
	else if (size < sizeof(*event))
		return;
	else if (event->kind == NGINX_TURN)
		begin_turn(chains, event);
	else if (event->kind == NGINX_REFUSED)
		note_backend(chains, &event->task, event->refusal, false);
	else if (event->kind == NGINX_BACKEND_EXIT)
		table_remove(&chains->backends, table_find(&chains->backends, TABLE_KEY(event->task.pid)));
}
