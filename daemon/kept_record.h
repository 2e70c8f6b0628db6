/* A set's record as the store holds it, and as the daemon sends it to a command. */
#pragma once

#include "daemon/rows.h"
#include "exporters/kept.h"

/* The store's id, and a random mark of the daemon's run. */
#define KEPT_ID_EXAMPLE "62f4170a3c5e1-9c2e"
#define KEPT_ID_SIZE 22

void kept_id_format(char text[static KEPT_ID_SIZE], uint64_t id, uint16_t run);
bool kept_id_parse(const char *text, uint64_t *id, uint16_t *run);

static inline const char *kept_why_gone(bool of_this_run)
{
	return of_this_run ? "it grew too old, or was thinned out to save memory"
			   : "the daemon has restarted since, or it is another host's";
}

/* The number that the store knows a set by. */
unsigned kept_source_of(const struct probe_set *set);

/* `out` is empty. `fields` name the record's values. */
void kept_record_pack(const struct field *fields, const struct record *record, const struct cgroup_name *name,
		      struct buffer *out);

/* Starts zeroed, and can be used again. Its members point at each other, so do not copy it. */
struct kept_record {
	struct row row;
	struct record record;
	struct cgroup_name name;
	struct task_id task;
	char id[KEPT_ID_SIZE];
	struct buffer room;
};

/* It points into `kept`. One with no id is of something in progress. Fails with -EBADMSG or -ENOMEM. */
int kept_record_unpack(struct kept_record *result, const struct kept *kept, uint16_t run);
void kept_record_clear(struct kept_record *record);

/* A reply on the local socket is this, and then a struct kept for each record, each aligned to 8 bytes. */
struct kept_page {
	uint64_t format; /* kept_format() */
	uint64_t run;
	uint64_t next_id; /* the `after_id` of the next page; 0 on the last */
	uint64_t last_id;
	uint64_t complete_from_wall_ns; /* 0 if nothing is kept */
};

/* Differs between builds that cannot read each other's records. */
uint64_t kept_format(void);

static inline size_t kept_page_bytes(const struct kept *kept)
{
	return roundup(sizeof(*kept) + kept->size, sizeof(uint64_t));
}
