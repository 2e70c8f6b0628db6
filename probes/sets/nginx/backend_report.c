#include "probes/sets/nginx/backend_report.h"

#include <fnmatch.h>

/* A digest that runs this often in one request is pointed out. */
#define MANY_RUNS 10
/* Any other is drawn only if it took this part of the backend's time. */
#define SHARE_DRAWN 50

enum {
	DIGEST,
	TEXT,
	COUNT,
	SECONDS,
	LOCK_SECONDS,
	HOLDER,
	STATEMENT_FIELDS
};
enum {
	PID,
	COMM,
	UNIT,
	CONTAINER,
	WAITS,
	STATEMENT_COUNT,
	STATEMENTS,
	BACKEND_FIELDS
};

static const struct field statement_fields[STATEMENT_FIELDS + 1] = {
	{ "digest" },
	{ "statement" },
	{ "count" },
	{ "seconds" },
	{ "lock_seconds", .optional = true },
	{ "woken_by", .optional = true },
};

static const struct field state_fields[CHAIN_STATES + 1] = {
	{ "backlog" }, { "cpu" }, { "queue" }, { "sql" }, { "sleep" }
};

static const char *const state_meanings[CHAIN_STATES] = {
	"backlog (waiting for a worker)", "cpu (running)",	    "queue (waiting for a CPU)",
	"sql (waiting for a database)",	  "sleep (any other wait)",
};

const struct field nginx_backend_fields[BACKEND_FIELDS + 1] = {
	{ "pid" },
	{ "comm" },
	{ "unit" },
	{ "container" },
	{ "waits", .members = state_fields },
	{ "statement_count" },
	{ "statements", .members = statement_fields },
};

struct room {
	struct value members[BACKEND_FIELDS], states[CHAIN_STATES];
	struct value statements[BACKEND_RECORD_DIGESTS], details[BACKEND_RECORD_DIGESTS][STATEMENT_FIELDS];
};

static bool is_on_this_host(const char *peer)
{
	return !peer || fnmatch("@(unix:|127.|\\[::1])*", peer, FNM_EXTMATCH) == 0;
}

const char *nginx_link_name(const struct nginx_ended *ended)
{
	const struct nginx_decoded *d = ended->decoded;
	const struct nginx_decoded_try *last = d->try_count ? &d->tries[d->try_count - 1] : NULL;

	if (ended->chain->link == CHAIN_LINKED)
		return "linked";
	if (ended->chain->link == CHAIN_REFUSED)
		return "refused";
	/* One that never answered may have left it in a backlog here. */
	return ended->chain->link == CHAIN_UNREAD && last && last->ns[NGINX_HEADER] != NGINX_NOT_REACHED &&
			       !is_on_this_host(last->peer)
		       ? "remote"
		       : NGINX_UNKNOWN;
}

const char *nginx_backend_state_name(enum chain_state state)
{
	return state_fields[state].name;
}

static int by_time(const void *a, const void *b)
{
	const struct chain_statement *one = a, *other = b;

	return (one->ns < other->ns) - (one->ns > other->ns);
}

static struct value statement_value(const struct nginx_ended *ended, const struct chain_statement *statement,
				    struct value members[static STATEMENT_FIELDS])
{
	members[DIGEST] = text_value(statement->digest);
	members[TEXT] = text_value(chains_text_of(ended->chains, statement));
	members[COUNT] = UINT_VALUE(statement->count);
	members[SECONDS] = DURATION_VALUE(statement->ns);
	members[LOCK_SECONDS] = statement->lock_ns ? DURATION_VALUE(statement->lock_ns) : NULL_VALUE;
	members[HOLDER] = text_value(statement->holder);
	return OBJECT_VALUE(members);
}

static void list_statements(const struct nginx_ended *ended, size_t most, struct room *room)
{
	const struct chain_statements *all = &ended->chain->statements;
	size_t count = MIN(all->count, most), commonest = 0;
	uint64_t runs = 0;

	if (all->count)
		qsort(all->items, all->count, sizeof(*all->items), by_time);
	for (size_t i = 0; i < all->count; i++) {
		runs += all->items[i].count;
		if (all->items[i].count > all->items[commonest].count)
			commonest = i;
	}
	for (size_t i = 0; i < count; i++)
		room->statements[i] = statement_value(
			ended, &all->items[i + 1 == count ? MAX(i, commonest) : i], room->details[i]);
	room->members[STATEMENT_COUNT] = UINT_VALUE(runs);
	room->members[STATEMENTS] = LIST_VALUE(room->statements, count);
}

struct value nginx_backend_value(struct probe *probe, const struct nginx_ended *ended, void **ret_room)
{
	const struct chain *chain = ended->chain;
	struct room *room = *ret_room = chain && chain->link == CHAIN_LINKED ? malloc(sizeof(*room)) : NULL;
	const struct cgroup_name *name;

	if (!room)
		return NULL_VALUE;
	name = probe_cgroup_name(probe, chain->task.cgroup_id);
	room->members[PID] = UINT_VALUE(chain->task.pid);
	room->members[COMM] = BYTES_VALUE(chain->task.comm, strnlen(chain->task.comm, COMM_SIZE));
	room->members[UNIT] = text_value(name->unit);
	room->members[CONTAINER] = text_value(*name->container ? name->container : name->container_id);
	for (size_t i = 0; i < CHAIN_STATES; i++)
		room->states[i] = DURATION_VALUE(chain->ns[i]);
	room->members[WAITS] = OBJECT_VALUE(room->states);
	list_statements(ended, probe->recording ? BACKEND_RECORD_DIGESTS : BACKEND_KEPT_DIGESTS, room);
	return OBJECT_VALUE(room->members);
}

static void put(struct buffer *out, const char *before, const struct value *value)
{
	buffer_puts(out, before);
	record_put_value(out, &(struct field){ 0 }, value);
}

static void draw_statement(struct buffer *out, const struct value *members)
{
	buffer_printf(out, "%6ju x ", (uintmax_t)members[COUNT].number);
	put(out, "", &members[SECONDS]);
	put(out, "  ", &members[members[TEXT].type == VALUE_NULL ? DIGEST : TEXT]);
	if (members[COUNT].number >= MANY_RUNS && members[TEXT].type != VALUE_NULL)
		buffer_printf(out, "\n         ^ ran %ju times in this one request",
			      (uintmax_t)members[COUNT].number);
	if (members[LOCK_SECONDS].type != VALUE_NULL)
		put(out, "\n         ^ waited for a lock: ", &members[LOCK_SECONDS]);
	if (members[HOLDER].type != VALUE_NULL)
		put(out, ", ended by ", &members[HOLDER]);
	buffer_putc(out, '\n');
}

static void draw_statements(struct buffer *out, const struct value *backend, uint64_t total_ns)
{
	uint64_t all = backend[STATEMENT_COUNT].number, left = all;

	buffer_printf(out, "\nIts statements, %ju in all, by their time:\n", (uintmax_t)all);
	for (size_t i = 0; i < backend[STATEMENTS].size; i++) {
		const struct value *members = backend[STATEMENTS].items[i].items;

		if (members[COUNT].number < MANY_RUNS && members[SECONDS].number < total_ns / SHARE_DRAWN)
			continue;
		draw_statement(out, members);
		left -= members[COUNT].number;
	}
	if (left)
		buffer_printf(out, "%6ju that took little; --json has more\n", (uintmax_t)left);
}

void nginx_backend_draw(struct buffer *out, const struct value *backend)
{
	const struct value *members = backend->items;
	struct time_part parts[CHAIN_STATES];
	uint64_t total_ns = 0;

	if (backend->type != VALUE_OBJECT || members[WAITS].type != VALUE_OBJECT)
		return;
	put(out, "\nIn the backend, ", &members[COMM]);
	put(out, " with PID ", &members[PID]);
	if (members[CONTAINER].type != VALUE_NULL || members[UNIT].type != VALUE_NULL)
		put(out, " of ", &members[members[CONTAINER].type == VALUE_NULL ? UNIT : CONTAINER]);
	buffer_puts(out, ":\n");
	for (size_t i = 0; i < CHAIN_STATES; i++)
		parts[i] = (struct time_part){ state_meanings[i], members[WAITS].items[i].number };
	record_draw_bar(out, parts, CHAIN_STATES);
	for (size_t i = 0; i < CHAIN_STATES; i++)
		total_ns += parts[i].ns;
	if (members[STATEMENTS].type == VALUE_LIST && members[STATEMENTS].size)
		draw_statements(out, members, total_ns);
}
