/* Gets a set's BPF objects into the kernel, joined to the maps that sonde provides. */
#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "probes/core/capabilities.h"
#include "probes/core/instance.h"
#include "probes/host/scheduler.h"
#include "probes/host/uprobe.h"

#define INITIAL_PID_NAMESPACE 0xEFFFFFFCU
/* The ring of a set that has found nothing to watch. It wakes sonde as if it had only 1 KiB. */
#define FIRST_RING_BYTES ((size_t)256 * 1024)
#define FIRST_RING_SHIFT 10

int probe_fail(struct probe *probe, int error, const char *format, ...)
{
	struct instance *instance = instance_of(probe);
	char text[sizeof(instance->failure)];
	va_list arguments;

	/* Through a copy, since an argument may be the last failure. */
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	memcpy(instance->failure, text, sizeof(text));
	return error ? -abs(error) : -EINVAL;
}

static int fail_in_kernel(struct probe *probe, int error, const char *what)
{
	const char *remedy =
		"run sonde with SONDE_DEBUG=1 in its environment for the kernel's reason, and report that";

	if (error == -EPERM)
		remedy =
			"check that no seccomp filter, security module, user namespace or kernel lockdown forbids bpf(), and before Linux 5.11 that LimitMEMLOCK= is infinity";
	else if (error == -ENOMEM)
		remedy = "lower ring_size and the sizes of the set's tables, or raise the unit's MemoryMax=";
	else if (error == -EMFILE || error == -ENFILE)
		remedy = "raise the limit on open files (LimitNOFILE=)";
	else if (error == -ENOSYS)
		remedy = "use a kernel built with CONFIG_BPF_SYSCALL=y";
	return probe_fail(probe, error, "cannot %s: %s; %s", what, strerror(-error), remedy);
}

static int create_map(int *fd, enum bpf_map_type type, const char *name, size_t value_size, size_t entries)
{
	*fd = bpf_map_create(type, name, sizeof(__u32), value_size, entries, NULL);
	return MIN(*fd, 0);
}

int loader_set_scope(struct instance *instance)
{
	_cleanup_close_ int directory = open(instance->scope, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	struct stat status;
	__u32 key = 0;
	int r;

	if (directory < 0 || fstat(directory, &status) < 0)
		return -errno;
	r = bpf_map_update_elem(instance->scope_fd, &key, &directory, BPF_ANY);
	if (r == 0)
		instance->scope_id = status.st_ino;
	return r;
}

void loader_set_floor(struct instance *instance, uint64_t floor_ns)
{
	if (floor_ns != instance->probe.floor_ns &&
	    bpf_map_update_elem(instance->dials_fd, &(__u32){ DIAL_FLOOR_NS }, &floor_ns, BPF_ANY) == 0)
		instance->probe.floor_ns = floor_ns;
}

static int create_maps(struct instance *instance)
{
	return create_map(&instance->losses_fd, BPF_MAP_TYPE_PERCPU_ARRAY, "sonde_losses", sizeof(__u64),
			  LOSS_REASONS)
		       ?: create_map(&instance->dials_fd, BPF_MAP_TYPE_ARRAY, "sonde_dials", sizeof(__u64), DIALS)
		       ?: create_map(&instance->scope_fd, BPF_MAP_TYPE_CGROUP_ARRAY, "sonde_scope",
				     sizeof(__u32), 1);
}

static int set_wake_shift(struct instance *instance, uint64_t shift)
{
	return bpf_map_update_elem(instance->dials_fd, &(__u32){ DIAL_RING_SHIFT }, &shift, BPF_ANY);
}

static int create_rings(struct instance *instance)
{
	/* A service's events are rare, and keep their order in one ring without a time. */
	size_t group = instance->slot->service ? 0 : instance->ring_cpus;
	size_t size = sysconf(_SC_PAGESIZE);
	int cpus = libbpf_num_possible_cpus();

	if (cpus < 0)
		return cpus;
	while (size < instance->settings->ring_size)
		size *= 2;
	instance->rings_are_due = instance->probe.set->may_be_idle && size > FIRST_RING_BYTES;
	return rings_open(&instance->rings, group ? (cpus + group - 1) / group : 1, size,
			  instance->rings_are_due ? FIRST_RING_BYTES : 0)
		       ?: set_wake_shift(instance,
					 instance->rings_are_due ? FIRST_RING_SHIFT : __builtin_ctzl(size));
}

void probe_expect_events(struct probe *probe)
{
	struct instance *instance = instance_of(probe);
	int r;

	if (!instance->rings_are_due)
		return;
	instance->rings_are_due = false;
	r = rings_grow(&instance->rings);
	r = r ?: set_wake_shift(instance, __builtin_ctzl(instance->rings.size));
	if (r < 0)
		probe_log(probe, LOG_WARNING,
			  "cannot enlarge its ring to ring_size, so a burst of events may be lost: %s",
			  strerror(-r));
}

/* Events carry the kernel's monotonic time, and are drained by comparing it with ours. */
static bool clock_is_shifted(void)
{
	_cleanup_buffer_ struct buffer offsets = { 0 };
	const char *line;

	buffer_read_file(&offsets, "/proc/self/timens_offsets", 4096);
	line = buffer_string(&offsets);
	return strcspn(line, "123456789") < strcspn(line, "\n");
}

int loader_prepare(struct instance *instance)
{
	struct probe *probe = &instance->probe;
	int r = hooks_check(probe) ?: capabilities_check(probe);

	if (r < 0)
		return r;
	if (access(KERNEL_BTF_PATH, F_OK) < 0)
		return probe_fail(
			probe, ENOENT,
			"this kernel has no BTF (" KERNEL_BTF_PATH
			"); use one built with CONFIG_DEBUG_INFO_BTF=y, as those of the main distributions are, and in a container mount /sys");
	if (clock_is_shifted())
		return probe_fail(
			probe, EINVAL,
			"sonde is in a time namespace whose monotonic clock is not the kernel's; run it outside");
	r = create_maps(instance);
	if (r < 0)
		return fail_in_kernel(probe, r, "create a BPF map");
	r = create_rings(instance);
	if (r == -EINVAL && libbpf_probe_bpf_map_type(BPF_MAP_TYPE_RINGBUF, NULL) == 0)
		return probe_fail(probe, r, "this kernel has no BPF ring buffers; use Linux 5.10 or later");
	if (r < 0)
		return fail_in_kernel(probe, r, "create a BPF ring buffer");
	r = instance->scope ? loader_set_scope(instance) : 0;
	if (r < 0)
		return probe_fail(probe, r, "cannot use the cgroup %s: %s; name a directory of cgroup v2",
				  instance->scope, strerror(-r));
	return 0;
}

const struct bpf_object_open_opts *probe_open_options(struct probe *probe)
{
	return &instance_of(probe)->owner->open_options;
}

const struct btf *probe_kernel_btf(struct probe *probe)
{
	struct instance *instance = instance_of(probe);

	if (!instance->kernel_btf)
		instance->kernel_btf = btf__parse_raw(KERNEL_BTF_PATH);
	return instance->kernel_btf;
}

static uint64_t skipped_runs(int fd)
{
	struct bpf_prog_info info = { 0 };
	__u32 size = sizeof(info);

	return bpf_obj_get_info_by_fd(fd, &info, &size) == 0 ? info.recursion_misses : 0;
}

static void remember_program(struct instance *instance, const void *object, int fd)
{
	pthread_mutex_lock(&instance->programs_lock);
	if (fd >= 0 && instance->program_count < INSTANCE_PROGRAMS_MAX)
		instance->programs[instance->program_count++] =
			(struct program){ object, fd, skipped_runs(fd) };
	pthread_mutex_unlock(&instance->programs_lock);
}

void probe_forget(struct probe *probe, const struct bpf_object_skeleton *skeleton)
{
	struct instance *instance = instance_of(probe);

	pthread_mutex_lock(&instance->programs_lock);
	for (size_t i = instance->program_count; i-- > 0;) {
		struct program *program = &instance->programs[i];

		if (program->object != skeleton)
			continue;
		instance->skipped_by_forgotten += skipped_runs(program->fd);
		*program = instance->programs[--instance->program_count];
	}
	pthread_mutex_unlock(&instance->programs_lock);
}

uint64_t loader_skipped(struct instance *instance)
{
	uint64_t total;

	pthread_mutex_lock(&instance->programs_lock);
	total = instance->skipped_by_forgotten;
	for (const struct program *program = instance->programs;
	     program < instance->programs + instance->program_count; program++)
		total += MAX(skipped_runs(program->fd), program->skipped_before) - program->skipped_before;
	pthread_mutex_unlock(&instance->programs_lock);
	return total;
}

static int set_constants(struct instance *instance, struct bpf_object *object)
{
	struct bpf_map *map = bpf_object__find_map_by_name(object, ".rodata.sonde");
	struct sonde_config config = {
		.filter = instance->probe.filter,
		.wish = instance->probe.wish,
		.recording = instance->probe.recording,
		.scoped = instance->probe.scope != NULL,
		.ring_cpus = instance->rings.is_direct ? 0 : instance->ring_cpus,
		.lag_ns = scheduler_lag_ns(),
	};
	struct stat namespace;

	if (stat("/proc/self/ns/pid", &namespace) == 0 && namespace.st_ino != INITIAL_PID_NAMESPACE)
		config.pid_namespace = namespace.st_ino;
	return map ? bpf_map__set_initial_value(map, &config, sizeof(config)) : 0;
}

static int share_map(struct bpf_object *object, const char *name, int fd)
{
	struct bpf_map *map = bpf_object__find_map_by_name(object, name);

	return map ? bpf_map__reuse_fd(map, fd) : 0;
}

static int share_maps(struct instance *instance, struct bpf_object *object)
{
	int r = share_map(object, "sonde_ring", instance->rings.rings[0].fd);

	r = r ?: share_map(object, "sonde_rings", instance->rings.array_fd);
	r = r ?: share_map(object, "sonde_losses", instance->losses_fd);
	r = r ?: share_map(object, "sonde_dials", instance->dials_fd);
	r = r ?: share_map(object, "sonde_scope", instance->scope_fd);
	for (size_t i = 0; i < SERVICES_MAX; i++) {
		const struct instance *service = instance->services[i].instance;

		for (size_t j = 0; service && j < SERVICE_MAPS_MAX && service->lent[j]; j++)
			r = r
				    ?: share_map(object, bpf_map__name(service->lent[j]),
						 bpf_map__fd(service->lent[j]));
	}
	return r;
}

int service_lend_map(struct probe *service, const struct bpf_map *map)
{
	const struct bpf_map **lent = instance_of(service)->lent;

	for (size_t i = 0; i < SERVICE_MAPS_MAX; i++) {
		if (!lent[i]) {
			lent[i] = map;
			return 0;
		}
	}
	return probe_fail(service, E2BIG, "it lends more than %d maps", SERVICE_MAPS_MAX);
}

/*
 * Where the kernel lacks bpf_rdonly_cast(), libbpf looks for it in the modules. Without CAP_SYS_ADMIN that
 * fails, and libbpf 1.1 then refuses the whole object. But it searches them only once for each object, so a
 * search that nothing depends on comes first.
 */
static void spend_module_search(struct probe *probe, struct bpf_object *object)
{
	if (btf__find_by_name_kind(bpf_object__btf(object), "bpf_rdonly_cast", BTF_KIND_FUNC) > 0 &&
	    !probe_has_typed_reads(probe))
		bpf_program__set_attach_target(bpf_object__next_program(object, NULL), 0,
					       "sonde_no_such_function");
}

int probe_load(struct probe *probe, struct bpf_object_skeleton *skeleton)
{
	struct instance *instance = instance_of(probe);
	struct bpf_program *program;
	int r = set_constants(instance, *skeleton->obj);

	spend_module_search(probe, *skeleton->obj);
	if (r == 0)
		r = share_maps(instance, *skeleton->obj);
	if (r == 0)
		r = uprobe_prepare(*skeleton->obj);
	if (r == 0)
		r = bpf_object__load_skeleton(skeleton);
	if (r < 0)
		return fail_in_kernel(probe, r, "load the BPF programs");
	bpf_object__for_each_program (program, *skeleton->obj)
		remember_program(instance, skeleton, bpf_program__fd(program));
	return 0;
}

int probe_hook_syscalls(struct probe *probe, struct bpf_program *program, const unsigned *keys, size_t count)
{
	struct instance *instance = instance_of(probe);
	struct syscalls *syscalls = &instance->owner->syscalls;
	int fd = syscalls_hook(syscalls, probe_open_options(probe), instance, bpf_program__fd(program), keys,
			       count);

	if (fd < 0)
		return fail_in_kernel(probe, fd, "hook the syscalls");
	bpf_program__set_autoattach(program, false);
	for (size_t i = 0; i < instance->program_count; i++)
		if (instance->programs[i].fd == fd)
			return 0;
	remember_program(instance, syscalls, fd);
	return 0;
}

int probe_attach(struct probe *probe, struct bpf_object_skeleton *skeleton)
{
	int r = bpf_object__attach_skeleton(skeleton);

	return r < 0 ? fail_in_kernel(probe, r, "attach the BPF programs") : 0;
}

int probe_attach_program(struct probe *probe, const struct bpf_program *program, struct bpf_link **ret)
{
	*ret = bpf_program__attach(program);
	return *ret ? 0 : fail_in_kernel(probe, -errno, "attach the BPF programs");
}

void loader_release(struct instance *instance)
{
	syscalls_release(&instance->owner->syscalls, instance);
	instance->program_count = 0;
	rings_close(&instance->rings);
	closep(&instance->losses_fd);
	closep(&instance->dials_fd);
	closep(&instance->scope_fd);
}
