/*
 * Reads a connection's user, schema and id from its server's own memory, which is right whatever the
 * transport and however old the connection is. server_layout.c finds the offsets.
 *
 * A server's thread keeps the address of the session that it works for in a thread-local variable. Which one
 * is found once, by trying them all: the right session has the descriptor of the socket in use.
 */
#pragma once

#include "probes/sets/mysql/connections.bpf.h"

/* The program's own thread-local variables, and the first that pthread_setspecific() keeps. */
#if defined(__TARGET_ARCH_x86)
#define THREAD_LOCALS_FROM (-1024)
#else
#define THREAD_LOCALS_FROM 0
#endif
#define THREAD_LOCAL_WORDS 320
#define SEARCHES_MAX 8
#define STAMP_WORDS 4

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct thread_struct {
	unsigned long fsbase;
	struct {
		unsigned long tp_value;
	} uw;
};

struct task_struct___local {
	struct thread_struct thread;
};

#pragma clang attribute pop

/* How both servers' struct NET starts. Their client libraries have it too, so it does not change. */
struct server_net {
	__u64 vio, buffer, buffer_end, write_position, read_position;
	__s32 fd;
};

struct server_string {
	__u64 text, length;
};

static __always_inline __u64 user_word(__u64 address)
{
	__u64 word;

	bpf_probe_read_user(&word, sizeof(word), (const void *)address);
	return word;
}

static __always_inline __u64 thread_local_word(__u32 index)
{
	struct task_struct___local *task = (void *)current_task();
#if defined(__TARGET_ARCH_x86)
	__u64 base = BPF_CORE_READ(task, thread.fsbase);
#else
	__u64 base = BPF_CORE_READ(task, thread.uw.tp_value);
#endif

	return user_word(base + THREAD_LOCALS_FROM + index * sizeof(__u64));
}

#define NET_WORD(net, member) user_word((net) + offsetof(struct server_net, member))

__noinline int mysql_local_is_session(__u32 index, __u32 net_offset, __u64 inode)
{
	__u64 net = thread_local_word(index) + net_offset, buffer = NET_WORD(net, buffer);
	struct socket_id id;

	return buffer && buffer <= NET_WORD(net, read_position) &&
	       NET_WORD(net, read_position) <= NET_WORD(net, buffer_end) &&
	       socket_identify((int)NET_WORD(net, fd), &id) && id.inode == inode;
}

static __always_inline __u64 find_session(struct mysql_server *server, __u64 inode)
{
	if (server->session_word)
		return mysql_local_is_session(server->session_word - 1, server->net_offset, inode)
			       ? thread_local_word(server->session_word - 1)
			       : 0;
	if (server->searches++ >= SEARCHES_MAX) {
		server->searches = SEARCHES_MAX;
		return 0;
	}
	for (__u32 i = 0; i < THREAD_LOCAL_WORDS; i++) {
		if (mysql_local_is_session(i, server->net_offset, inode)) {
			server->session_word = i + 1;
			return thread_local_word(i);
		}
	}
	return 0;
}

/* A hash of the name in a struct server_string, to tell whether it has changed. */
__noinline int mysql_stamp(__u64 address)
{
	struct server_string name;
	__u64 stamp = 0;

	bpf_probe_read_user(&name, sizeof(name), (const void *)address);
	for (__u32 at = 0; at < MYSQL_SCHEMA_SIZE && at < name.length; at += STAMP_WORDS * sizeof(__u64)) {
		__u64 words[STAMP_WORDS] = { 0 }, size = name.length - at;

		barrier_var(size);
		bpf_probe_read_user(words, size < sizeof(words) ? size : sizeof(words),
				    (const void *)(name.text + at));
		for (int i = 0; i < STAMP_WORDS; i++)
			stamp = (stamp ^ stamp >> 29 ^ words[i]) * 0x9e3779b97f4a7c15;
	}
	return (int)(stamp >> 32);
}

/* Returns false if the ring is full. */
__noinline int mysql_send_session(__u64 inode)
{
	struct connection *connection = bpf_map_lookup_elem(&mysql_connections, &inode);
	const struct mysql_server *server = current_server();
	struct mysql_names_event *event = connection && server ? names_event_begin(connection) : NULL;
	struct server_string schema;
	__u64 thd;
	long size;

	if (!event)
		return false;
	thd = connection->thd.address;
	if (server->id_offset)
		event->connection_id = user_word(thd + server->id_offset);
	if (server->context_offset) {
		__u64 user = user_word(user_word(thd + server->context_offset) + server->user_offset);

		size = bpf_probe_read_user_str(event->user, sizeof(event->user), (const void *)user);
		event->known = size > 0 && size < MYSQL_USER_SIZE ? NAMES_USER : 0;
	}
	if (server->schema_offset &&
	    !bpf_probe_read_user(&schema, sizeof(schema), (const void *)(thd + server->schema_offset))) {
		size = schema.text ? bpf_probe_read_user_str(event->schema, sizeof(event->schema),
							     (const void *)schema.text)
				   : 1;
		event->known |= NAMES_FROM_SERVER;
		if (size > 0 && size == (long)schema.length + 1)
			event->known |= NAMES_SCHEMA;
	}
	bpf_ringbuf_submit(event, BPF_RB_NO_WAKEUP);
	return true;
}

/*
 * On a server's thread, as it starts a command. `thd` is 0 if the caller does not have it. Returns whether
 * the server has a session on this socket.
 */
__noinline int mysql_name_session(__u64 inode, __u64 thd)
{
	struct connection *connection = bpf_map_lookup_elem(&mysql_connections, &inode);
	struct mysql_server *server = current_server();
	const struct framer_conversation *c;

	if (!connection)
		return false;
	c = &connection->conversation;
	/* Until a login has succeeded, the session has whatever name was tried. */
	if (!thd && c->capabilities && !c->logged_in)
		return false;
	connection->named = true;
	if (!server || c->client)
		return false;
	thd = thd ?: find_session(server, inode);
	if (!thd || (c->connection_id && server->id_offset &&
		     (__u32)user_word(thd + server->id_offset) != c->connection_id))
		return false;
	connection->thd.address = thd;
	connection->thd.schema_offset = server->schema_offset;
	if (server->schema_offset)
		connection->thd.schema_stamp = mysql_stamp(thd + server->schema_offset);
	connection->named = mysql_send_session(inode);
	return true;
}

/* After a command's outcome has been sent. One that gave a single result with rows has changed nothing. */
static __always_inline void note_session_change(struct connection *connection, __u64 inode,
						const struct mysql_command *command)
{
	struct server_session *thd = &connection->thd;
	__u32 stamp;

	if (command->command == COM_CHANGE_USER) {
		connection->named = false;
		connection->conversation.connection_id = 0;
	}
	if (!thd->schema_offset || !(command->status & (STATUS_NO_ROWS | STATUS_SEVERAL)))
		return;
	stamp = mysql_stamp(thd->address + thd->schema_offset);
	if (stamp != thd->schema_stamp && !mysql_send_session(inode))
		connection->named = false;
	thd->schema_stamp = stamp;
}
