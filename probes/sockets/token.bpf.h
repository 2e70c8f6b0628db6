/* The token of the exchange that is beginning on a socket: see probes/activity/link_types.h. */
#pragma once

#include "probes/activity/link.bpf.h"
#include "probes/sockets/socket.bpf.h"

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct tcp_sock {
	__u32 copied_seq, write_seq;
};

struct unix_sock {
	void *addr;
	struct sock *peer;
};

#pragma clang attribute pop

/* The socket's inode, or NULL if it has been closed. */
static __always_inline struct inode *inode_of_sock(struct sock *sk)
{
	struct socket *socket = BPF_CORE_READ(sk, sk_socket);

	return socket ? (void *)socket + bpf_core_field_offset(struct socket_alloc, vfs_inode) : NULL;
}

static __always_inline __u64 unix_token_of(__u32 number)
{
	const struct link_socket *asker = link_socket_find(number);

	return number ? link_unix_token(number, asker ? asker->reads : 0) : 0;
}

/* For the end that has just written a question. */
static __always_inline __u64 token_of_question(struct sock *sk, bool is_unix, __u32 number)
{
	struct tcp_sock *tcp = (void *)sk;

	return is_unix ? unix_token_of(number)
		       : link_tcp_token(BPF_CORE_READ(tcp, copied_seq), BPF_CORE_READ(tcp, write_seq));
}

/* For the end that has just read one. 0 if the asker has gone. */
static __always_inline __u64 token_of_answer(struct sock *sk, bool is_unix)
{
	struct tcp_sock *tcp = (void *)sk;
	struct inode *asker;

	if (!is_unix)
		return link_tcp_token(BPF_CORE_READ(tcp, write_seq), BPF_CORE_READ(tcp, copied_seq));
	if (!bpf_core_type_exists(struct unix_sock)) /* they are a module */
		return 0;
	sk = BPF_CORE_READ((struct unix_sock *)sk, peer);
	asker = inode_of_sock(sk);
	return unix_token_of(BPF_CORE_READ(asker, i_ino));
}

/* For a protocol, as a command begins on either end of a connection. */
static __always_inline __u64 token_of_command(const struct socket_id *id, bool client, bool is_database)
{
	struct socket *socket = socket_of(id);
	struct link_process *process;
	struct sock *sk;
	bool is_unix;
	__u64 token;

	sk = BPF_CORE_READ(socket, sk);
	is_unix = BPF_CORE_READ(sk, __sk_common.skc_family) == AF_UNIX;
	if (client)
		return token_of_question(sk, is_unix, id->number);
	token = token_of_answer(sk, is_unix);
	link_mark_set(token, LINK_DATABASE);
	process = is_database ? link_current_process() : NULL;
	if (process && !process->database)
		process->database = true;
	return token;
}
