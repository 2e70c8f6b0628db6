/*
 * Follows requests into the applications behind nginx, by their sockets alone. A thread's turn begins when it
 * reads from a socket that its process accepted. What it writes to that socket is an answer, and what it
 * writes to a socket that it connected is a question of its own, such as a statement.
 *
 * A process that is seen to mix its turns is refused for good. Blind to work that a turn hands to other
 * threads while its own waits, and to io_uring and splice().
 */
#include "probes/activity/counters.bpf.h"
#include "probes/activity/note.h"
#include "probes/sets/nginx/asking.bpf.h"
#include "probes/sockets/transfer.bpf.h"

#define TURN_THREADS_MAX 8192
/* php-fpm reads the last, empty record of a request only after it has answered. */
#define LEFTOVER_BYTES 8

struct turn {
	struct socket_id socket;
	__u64 token; /* 0 until it has begun */
	__u64 last_token;
	/* The thread's counters at its last call. */
	__u64 seen_ns, cpu_ns, queue_ns, sleeps;
	__u64 stolen_ns; /* in this turn; `queue_ns` has it beside the kernel's figure */
	/* Of its last question. The time is less what the thread has waited for a CPU. */
	__u64 asked_ns, waited_ns;
	__u32 asked_on;
	__u32 bytes;
	__u8 answered;
};

struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, TURN_THREADS_MAX);
	__type(key, __u32);
	__type(value, struct turn);
} nginx_turns SEC(".maps");

static __always_inline struct turn *current_turn(void)
{
	__u32 thread = bpf_get_current_pid_tgid();

	return bpf_map_lookup_elem(&nginx_turns, &thread);
}

/* The thread's run time is brought up to date only at a tick or a switch. Unless it has slept, the clock
 * tells. */
static __always_inline void read_counters(struct turn *turn)
{
	__u64 now_ns = bpf_ktime_get_ns(), queue_ns = own_queue_ns() + turn->stolen_ns,
	      sleeps = OWN_COUNTER(nvcsw);
	__u64 cpu_ns = OWN_COUNTER(se.sum_exec_runtime), awake_ns = now_ns - turn->seen_ns;
	__u64 stolen_ns;

	if (HAS_RUN_DELAY && turn->seen_ns && sleeps == turn->sleeps && awake_ns > queue_ns - turn->queue_ns)
		turn->cpu_ns += awake_ns - (queue_ns - turn->queue_ns);
	else if (cpu_ns > turn->cpu_ns)
		turn->cpu_ns = cpu_ns;
	stolen_ns = activity_stolen_ns(turn->cpu_ns, cpu_ns, sonde.lag_ns);
	turn->cpu_ns -= stolen_ns;
	turn->stolen_ns += stolen_ns;
	turn->seen_ns = now_ns;
	turn->queue_ns = queue_ns + stolen_ns;
	turn->sleeps = sleeps;
}

/* Of the current thread's turn. */
__noinline int send_progress(__u32 kind, __u64 other_token, __u32 socket)
{
	struct turn *turn = current_turn();
	struct turn_event event;

	if (!turn)
		return 0;
	__builtin_memset(&event, 0, sizeof(event));
	read_counters(turn);
	event.time_ns = turn->seen_ns;
	event.kind = kind;
	event.socket = socket;
	event.token = turn->token;
	event.other_token = other_token;
	event.cpu_ns = turn->cpu_ns;
	event.queue_ns = turn->queue_ns;
	event.waited_ns = turn->waited_ns;
	if (kind != NGINX_TURN)
		return send_for_link(&event, offsetof(struct turn_event, task));
	sonde_identify_for(&event.task, true);
	return send_for_link(&event, sizeof(event));
}

/* Of the current process. */
__noinline int send_news(__u32 kind, __u32 refusal, __u64 token)
{
	struct turn_event event;

	__builtin_memset(&event, 0, sizeof(event));
	event.time_ns = bpf_ktime_get_ns();
	event.kind = kind;
	event.refusal = refusal;
	event.token = token;
	sonde_identify_process(&event.task);
	return send_for_link(&event, sizeof(event));
}

static __always_inline void refuse(struct link_process *process, enum turn_refusal refusal)
{
	process->refusal = refusal;
	send_news(NGINX_REFUSED, refusal, 0);
}

/* Returns the token, or 0 if the turn is not to be reported. */
static __always_inline __u64 meet_asker(struct link_process *process, struct sock *sk, bool is_unix)
{
	__u64 token = token_of_answer(sk, is_unix);

	if (!token)
		return 0;
	if (link_mark_find(token, LINK_PROXY))
		process->backend = true;
	else if (!process->backend)
		link_mark_set(token, LINK_BACKEND);
	if (!link_reports_turns(process))
		return 0;
	process->turns += process->turns < LINK_TRIAL_TURNS;
	return token;
}

/* Ends the thread's last turn, unless this read is part of it. */
static __always_inline struct turn *turn_for(struct link_process *process, const struct socket_id *id)
{
	static const struct turn empty;
	__u32 thread = bpf_get_current_pid_tgid();
	struct turn *turn = current_turn();
	bool same;

	if (!turn) {
		bpf_map_update_elem(&nginx_turns, &thread, &empty, BPF_NOEXIST);
		turn = current_turn();
	}
	if (!turn)
		return NULL;
	same = turn->socket.number == id->number;
	if (same && !turn->answered)
		return turn;
	if (turn->token && !turn->answered && socket_is_open(&turn->socket))
		refuse(process, REFUSAL_OVERLAP);
	turn->last_token = same ? turn->token : 0;
	turn->socket = *id;
	turn->token = turn->waited_ns = turn->seen_ns = turn->cpu_ns = turn->stolen_ns = 0;
	turn->asked_on = turn->bytes = turn->answered = 0;
	return turn;
}

static __always_inline void take_request(struct link_process *process, const struct socket_id *id,
					 struct sock *sk, bool is_unix, __u32 bytes)
{
	struct link_socket *socket;
	struct turn *turn = NULL;
	__u64 token;

	if (!process->refusal && link_reports_turns(process)) {
		turn = turn_for(process, id);
		if (!turn || turn->token || (turn->bytes += bytes) <= LEFTOVER_BYTES)
			return;
	}
	token = meet_asker(process, sk, is_unix);
	if (token && !process->refusal && epoll_item_of(id))
		refuse(process, REFUSAL_EVENT_LOOP);
	if (token && process->refusal)
		send_news(NGINX_TURN, process->refusal, token);
	turn = token && !process->refusal ? turn ?: turn_for(process, id) : NULL;
	socket = turn ? link_socket_get(id->number) : NULL;
	if (!turn || !socket)
		return;
	socket->reader = bpf_get_current_pid_tgid();
	turn->token = token;
	send_progress(NGINX_TURN, turn->last_token, 0);
}

static __always_inline void take_answer(struct link_process *process, const struct socket_id *id,
					struct turn *turn)
{
	const struct link_socket *socket = link_socket_find(id->number);

	if (socket && socket->reader && socket->reader != (__u32)bpf_get_current_pid_tgid()) {
		refuse(process, REFUSAL_HANDOVER);
	} else if (turn && turn->socket.number == id->number) {
		turn->answered = true;
		turn->asked_on = 0;
		send_progress(NGINX_ANSWER, 0, 0);
	} else if (turn && !turn->answered && socket && socket->reader && socket_is_open(&turn->socket)) {
		refuse(process, REFUSAL_OVERLAP);
	}
}

/* On a socket that the process has connected. */
static __always_inline void take_outgoing(struct link_process *process, const struct socket_id *id,
					  struct sock *sk, bool is_unix, bool inbound, struct turn *turn)
{
	struct link_socket *socket = link_socket_get(id->number);
	bool goes_on;

	if (!socket)
		return;
	goes_on = socket->asking;
	socket->asking = !inbound;
	socket->reads += inbound;
	if (!turn) {
		if (!inbound && !goes_on)
			note_asking(process, id, sk, is_unix);
	} else if (!inbound && (!goes_on || turn->asked_on != id->number)) {
		send_progress(NGINX_QUESTION, token_of_question(sk, is_unix, id->number), id->number);
		turn->asked_on = id->number;
		turn->asked_ns = turn->seen_ns - turn->queue_ns;
		turn->waited_ns = 0;
	} else if (inbound && turn->asked_on == id->number) {
		read_counters(turn);
		turn->waited_ns = turn->seen_ns - turn->queue_ns > turn->asked_ns
					  ? turn->seen_ns - turn->queue_ns - turn->asked_ns
					  : 1;
		if (goes_on && epoll_item_of(id))
			refuse(process, REFUSAL_EVENT_LOOP);
	}
}

enum transfer_facts {
	TRANSFER_INBOUND = 1,
	TRANSFER_UNIX = 2,
	TRANSFER_ACCEPTED = 4,
};

__noinline int take_transfer(__u64 address, __u64 inode, __u32 number, __u32 bytes, __u32 facts)
{
	bool inbound = facts & TRANSFER_INBOUND, is_unix = facts & TRANSFER_UNIX,
	     accepted = facts & TRANSFER_ACCEPTED;
	struct link_process *process = link_current_process();
	struct socket_id id = { inode, number };
	struct sock *sk = (struct sock *)address;
	struct turn *turn = NULL;

	if (!process)
		return 0;
	if (accepted && inbound) {
		take_request(process, &id, sk, is_unix, bytes);
		return 0;
	}
	if (process->turns && !process->refusal && link_reports_turns(process))
		turn = current_turn();
	if (turn && !turn->token)
		turn = NULL;
	if (accepted)
		take_answer(process, &id, turn);
	else
		take_outgoing(process, &id, sk, is_unix, inbound, turn);
	return 0;
}

/* Most calls on a busy host end here, so it makes as few helper calls as it can. */
static __always_inline int sift_transfer(struct sock *sk, __u32 bytes, bool inbound, bool typed)
{
	unsigned short family = READ_FIELD(typed, struct sock, sk, __sk_common.skc_family);
	const struct link_process *process = link_process_find((__u32)CURRENT(tgid));
	bool unreported = process && (process->refusal || !link_reports_turns(process));
	bool is_unix = family == AF_UNIX, accepted;
	struct inode *inode;

	if ((process && process->database) ||
	    (is_unix ? !bpf_core_type_exists(struct unix_sock) : family != AF_INET && family != AF_INET6) ||
	    READ_FIELD(typed, struct sock, sk, sk_type) != SOCK_STREAM)
		return 0;
	if (is_unix)
		accepted =
			bpf_core_type_exists(struct unix_sock) && BPF_CORE_READ((struct unix_sock *)sk, addr);
	else
		accepted = READ_FIELD(typed, struct sock, sk, sk_max_ack_backlog);
	if ((unreported && accepted && !inbound) || !sonde_in_scope())
		return 0;
	inode = typed ? (struct inode *)inode_of_sock_typed((__u64)sk) : inode_of_sock(sk);
	return take_transfer((__u64)sk, (__u64)inode, READ_FIELD(typed, struct inode, inode, i_ino), bytes,
			     inbound * TRANSFER_INBOUND | is_unix * TRANSFER_UNIX |
				     accepted * TRANSFER_ACCEPTED);
}

/* From Linux 6.3 these two spare every other syscall. */
SEC("raw_tp/sock_send_length")
int BPF_PROG(turns_send, struct sock *sk, int result)
{
	return result > 0 ? sift_transfer(sk, result, false, true) : 0;
}

SEC("raw_tp/sock_recv_length")
int BPF_PROG(turns_receive, struct sock *sk, int result, int flags)
{
	return result > 0 && !(flags & MSG_PEEK) ? sift_transfer(sk, result, true, true) : 0;
}

SYSCALL_PROGRAM(turns_syscall)
{
	__u32 key = syscall_number(regs);
	struct transfer transfer;
	struct socket_id id;
	struct socket *socket;

	if (result <= 0 ||
	    !(syscall_writes(key) || key == SYSCALL_READ || key == SYSCALL_READV || key == SYSCALL_RECVFROM ||
	      key == SYSCALL_RECVMSG) ||
	    syscall_is_compat(regs) || !transfer_from_syscall(&transfer, regs, key, result) ||
	    !socket_identify(syscall_argument(regs, 0, 0), &id))
		return 0;
	socket = socket_of(&id);
	return sift_transfer(BPF_CORE_READ(socket, sk), result, transfer.inbound, false);
}

SEC("tp_btf/sched_process_exit")
int BPF_PROG(turns_exit)
{
	__u64 ids = bpf_get_current_pid_tgid();
	struct link_process *process = link_process_find(ids >> 32);
	__u32 thread = ids;

	if (current_turn())
		bpf_map_delete_elem(&nginx_turns, &thread);
	if (!process || thread != ids >> 32)
		return 0;
	if (process->turns)
		send_news(NGINX_BACKEND_EXIT, 0, 0);
	process->id = 0;
	return 0;
}
