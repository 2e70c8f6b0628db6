#include "probes/host/kallsyms.h"

#include <errno.h>

#include "base/buffer.h"
#include "base/cleanup.h"

/* Sizes are not listed. Further than this from a symbol lies code that has none, such as a newer module's. */
#define FUNCTION_BYTES_MAX (128U << 10)

struct symbol {
	uint64_t address;
	size_t name; /* in `names` */
};

struct kallsyms {
	struct buffer table; /* of struct symbol, by address */
	struct buffer names;
};

void kallsyms_free(struct kallsyms *symbols)
{
	if (!symbols)
		return;
	buffer_free(&symbols->table);
	buffer_free(&symbols->names);
	free(symbols);
}
DEFINE_CLEANUP(struct kallsyms *, kallsyms_free)

static int by_address(const void *a, const void *b)
{
	const struct symbol *left = a, *right = b;

	return (left->address > right->address) - (left->address < right->address);
}

int kallsyms_read(FILE *file, struct kallsyms **ret)
{
	_cleanup_(kallsyms_freep) struct kallsyms *symbols = calloc(1, sizeof(*symbols));
	_cleanup_free_ char *line = NULL;
	size_t capacity = 0;

	if (!symbols)
		return -ENOMEM;
	while (getline(&line, &capacity, file) > 0) {
		char *rest;
		struct symbol symbol = { strtoull(line, &rest, 16), symbols->names.size };

		/* "ADDRESS t name", and perhaps a tab and "[module]". */
		if (!symbol.address || strlen(rest) < 4 || !strchr("tTwW", rest[1]))
			continue;
		buffer_append(&symbols->names, rest + 3, strcspn(rest + 3, "\t\n"));
		buffer_putc(&symbols->names, '\0');
		buffer_append(&symbols->table, &symbol, sizeof(symbol));
	}
	if (symbols->table.failed || symbols->names.failed)
		return -ENOMEM;
	if (symbols->table.size == 0)
		return -EPERM;
	qsort(symbols->table.data, symbols->table.size / sizeof(struct symbol), sizeof(struct symbol),
	      by_address);
	*ret = TAKE_PTR(symbols);
	return 0;
}

const char *kallsyms_find(const struct kallsyms *symbols, uint64_t address, uint64_t *ret_offset)
{
	const struct symbol *table = symbols ? (const struct symbol *)symbols->table.data : NULL;
	size_t low = 0, high = symbols ? symbols->table.size / sizeof(*table) : 0;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (table[middle].address <= address)
			low = middle + 1;
		else
			high = middle;
	}
	if (low == 0 || address - table[low - 1].address >= FUNCTION_BYTES_MAX)
		return NULL;
	*ret_offset = address - table[low - 1].address;
	return symbols->names.data + table[low - 1].name;
}
