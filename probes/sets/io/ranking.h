/*
 * Rows of bytes by device, process and file. To make them fewer, a light file is added to one row for the
 * rest of its process, and a light process to one for the rest of its device. So no byte is lost.
 */
#pragma once

#include "base/table.h"
#include "probes/probe_set.h"

/* Kinds of row, beside the causes that have no file. */
#define IO_KIND_FILE "file"
#define IO_KIND_OTHER "other"
#define IO_KIND_OTHER_PROCESSES "other_processes"

#define IO_SUBJECT_TEXTS 10

/* What a row is about. Each is "" where there is none. */
union io_subject {
	struct {
		const char *device;
		struct cgroup_name name;
		const char *comm, *file, *kind;
	};
	const char *texts[IO_SUBJECT_TEXTS];
};

struct io_amount {
	uint64_t bytes[2]; /* read, and written */
	uint32_t pid;	   /* 0 if it is unknown, or there were several */
	uint32_t reserved;
};

struct io_row {
	const union io_subject *subject;
	struct io_amount amount;
};

/* The texts of rows, kept once however many rankings have them. Starts zeroed. */
struct io_subjects {
	struct table table;
	struct buffer key;
};

/* Starts zeroed, but for `subjects`. */
struct io_ranking {
	struct io_subjects *subjects;
	struct io_row *rows;
	size_t count, capacity;
};

/* Once every ranking has been cleared. */
void io_subjects_clear(struct io_subjects *subjects);
size_t io_subjects_bytes(const struct io_subjects *subjects);

/* These two fail only with -ENOMEM. The second takes the rows of a ranking that has the same `subjects`. */
int io_ranking_add(struct io_ranking *ranking, const union io_subject *subject,
		   const struct io_amount *amount);
int io_ranking_add_all(struct io_ranking *ranking, const struct io_ranking *more);

/*
 * Leaves each device `kept` rows of files at most, and as many for the rest of processes. They are then in
 * the order of the devices, and on each the heaviest is first.
 */
void io_ranking_fold(struct io_ranking *ranking, size_t kept);
void io_ranking_clear(struct io_ranking *ranking);
