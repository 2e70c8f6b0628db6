/* Tells whoever links requests to their statements of each command. */
#include "probes/activity/links.h"
#include "base/cleanup.h"
#include "probes/sockets/capture.h"
#include "probes/sql/report_private.h"

#define LOOK_AGAIN_NS (10 * NS_PER_S)

static void describe_holder(struct buffer *out, const struct sql_waker *waker)
{
	_cleanup_buffer_ struct buffer statements = { 0 };

	sql_join_statements(&statements, &waker->transaction);
	if (waker->connection)
		buffer_printf(out, "connection %u", waker->connection);
	else
		buffer_puts(out, "a connection");
	buffer_printf(out, " of user %s, which had run: %s", waker->user ?: "unknown",
		      buffer_string(&statements));
}

const struct link_parent *sql_link_command(struct sql_report *report, const struct sql_command *command,
					   const char *label)
{
	const struct linker *linker = command->token ? links_linker(&report->member) : NULL;
	const struct sql_session *session = command->session;
	_cleanup_buffer_ struct buffer holder = { 0 };
	char digest[SQL_DIGEST_SIZE];
	struct link_work work = { command->token, command->end_ns, command->end_ns - command->start_ns,
				  session->client };

	if (!linker)
		return NULL;
	if (command->runs) {
		/* Mostly the label is the digest, which is then not written twice. */
		work.digest = label && *label != '_' ? label : sql_digest_of(command, digest);
		work.label = label ?: work.digest;
		work.text = command->shape.text;
		work.text_size = command->shape.size;
	}
	if (command->activity) {
		work.lock_ns = session->waits.ns[WAIT_LOCK];
		if (session->woken_by) {
			describe_holder(&holder, session->woken_by);
			work.holder = buffer_string(&holder);
		}
	}
	return linker->on_work(linker->user, &work);
}

void sql_report_socket(struct sql_report *report, struct sql_session *session, uint32_t socket)
{
	const struct linker *linker = session->client ? links_linker(&report->member) : NULL;

	session->socket = socket;
	if (linker)
		linker->on_database_socket(linker->user, socket, session->decoded);
}

void sql_link_undecoded(struct sql_report *report, const struct sql_session *session)
{
	const struct linker *linker = links_linker(&report->member);

	if (linker && report->settings->decode_tls && session->task.pid &&
	    linker->socket_is_unread(linker->user, session->socket))
		tls_watch_process(report->tls, (pid_t)session->task.pid, session->task.comm, TLS_CLIENT,
				  TLS_IN_USE);
}

static void look_again(struct probe *probe, void *job _unused_)
{
	capture_look_again(probe);
}

/* A connection that a process used before it served a request was passed over, if only servers are watched.
 */
void sql_report_tick(struct sql_report *report, uint64_t now_ns)
{
	const struct linker *linker = links_linker(&report->member);

	if (!linker || report->settings->side != SQL_SIDE_SERVER || linker->backends == report->backends ||
	    now_ns < report->look_again_ns || probe_run_job(report->probe, look_again, NULL, NULL) < 0)
		return;
	report->backends = linker->backends;
	report->look_again_ns = now_ns + LOOK_AGAIN_NS;
}
