#include "probes/sockets/capture.h"

#include <bpf/bpf.h>
#include <errno.h>

#include "base/cleanup.h"
#include "probes/bpf/syscall_keys.h"
#include "probes/host/map_walk.h"
#include "probes/sockets/capture.skel.h"
#include "probes/sockets/servers.h"

/* Calls that can be inside OpenSSL at once, and the entries of an LRU map that each CPU sets aside. */
#define TLS_CALLS_MAX 4096
#define LRU_ENTRIES_PER_CPU 128

struct capture {
	struct capture_bpf *bpf;
	bool by_socket; /* or else by syscall */
	struct bpf_link *entry_link, *close_link, *send_link, *receive_link;
	struct registration {
		struct probe *probe; /* NULL if the place is free */
		struct capture_protocol protocol;
	} registrations[CAPTURE_PROTOCOLS_MAX];
};

static struct capture *capture_of(const struct probe *probe)
{
	return probe_service(probe, &capture_service)->state;
}

static struct server_name *names_of(const struct capture *capture, size_t place)
{
	return &capture->bpf->bss->server_names[place * CAPTURE_SERVER_NAMES_MAX];
}

/* Puts a protocol's programs in the tables, or with NULL takes them out. None is asked before it can take. */
static int set_programs(struct capture *capture, __u32 place, const struct capture_protocol *protocol)
{
	const struct capture_programs none = { 0 }, *programs = protocol ? &protocol->programs : &none;
	const struct {
		const struct bpf_map *table;
		__u32 key;
		const struct bpf_program *program;
	} rows[] = {
		{ capture->bpf->maps.capture_on_entry, CAPTURE_ASK(place),
		  protocol && protocol->wants_write_starts ? programs->entry : NULL },
		{ capture->bpf->maps.capture_on_exit, CAPTURE_TAKE(place), programs->call },
		{ capture->bpf->maps.capture_on_tls, CAPTURE_TAKE(place), programs->tls_call },
		{ capture->bpf->maps.capture_on_tls, CAPTURE_ASK(place), programs->tls_ask },
		{ capture->bpf->maps.capture_on_exit, CAPTURE_ASK(place), programs->ask },
	};

	for (size_t i = 0; i < ELEMENTSOF(rows); i++) {
		int table = bpf_map__fd(rows[i].table),
		    fd = rows[i].program ? bpf_program__fd(rows[i].program) : -1;

		if (!rows[i].program)
			bpf_map_delete_elem(table, &rows[i].key);
		else if (bpf_map_update_elem(table, &rows[i].key, &fd, BPF_ANY) < 0)
			return -errno;
	}
	return 0;
}

static int attach_to(const struct capture *capture, const char *tracepoint, struct bpf_link **link)
{
	if (!*link)
		*link = bpf_program__attach_raw_tracepoint(capture->bpf->progs.capture_socket, tracepoint);
	return *link ? 0 : -errno;
}

/* A client's clock starts as its write does, and stops at its close if it gives up. */
static int update_client_hooks(struct capture *capture)
{
	bool wanted = false;

	for (size_t i = 0; i < CAPTURE_PROTOCOLS_MAX; i++)
		wanted |= capture->registrations[i].protocol.wants_write_starts;
	if (!wanted) {
		bpf_link__destroy(TAKE_PTR(capture->entry_link));
		bpf_link__destroy(TAKE_PTR(capture->close_link));
		return 0;
	}
	if (!capture->entry_link)
		capture->entry_link = bpf_program__attach(capture->bpf->progs.capture_entry);
	if (!capture->entry_link)
		return -errno;
	/* It stays set, since the program may still be running there after its link has gone. */
	capture->bpf->bss->closes_are_hooked = capture->by_socket;
	return capture->by_socket ? attach_to(capture, "sys_exit", &capture->close_link) : 0;
}

/* A tail call reaches only a program of its caller's kind. */
static int retype_for_syscalls(struct bpf_program *program)
{
	return bpf_program__set_type(program, BPF_PROG_TYPE_TRACING)
		       ?: bpf_program__set_expected_attach_type(program, BPF_TRACE_RAW_TP)
		       ?: bpf_program__set_attach_target(program, 0, "sys_exit");
}

int capture_prepare(struct probe *probe, struct capture_programs programs)
{
	bool by_socket = capture_of(probe)->by_socket;
	int r = by_socket ? 0 : retype_for_syscalls(programs.ask) ?: retype_for_syscalls(programs.call);

	probe_set_hooks(probe,
			by_socket ? "sock_send_length and sock_recv_length, which only socket calls pay for"
				  : "sys_exit, which every syscall pays for");
	return r < 0 ? probe_fail(probe, r, "cannot fit its programs to the syscall hook: %s", strerror(-r))
		     : 0;
}

/* A socket that no protocol would have may be the newcomer's. The others know theirs without a mark. */
static int clear_marks(const struct capture *capture)
{
	return map_zero(capture->bpf->maps.socket_marks);
}

int capture_look_for_servers(struct probe *probe)
{
	const struct capture *capture = capture_of(probe);

	for (size_t place = 0; place < CAPTURE_PROTOCOLS_MAX; place++) {
		const struct registration *registration = &capture->registrations[place];

		if (registration->probe == probe && registration->protocol.server_names[0])
			return servers_look_for(probe, names_of(capture, place),
						registration->protocol.on_server);
	}
	return 0;
}

int capture_register(struct probe *probe, const struct capture_protocol *protocol)
{
	struct capture *capture = capture_of(probe);
	size_t place = 0;
	int r;

	while (place < CAPTURE_PROTOCOLS_MAX && capture->registrations[place].probe)
		place++;
	if (place == CAPTURE_PROTOCOLS_MAX)
		return probe_fail(probe, EUSERS, "at most %d sets can read sockets at once; turn one off",
				  CAPTURE_PROTOCOLS_MAX);
	capture->registrations[place] = (struct registration){ probe, *protocol };
	server_names_compile(protocol->server_names, names_of(capture, place));
	r = update_client_hooks(capture);
	r = r ?: set_programs(capture, place, protocol);
	r = r ?: clear_marks(capture);
	r = r ?: capture_look_for_servers(probe);
	return r < 0 ? probe_fail(probe, r, "cannot join the capture of sockets: %s", strerror(-r)) : 0;
}

void capture_unregister(struct probe *probe)
{
	struct capture *capture = capture_of(probe);

	for (size_t place = 0; place < CAPTURE_PROTOCOLS_MAX; place++) {
		if (capture->registrations[place].probe != probe)
			continue;
		capture->registrations[place] = (struct registration){ 0 };
		memset(names_of(capture, place), 0, CAPTURE_SERVER_NAMES_MAX * sizeof(struct server_name));
		set_programs(capture, place, NULL);
		update_client_hooks(capture);
	}
}

int capture_look_again(const struct probe *probe)
{
	return clear_marks(capture_of(probe));
}

struct tls_programs capture_tls_programs(const struct probe *probe)
{
	const struct capture_bpf *bpf = capture_of(probe)->bpf;

	return (struct tls_programs){
		.read = bpf->progs.tls_read,
		.write = bpf->progs.tls_write,
		.read_ex = bpf->progs.tls_read_ex,
		.write_ex = bpf->progs.tls_write_ex,
		.leave = bpf->progs.tls_return,
	};
}

static int lend_maps(struct probe *probe, const struct capture_bpf *bpf)
{
	const struct bpf_map *maps[] = {
		bpf->maps.socket_marks,	  bpf->maps.capture_calls,   bpf->maps.tls_calls,
		bpf->maps.tls_sessions,	  bpf->maps.capture_on_exit, bpf->maps.capture_on_entry,
		bpf->maps.capture_on_tls, bpf->maps.tls_threads,     bpf->maps.process_ends,
	};
	int r = 0;

	for (size_t i = 0; r == 0 && i < ELEMENTSOF(maps); i++)
		r = service_lend_map(probe, maps[i]);
	return r;
}

static int hook_syscalls(struct probe *probe, struct bpf_program *program)
{
	static const unsigned syscalls[] = {
		SYSCALL_READ,	  SYSCALL_WRITE,    SYSCALL_READV,    SYSCALL_WRITEV,
		SYSCALL_PREADV2,  SYSCALL_PWRITEV2, SYSCALL_RECVFROM, SYSCALL_SENDTO,
		SYSCALL_RECVMSG,  SYSCALL_SENDMSG,  SYSCALL_RECVMMSG, SYSCALL_SENDMMSG,
		SYSCALL_SENDFILE, SYSCALL_UMASK,    SYSCALL_LISTEN,   SYSCALL_CLOSE,
	};

	return probe_hook_syscalls(probe, program, syscalls, ELEMENTSOF(syscalls));
}

static int hook_sockets(struct probe *probe, struct capture *capture)
{
	int r = attach_to(capture, "sock_send_length", &capture->send_link)
			?: attach_to(capture, "sock_recv_length", &capture->receive_link);

	return r < 0 ? probe_fail(probe, r, "cannot hook the calls on sockets: %s", strerror(-r)) : 0;
}

static int load(struct probe *probe)
{
	bool typed = probe_has_typed_reads(probe), by_socket = probe_has_socket_hooks(probe);
	unsigned tls_entries = TLS_CALLS_MAX + LRU_ENTRIES_PER_CPU * MAX(libbpf_num_possible_cpus(), 1);
	struct capture *capture = probe->state;
	struct capture_bpf *bpf = capture->bpf = capture_bpf__open_opts(probe_open_options(probe));
	int r;

	if (!bpf)
		return probe_fail(probe, errno, "cannot open the BPF object: %m");
	bpf_map__set_max_entries(bpf->maps.tls_calls, tls_entries);
	bpf_map__set_max_entries(bpf->maps.tls_threads, tls_entries);
	bpf_map__set_max_entries(bpf->maps.tls_sessions, tls_entries);
	bpf_program__set_autoload(bpf->progs.capture_syscall, !typed);
	bpf_program__set_autoload(bpf->progs.capture_typed, typed && !by_socket);
	bpf_program__set_autoload(bpf->progs.capture_socket, by_socket);
	bpf_program__set_autoload(bpf->progs.capture_exec, by_socket);
	bpf_program__set_autoload(bpf->progs.capture_listen, by_socket);
	capture->by_socket = by_socket;
	bpf_program__set_autoattach(bpf->progs.capture_entry, false);
	r = probe_load(probe, bpf->skeleton);
	r = r ?: lend_maps(probe, bpf);
	if (r == 0)
		r = by_socket ? hook_sockets(probe, capture)
			      : hook_syscalls(probe,
					      typed ? bpf->progs.capture_typed : bpf->progs.capture_syscall);
	return r ?: probe_attach(probe, bpf->skeleton);
}

static void unload(struct probe *probe)
{
	struct capture *capture = probe->state;

	bpf_link__destroy(capture->send_link);
	bpf_link__destroy(capture->receive_link);
	capture_bpf__destroy(capture->bpf);
}

static bool on_event(struct probe *probe, const void *data, size_t size _unused_)
{
	const struct server_event *event = data;
	struct capture *capture = probe->state;

	for (size_t place = 0; event->pid && place < CAPTURE_PROTOCOLS_MAX; place++) {
		const struct registration *registration = &capture->registrations[place];

		if (server_names_include(names_of(capture, place), event->comm))
			registration->protocol.on_server(registration->probe, (pid_t)event->pid, event->comm);
	}
	return false;
}

const struct probe_service capture_service = {
	.set = {
		.name = "socket capture",
		.state_size = sizeof(struct capture),
		.ring_size = "16K",
		.stands_alone = true,
		.load = load,
		.unload = unload,
		.on_event = on_event,
	},
	.shares_losses = true,
};
