/*
 * What a probe set is, and what it may ask of the rest of sonde. A set is a folder in probes/sets that
 * defines `const struct probe_set NAME_set`, and a line in sets.list.
 *
 *   load (helper thread) -> start -> on_event, tick, collect, draw ... -> stop -> unload (helper thread)
 *
 * Everything runs on the main thread unless it says otherwise.
 */
#pragma once

#include <bpf/libbpf.h>
#include <linux/capability.h>
#include <sys/types.h>

#include "base/log.h"
#include "config/setting.h"
#include "exporters/metrics.h"
#include "exporters/record.h"
#include "exporters/top_view.h"
#include "probes/event.h"

/* More than any set's own limits let it have. One beyond it is counted as lost. */
#define PROBE_TARGETS_MAX 512

/* The first labels of a metric that says who did it. probe_series() fills them in. */
#define WHO_LABELS                                                                                           \
	UNBOUNDED_LABEL("unit"), UNBOUNDED_LABEL("container_id"), UNBOUNDED_LABEL("pod_uid"),                \
		UNBOUNDED_LABEL("pid")
#define WHO_LABEL_COUNT 4

/* A capability that a set needs besides CAP_BPF and CAP_PERFMON. A table ends in { 0 }. */
struct capability_need {
	int capability;
	const char *purpose; /* completes "CAP_X is missing; it is needed ...": "to attach uprobes" */
	bool optional;	     /* without it the set does less, and sonde warns; otherwise the set fails */
};

/* Each is "" if there is none. */
struct cgroup_name {
	const char *unit;
	const char *container_id;
	const char *pod_uid;
	/* From the runtime's files, which are read just after the container starts. */
	const char *container, *pod, *namespace;
};

/* A running set. */
struct probe {
	const struct probe_set *set;
	const void *settings;	 /* the set's own struct; only `configure` sees it change */
	void *state;		 /* the set's own struct; zeroed before load */
	const char *scope;	 /* the cgroup directory that limits everything, or NULL */
	bool counting;		 /* there are metrics to count in */
	bool recording;		 /* some sink wishes for a record of every event */
	uint64_t slow_ns;	 /* `slower` in [events]; 0 if no records are kept. A reload may change it. */
	uint64_t keep_ns;	 /* `keep`, in the same way */
	uint64_t summary_bytes;	 /* the part of `memory` that is left for a set's own summary of the past */
	uint64_t floor_ns;	 /* of `wish.slowest` */
	bool interactive;	 /* someone is watching at a terminal */
	struct record_wish wish; /* of all sinks together; see probe_wants_record() */
	struct task_filter filter; /* events that fail it are of no use to anyone */
	bool own_view;		   /* set it in load to have `draw` called in place of printing records */
	struct metric **metrics;   /* in the order of the set's table; from start to stop, while counting */
};

struct probe_service;
struct record;
struct record_filter;

struct summary_request {
	const struct probe_set *set;
	const void *settings; /* with the set's own options */
	const struct record_filter *filter;
	bool json, wide;
	struct buffer
		*error; /* for the cause, if it fails with -EOPNOTSUPP for an option that it cannot honour */
	uint64_t start_ns; /* for the set to fill in: how far back its summary reaches, since 1970 */
};

struct probe_set {
	const char *name;
	const char *summary; /* one line: the question that it answers */

	/* `enabled` and `ring_size` are added to every set's section. */
	const struct setting *settings;
	const struct setting *trace_options; /* --NAME; these go into the same struct as the settings */
	size_t settings_size;
	size_t state_size;
	const char *ring_size; /* the default */

	const struct metric_spec *metrics;  /* ends in { 0 } */
	const struct field *fields;	    /* after the common ones; a table starts with PID and COMM */
	const struct field *running_fields; /* those of what `list_running` offers */
	const struct top_view *views;	    /* the tables on its page of `sonde top` */
	const struct capability_need *capabilities;
	bool timed;    /* its records have a duration, so --slower and --histogram apply */
	bool opt_in;   /* it is off unless a file turns it on, so that an older file starts nothing new */
	bool caseless; /* REGEX ignores case */
	/* No other set relies on its events, so they need not wait for it when it is flooded. */
	bool stands_alone;
	/* A host may have nothing for it. Its rings are small until it calls probe_expect_events(). */
	bool may_be_idle;
	const struct probe_service *const *services; /* that it uses; ends in NULL */

	/* Helper thread: opens, loads and attaches the BPF object. Fails through probe_fail(). */
	int (*load)(struct probe *probe);
	/* Helper thread: frees the state, also after a load that failed half way. */
	void (*unload)(struct probe *probe);
	/* Returns whether this counts in sonde_events_total. `event` is aligned to 8 bytes. */
	bool (*on_event)(struct probe *probe, const void *event, size_t size);

	/* The rest is optional. */
	/* For `sonde check`: fails, with the cause, if `load` would refuse the settings here. */
	int (*check)(const void *settings, struct buffer *cause);
	/* For `sonde trace`: fails, with the cause, if its options do not go with the settings. */
	int (*check_options)(const void *settings, struct buffer *cause);
	/* Sets up metrics and queues the first jobs. It is ready when those, and any they queue, are done. */
	int (*start)(struct probe *probe);
	/* After `start`, even one that failed, once the set's last job is done. Its services still run. */
	void (*stop)(struct probe *probe);
	/*
	 * Needed if some settings are marked `live`. A reload has changed only such ones, and replaced
	 * `probe->settings`. No job of the set's own is running, and later ones see the new settings. `old`
	 * is freed when this returns, so keep no pointer into it. The reload ends when the jobs that this
	 * queues are done. Return false, before changing anything, to have the set restarted after all.
	 */
	bool (*configure)(struct probe *probe, const void *old);
	/* About once a second. */
	void (*tick)(struct probe *probe, uint64_t now_ns);
	/* Before a scrape and before `sonde trace` exits, after the rings are drained. */
	void (*collect)(struct probe *probe);
	/* Somebody waits to write to a file that this set, or another, holds with file_hold_off_writers(). */
	void (*on_writer)(struct probe *probe);
	/* With `own_view`: a screen of text, once a second and at exit. */
	void (*draw)(struct probe *probe, struct buffer *out);
	/* Answers "set NAME QUESTION" on the local socket. After a negative errno, `reply` is the cause. */
	int (*answer)(struct probe *probe, char *question, struct buffer *reply);
	/* For `sonde doctor`, which cannot wait for traffic: lines of escaped text on what this has shown. */
	void (*put_findings)(struct probe *probe, struct buffer *out);
	/* For `sonde events --running`: calls probe_offer_running() for all that is in progress, in any
	 * order. */
	void (*list_running)(struct probe *probe);
	/*
	 * For `sonde events --id`: lines that follow the record's fields, such as record_draw_bar()'s. It
	 * runs in that command, where the set does not, so it has only the record. Escape any text from it.
	 */
	void (*explain)(const struct record *record, struct buffer *out);
	/* In `sonde events` too: whether a record passes those of `trace_options` that are marked `filters`.
	 */
	bool (*matches)(const void *settings, const struct record *record);
	/*
	 * In `sonde events --top`: prints what the daemon's `answer` made of "summary SINCE UNTIL", and
	 * returns how many rows that was. The times are nanoseconds since 1970, or 0 for no bound.
	 */
	int (*print_summary)(struct summary_request *request, const struct buffer *answer,
			     struct buffer *out);
	/* When sonde exits, if the set has left something at probe_heirloom(). */
	void (*free_heirloom)(void *heirloom);
};

/* ---- Loading: from `load` or a job ---- */

/* Keeps the cause and its remedy for the log, doctor and the status page. Returns `error`, made negative. */
int probe_fail(struct probe *probe, int error, const char *format, ...) _printf_(3, 4);

/* For NAME_bpf__open_opts(). */
const struct bpf_object_open_opts *probe_open_options(struct probe *probe);

/*
 * Gives an opened skeleton the ring, scope, filters and counters of probes/bpf/sonde.bpf.h, and the maps of
 * the set's services, and loads it. A set may load more objects at any time; they share all of those. It has
 * called probe_fail() if it fails.
 */
int probe_load(struct probe *probe, struct bpf_object_skeleton *skeleton);

/* Any thread. Call it before destroying a loaded skeleton, except in `unload`. */
void probe_forget(struct probe *probe, const struct bpf_object_skeleton *skeleton);

/*
 * Has the shared sys_exit program tail-call `program`, a loaded SYSCALL_PROGRAM, for these syscall keys,
 * until the set stops. If another set has one of them, every syscall pays for a second shared program. Call
 * it before probe_attach().
 */
int probe_hook_syscalls(struct probe *probe, struct bpf_program *program, const unsigned *keys, size_t count);

/* Attaches the skeleton's tracepoint programs. It has called probe_fail() if it fails. */
int probe_attach(struct probe *probe, struct bpf_object_skeleton *skeleton);
/* The same for just one of them. */
int probe_attach_program(struct probe *probe, const struct bpf_program *program, struct bpf_link **ret);

/* The kernel's BTF, without modules. Only from `load`, and valid until that returns. */
const struct btf *probe_kernel_btf(struct probe *probe);

/* Whether the kernel takes programs that use probes/bpf/typed.bpf.h. */
bool probe_has_typed_reads(struct probe *probe);

/* The number of arguments of a tracepoint that is built into the kernel, or -ENOENT. Only from `load`. */
int probe_tracepoint_arguments(struct probe *probe, const char *name);

/* Whether to use the tracepoints of socket calls in place of the syscall hook. Only from `load`. */
bool probe_has_socket_hooks(struct probe *probe);

/* Whether an fexit program on this kernel function may be worth attaching. Only from `load`. */
bool probe_may_follow_function(struct probe *probe, const char *name);

/* The flag with which a hash map takes its memory entry by entry, or 0 if that is unsafe. Only from `load`.
 */
unsigned probe_on_demand_flag(struct probe *probe);

/* For `sonde doctor`: a static text on which hooks the set has chosen. From `load` too. */
void probe_set_hooks(struct probe *probe, const char *text);

/* Any thread. Logs "SET: message". Below LOG_WARNING, only the daemon prints it. */
void probe_log(const struct probe *probe, int priority, const char *format, ...) _printf_(3, 4);

/* Any thread, from `load` to `stop`. The running service, which must be among the set's. */
struct probe *probe_service(const struct probe *probe, const struct probe_service *service);

/* From `start` to `stop`. The place for what a set hands on to itself when a reload restarts it; NULL at
 * first. */
void **probe_heirloom(struct probe *probe);

/* With `may_be_idle`: gives the set rings of its `ring_size`. Cheap to repeat. */
void probe_expect_events(struct probe *probe);

/* Overrides the set's `stands_alone`. */
void probe_set_stands_alone(struct probe *probe, bool alone);

/* ---- Slow work ---- */

/*
 * Runs `work` on a helper thread, then `done` (either may be NULL) on the main thread. A set's jobs run one
 * at a time, in order, and wait for no other set's. Once this has returned 0 both are certain to run, before
 * `stop`. Fails with -ESHUTDOWN while the set stops, and with -ENOBUFS when it has 1024 jobs.
 */
int probe_run_job(struct probe *probe, void (*work)(struct probe *probe, void *job),
		  void (*done)(struct probe *probe, void *job), void *job);

/* Work on other programs' files, which never returns if their file system hangs. So nothing waits for it. */
struct file_job {
	/* On a helper thread. It may touch only what `job` owns. */
	void (*work)(void *job);
	/* If the set has stopped, `probe` is NULL and this must only free `job`. Then `work` may not have
	 * run. */
	void (*done)(struct probe *probe, void *job);
	/* Optional; called once at most. It has stopped making progress, though it may yet be done. */
	void (*on_stuck)(struct probe *probe, void *job);
};

/* `how` is static. `device` is that of the file system most at risk: a hung one holds only a few threads. */
int probe_run_file_job(struct probe *probe, dev_t device, const struct file_job *how, void *job);

/*
 * The same, but blocks until `done` has been called, which suits only `sonde trace`. -EINPROGRESS: it is
 * stuck, and if it ever ends `done` gets a NULL `probe`. After any other failure nothing of `how` is called.
 */
int probe_await_file_job(struct probe *probe, dev_t device, const struct file_job *how, void *job);

/* ---- Counting ---- */

/*
 * While counting: the series of the set's metric number `metric`. If its labels start with WHO_LABELS, those
 * come from `task` (NULL when unknown) and `values` has the rest. A repeat costs one hash of the values.
 */
struct series *probe_series(struct probe *probe, size_t metric, const struct task_id *task,
			    const char *const *values);

/* For an event that counts in several series which share their WHO_LABELS and their next `count` values. */
struct series_stem {
	struct series_hash hash;
	bool hashed;
	uint64_t cgroup_id;
	uint32_t pid;
};

struct series_stem probe_series_stem(struct probe *probe, const struct task_id *task,
				     const char *const *values, size_t count);

/*
 * As probe_series(), but a repeat costs no hash. `rest` is a number that stands for the values after the
 * stem's: within one metric, equal numbers must mean equal values.
 */
struct series *probe_series_from(struct probe *probe, size_t metric, const struct series_stem *stem,
				 uint64_t rest, const char *const *values);

/* For a set whose events are not one for one with what sonde_events_total counts. */
void probe_count_events(struct probe *probe, uint64_t count);

/* A loss that user space noticed. Those in the kernel are counted by sonde_lose(). */
void probe_count_lost(struct probe *probe, enum loss_reason reason, uint64_t count);

/* Its losses so far, those in the kernel and those that its services share included. */
uint64_t probe_lost(struct probe *probe, enum loss_reason reason);

/*
 * What the set is attached to, or could not attach to: for sonde_probe_set_targets, doctor and the status
 * page. The text has the details, or the cause and its remedy. A known `name` is replaced. Does not log.
 */
void probe_set_target(struct probe *probe, const char *name, bool attached, const char *format, ...)
	_printf_(4, 5);
void probe_remove_target(struct probe *probe, const char *name);

/* Never NULL, and valid until the hook returns. */
const struct cgroup_name *probe_cgroup_name(struct probe *probe, uint64_t cgroup_id);

/* ---- Records ---- */

#define RECORD_SERIES_MAX 3
/* In a kept record, a longer text loses its middle. */
#define KEPT_TEXT_BYTES_MAX 1024

/*
 * The daemon keeps a record that is slow, or that failed and is not `routine`. It samples them by the fields
 * that the set marks as FIELD_OUTCOME and FIELD_KIND.
 */
struct record {
	uint64_t time_ns;	    /* when it ended */
	const struct task_id *task; /* NULL when unknown */
	bool failed;		    /* for -x */
	struct value duration;	    /* for --slower and --histogram; null when unknown */
	struct value subject;	    /* the text that REGEX matches */
	struct value other_subject; /* a second form of it, if there is one */
	const struct value *values; /* one for each of the set's fields */

	bool routine;	 /* a failure that is not worth keeping, such as a 404 */
	bool notable;	 /* it is kept as if it were slow */
	bool open_ended; /* it lasts as long as its client likes, as a WebSocket does, so it is never kept as
			    slow */
	/* No event, but something that spans them, such as a transaction. It is kept if slow, and not traced.
	 */
	bool uncounted;
	/* Histograms that have just observed `duration`. If the record is kept, it becomes their exemplar. */
	struct series *series[RECORD_SERIES_MAX];
};

static inline uint64_t record_duration_ns(const struct record *record)
{
	return record->duration.type == VALUE_NULL ? 0 : record->duration.number;
}

/*
 * The cheap test before making a record. In it, as in sonde_wants_record(), a routine failure counts as none.
 * Just as the floor falls, it can want a record whose details the kernel left out. Those are then null.
 */
static inline bool probe_wants_record(const struct probe *probe, bool failed, uint64_t duration_ns)
{
	return RECORD_WISHED(probe->wish, failed, duration_ns, probe->floor_ns);
}

/* Whether some sink would take this record, filters and all. Its `values` are not looked at. */
bool probe_record_wanted(struct probe *probe, const struct record *record);

/* Gives a record to each sink that wants it. So filtering in the kernel is only for speed. */
void probe_offer(struct probe *probe, const struct record *record);

/* From `list_running`. `time_ns` is when it began, `duration` its age, and `values` follow `running_fields`.
 */
void probe_offer_running(struct probe *probe, const struct record *record);
