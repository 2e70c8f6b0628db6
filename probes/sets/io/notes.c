#include "probes/sets/io/notes.h"

#include <stdlib.h>
#include <string.h>

#include "base/table.h"

struct entry {
	struct table_entry entry;
	struct io_note note;
	const char *lines[]; /* the text follows */
};

struct io_notes {
	struct table table;
	void (*forget)(void *user, uint64_t id);
	void *user;
};

static void on_note_exit(void *user, void *entry, enum table_exit why)
{
	struct io_notes *notes = user;

	if (why == TABLE_EVICTED)
		notes->forget(notes->user, ((struct table_entry *)entry)->key.first);
}

struct io_notes *io_notes_new(void (*forget)(void *user, uint64_t id), void *user)
{
	struct io_notes *notes = malloc(sizeof(*notes));

	if (notes)
		*notes = (struct io_notes){
			.table = { IO_NOTES_MAX, IO_NOTE_BYTES_MAX, on_note_exit, notes },
			.forget = forget,
			.user = user,
		};
	return notes;
}

void io_notes_keep_few(struct io_notes *notes)
{
	notes->table.max_entries = IO_FEW_NOTES;
	notes->table.max_bytes = IO_FEW_NOTE_BYTES;
}

void io_notes_free(struct io_notes *notes)
{
	if (notes)
		table_clear(&notes->table);
	free(notes);
}

void io_notes_put(struct io_notes *notes, uint64_t id, const char *text, size_t size)
{
	struct entry *entry;
	size_t count = 0;
	char *line;

	for (size_t i = 0; i < size; i++)
		count += text[i] == '\0';
	entry = table_add(&notes->table, TABLE_KEY(id), sizeof(*entry),
			  count * sizeof(entry->lines[0]) + size);
	if (!entry) {
		notes->forget(notes->user, id);
		return;
	}
	entry->note = (struct io_note){ entry->lines, count };
	line = memcpy(entry->lines + count, text, size);
	for (size_t i = 0; i < count; i++, line += strlen(line) + 1)
		entry->lines[i] = line;
}

const struct io_note *io_notes_find(struct io_notes *notes, uint64_t id)
{
	struct entry *entry = table_use(&notes->table, TABLE_KEY(id));

	return entry ? &entry->note : NULL;
}
