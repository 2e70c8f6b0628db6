/*
 * Runs the daemon's keeper of records on a test clock, through two days of steady faults and floods.
 *
 *   kept_day [SECTION.KEY=VALUE]...
 *
 * Prints JSON lines: one for each hour, with what was made and the memory in use, and then the kept records.
 */
#include <err.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/keeper.h"

#define MINUTES (2 * 24 * 60)
#define START_NS (3600 * NS_PER_S)
#define WALL_OFFSET_NS (UINT64_C(1740787200) * NS_PER_S - START_NS) /* 2025-03-01 */
#define FIELDS_MAX 64

static uint64_t now_ns = START_NS, failures;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's name */
int __wrap_clock_gettime(clockid_t clock, struct timespec *time);

int __wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
	uint64_t ns = now_ns + (clock == CLOCK_REALTIME ? WALL_OFFSET_NS : 0);

	*time = (struct timespec){ (time_t)(ns / NS_PER_S), (long)(ns % NS_PER_S) };
	return 0;
}
/* NOLINTEND(bugprone-reserved-identifier) */

struct made {
	const char *set, *unit, *comm;
	const char *text; /* its kind, and the text for REGEX */
	const char *error;
	uint64_t duration_ns;
};

static void make(struct keeper *keeper, struct made made)
{
	const struct probe_set *const *set = probe_sets;
	struct value values[FIELDS_MAX] = { 0 };
	struct task_id task = { .pid = 1000, .tid = 1000 };
	struct record record = {
		.time_ns = now_ns += NS_PER_US,
		.task = &task,
		.failed = made.error,
		.duration = made.duration_ns ? DURATION_VALUE(made.duration_ns) : NULL_VALUE,
		.subject = text_value(made.text),
		.values = values,
	};

	while (strcmp((*set)->name, made.set) != 0)
		set++;
	for (const struct field *field = (*set)->fields; !ends_fields(field); field++)
		values[field - (*set)->fields] = field->role == FIELD_KIND	? record.subject
						 : field->role == FIELD_OUTCOME ? text_value(made.error)
										: UINT_VALUE(4096);
	strncpy(task.comm, made.comm, COMM_SIZE - 1);
	failures += record.failed;
	keeper->sink.take(&keeper->sink, *set, &record,
			  &(struct cgroup_name){ made.unit, "", "", "", "", "" });
}

static void make_steady_faults(struct keeper *keeper, unsigned *seed)
{
	char text[128];

	for (int i = 0; i < 200; i++) {
		snprintf(text, sizeof(text),
			 "SELECT id, total FROM orders_%d WHERE customer = ? ORDER BY made DESC", i % 20);
		make(keeper, (struct made){ "mysql", "db.service", "mariadbd", text, i % 4 ? NULL : "1213",
					    1 + rand_r(seed) % (150 * NS_PER_MS) });
		make(keeper, (struct made){ "io", "db.service", "mariadbd", "nvme0n1", NULL,
					    1 + rand_r(seed) % NS_PER_MS });
		make(keeper,
		     (struct made){ "opens", "app.service", "app", "/var/log/app/debug.log", "EROFS" });
	}
}

/* Of one path, of many, of ever slower statements, and of many process names in a few units. */
static void make_flood(struct keeper *keeper, int minute)
{
	char text[64], unit[32];

	for (int i = 0; minute % 120 == 0 && i < 50000; i++) {
		snprintf(text, sizeof(text), "/home/someone/projects/%d/%d", minute, i);
		make(keeper,
		     (struct made){ "opens", "session-1.scope", "find", i % 2 ? text : "/root", "EACCES" });
	}
	for (int i = 0; minute % 20 == 0 && i < 1500; i++) {
		snprintf(text, sizeof(text), "n%d", i);
		snprintf(unit, sizeof(unit), "job-%d.scope", i % 3);
		make(keeper, (struct made){ "opens", unit, text, "/etc/shadow", "EACCES" });
		make(keeper, (struct made){ "mysql", "db.service", "mariadbd", "UPDATE stock SET n = n - ?",
					    NULL, NS_PER_S + i });
	}
}

static void print_hour(const struct keeper *keeper)
{
	_cleanup_buffer_ struct buffer memory = { 0 };
	const struct kept_usage *usage = kept_store_usage(keeper->store);
	uint64_t lost = 0;

	for (size_t i = 0; i < probe_set_count; i++)
		lost += usage->sources[i].lost;
	if (buffer_read_file(&memory, "/proc/self/statm", 4096) < 0)
		errx(1, "cannot read /proc/self/statm");
	printf("{\"failures\":%ju,\"lost\":%ju,\"bytes\":%zu,\"resident\":%ld}\n", (uintmax_t)failures,
	       (uintmax_t)lost, usage->bytes,
	       strtol(strchr(buffer_string(&memory), ' '), NULL, 10) * sysconf(_SC_PAGESIZE));
	failures = 0;
}

static void print_record(void *keeper, const struct kept *kept)
{
	_cleanup_buffer_ struct buffer line = { 0 };

	rows_put(&(struct row_style){ .json = true }, &keeper_unpack(keeper, kept)->row, &line);
	fputs(buffer_string(&line), stdout);
}

int main(int argc, char **argv)
{
	_cleanup_buffer_ struct buffer error = { 0 };
	struct metrics *metrics = metrics_new();
	struct keeper *keeper = keeper_new(metrics);
	struct settings_sources sources = { 0 };
	struct settings settings = { 0 };
	unsigned seed = 1;

	for (int i = 1; i < argc; i++)
		settings_sources_add(&sources, 'o', argv[i]);
	if (settings_load(&settings, &sources, &error) < 0)
		errx(2, "%s", buffer_string(&error));
	keeper_configure(keeper, &settings);
	for (int minute = 0; minute < MINUTES; minute++) {
		make_steady_faults(keeper, &seed);
		make_flood(keeper, minute);
		make(keeper, (struct made){ "opens", "rare.service", "rare", "/etc/rare/key.pem", "EACCES" });
		make_flood(keeper, minute);
		now_ns = START_NS + (minute + 1) * MINUTE_NS;
		keeper->sink.on_drained(&keeper->sink, now_ns);
		if (minute % 60 == 59)
			print_hour(keeper);
	}
	kept_store_list(keeper->store, &(struct kept_query){ 0 }, SIZE_MAX, print_record, keeper);
	keeper_free(keeper);
	metrics_free(metrics);
	settings_clear(&settings);
	return 0;
}
