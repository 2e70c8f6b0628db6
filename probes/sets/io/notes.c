#include "probes/sets/io/notes.h"

#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

struct entry {
	uint64_t id;
	size_t bytes;
	struct io_note note;
	UT_hash_handle hh;
	struct entry *prev, *next;
	const char *lines[]; /* the text follows */
};

struct io_notes {
	struct entry *by_id, *by_use;
	size_t bytes;
	void (*forget)(void *user, uint64_t id);
	void *user;
};

struct io_notes *io_notes_new(void (*forget)(void *user, uint64_t id), void *user)
{
	struct io_notes *notes = malloc(sizeof(*notes));

	if (notes)
		*notes = (struct io_notes){ .forget = forget, .user = user };
	return notes;
}

static void drop(struct io_notes *notes, struct entry *entry)
{
	/* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a table that holds an entry is not empty */
	HASH_DEL(notes->by_id, entry);
	DL_DELETE(notes->by_use, entry);
	notes->bytes -= entry->bytes;
	free(entry);
}

void io_notes_free(struct io_notes *notes)
{
	while (notes && notes->by_use)
		drop(notes, notes->by_use);
	free(notes);
}

static struct entry *entry_new(uint64_t id, const char *text, size_t size)
{
	struct entry *entry;
	size_t count = 0, bytes;
	char *line;

	for (size_t i = 0; i < size; i++)
		count += text[i] == '\0';
	bytes = sizeof(*entry) + count * sizeof(entry->lines[0]) + size;
	entry = malloc(bytes);
	if (!entry)
		return NULL;
	*entry = (struct entry){ .id = id, .bytes = bytes, .note = { entry->lines, count } };
	line = memcpy(entry->lines + count, text, size);
	for (size_t i = 0; i < count; i++, line += strlen(line) + 1)
		entry->lines[i] = line;
	return entry;
}

void io_notes_put(struct io_notes *notes, uint64_t id, const char *text, size_t size)
{
	struct entry *entry;

	HASH_FIND(hh, notes->by_id, &id, sizeof(id), entry);
	if (entry)
		drop(notes, entry);
	while (notes->by_use &&
	       (HASH_COUNT(notes->by_id) >= IO_NOTES_MAX || notes->bytes > IO_NOTE_BYTES_MAX)) {
		notes->forget(notes->user, notes->by_use->id);
		drop(notes, notes->by_use);
	}

	entry = entry_new(id, text, size);
	if (entry)
		HASH_ADD(hh, notes->by_id, id, sizeof(id), entry);
	if (!entry || !entry->hh.tbl) {
		free(entry);
		notes->forget(notes->user, id);
		return;
	}
	DL_APPEND(notes->by_use, entry);
	notes->bytes += entry->bytes;
}

const struct io_note *io_notes_find(struct io_notes *notes, uint64_t id)
{
	struct entry *entry;

	HASH_FIND(hh, notes->by_id, &id, sizeof(id), entry);
	if (!entry)
		return NULL;
	DL_DELETE(notes->by_use, entry);
	DL_APPEND(notes->by_use, entry);
	return &entry->note;
}
