#include "probes/sets/io/top.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/text.h"
#include "exporters/record.h"

/* Both are indexed by whether the bytes were written. */
struct amounts {
	uint64_t recent[2];
	uint64_t total[2];
};

struct row_key {
	uint32_t pid;
	char comm[COMM_SIZE];
};

struct row {
	struct amounts amounts;
	UT_hash_handle hh;
	struct row_key key;
	char what[]; /* part of the key */
};

struct io_top {
	struct row *rows;
	struct amounts dropped;
	struct buffer key;
	uint64_t drawn_ns;
};

static const struct field fields[] = {
	{ NULL, "PID", 7 },  { NULL, "COMM", -16 },  { NULL, "READ/s", 8 }, { NULL, "WRITE/s", 8 },
	{ NULL, "READ", 8 }, { NULL, "WRITTEN", 8 }, { NULL, "FILE", 0 },   { 0 },
};

struct io_top *io_top_new(uint64_t now_ns)
{
	struct io_top *top = calloc(1, sizeof(*top));

	if (top)
		top->drawn_ns = now_ns;
	return top;
}

static void add_amounts(struct amounts *sum, const struct amounts *more)
{
	for (int i = 0; i < 2; i++) {
		sum->recent[i] += more->recent[i];
		sum->total[i] += more->total[i];
	}
}

/* Keeps the first `kept` rows. */
static void drop_rows(struct io_top *top, size_t kept)
{
	struct row *row, *next;
	size_t i = 0;

	HASH_ITER (hh, top->rows, row, next) {
		if (i++ < kept)
			continue;
		add_amounts(&top->dropped, &row->amounts);
		/* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a table that holds a row is not empty
		 */
		HASH_DEL(top->rows, row);
		free(row);
	}
}

void io_top_free(struct io_top *top)
{
	if (!top)
		return;
	drop_rows(top, 0);
	buffer_free(&top->key);
	free(top);
}

static int by_business(const struct row *a, const struct row *b)
{
	uint64_t left = a->amounts.recent[0] + a->amounts.recent[1];
	uint64_t right = b->amounts.recent[0] + b->amounts.recent[1];

	if (left == right) {
		left = a->amounts.total[0] + a->amounts.total[1];
		right = b->amounts.total[0] + b->amounts.total[1];
	}
	return (left < right) - (left > right);
}

static struct amounts *amounts_of(struct io_top *top, const struct row_key *key, const char *what)
{
	struct row *row;

	top->key.size = 0;
	top->key.failed = false;
	buffer_append(&top->key, key, sizeof(*key));
	buffer_append(&top->key, what, strlen(what) + 1);
	if (top->key.failed)
		return &top->dropped;
	HASH_FIND(hh, top->rows, top->key.data, top->key.size, row);
	if (row)
		return &row->amounts;

	if (HASH_COUNT(top->rows) >= IO_TOP_ROWS_MAX) {
		HASH_SORT(top->rows, by_business);
		drop_rows(top, IO_TOP_ROWS_MAX / 2);
	}
	row = calloc(1, sizeof(*row) + strlen(what) + 1);
	if (!row)
		return &top->dropped;
	row->key = *key;
	memcpy(row->what, what, strlen(what));
	HASH_ADD_KEYPTR(hh, top->rows, (char *)row + offsetof(struct row, key), top->key.size, row);
	if (HASH_ADDED(row))
		return &row->amounts;
	free(row);
	return &top->dropped;
}

void io_top_add(struct io_top *top, const struct task_id *task, const char *what, bool written,
		uint64_t bytes)
{
	struct row_key key = { 0 };
	struct amounts *amounts;

	if (task) {
		key.pid = task->pid;
		memcpy(key.comm, task->comm, COMM_SIZE - 1);
	}
	amounts = amounts_of(top, &key, what);
	amounts->recent[written] += bytes;
	amounts->total[written] += bytes;
}

static void put_row(struct buffer *out, const struct row_key *key, const char *what,
		    const struct amounts *amounts, double seconds)
{
	const uint64_t numbers[] = { amounts->recent[0] / seconds, amounts->recent[1] / seconds,
				     amounts->total[0], amounts->total[1] };
	struct value values[ELEMENTSOF(fields)] = { key->pid ? UINT_VALUE(key->pid) : NULL_VALUE,
						    text_value(key->comm) };
	struct buffer sizes[ELEMENTSOF(numbers)] = { 0 };

	for (size_t i = 0; i < ELEMENTSOF(numbers); i++) {
		text_put_size(&sizes[i], numbers[i]);
		values[2 + i] = text_value(buffer_string(&sizes[i]));
	}
	values[2 + ELEMENTSOF(numbers)] = text_value(what);
	record_put_columns(out, fields, values, false);
	buffer_putc(out, '\n');
	for (size_t i = 0; i < ELEMENTSOF(numbers); i++)
		buffer_free(&sizes[i]);
}

void io_top_draw(struct io_top *top, uint64_t now_ns, struct buffer *out)
{
	double seconds = (double)MAX(now_ns - top->drawn_ns, NS_PER_MS) / NS_PER_S;
	struct amounts rest = top->dropped;
	size_t shown = 0;

	top->drawn_ns = now_ns;
	HASH_SORT(top->rows, by_business);
	record_put_headings(out, fields, false);
	buffer_putc(out, '\n');
	for (struct row *row = top->rows; row; row = row->hh.next) {
		if (shown++ < IO_TOP_ROWS_SHOWN)
			put_row(out, &row->key, row->what, &row->amounts, seconds);
		else
			add_amounts(&rest, &row->amounts);
		memset(row->amounts.recent, 0, sizeof(row->amounts.recent));
	}
	if (rest.total[0] || rest.total[1])
		put_row(out, &(struct row_key){ 0 }, "[all others]", &rest, seconds);
	memset(top->dropped.recent, 0, sizeof(top->dropped.recent));
}
