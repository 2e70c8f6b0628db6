#include "probes/sets/mysql/server_layout.h"

#include <errno.h>

#include "base/macros.h"
#include "probes/host/code.h"

/* A small function whose code shows an offset: which step of the path to one of its values. */
struct accessor {
	const char *names[2];
	enum code_value value;
	size_t loads, step;
};

/* Both servers export all their functions, for the sake of plugins. Each list has the newest name first. */
static const struct flavour {
	const char *command[2], *reply[2];
	struct accessor net, id, schema, context, user;
} flavours[] = {
	[FLAVOUR_MARIADB] = { { "_Z16dispatch_command19enum_server_commandP3THDPcjb",
				"_Z16dispatch_command19enum_server_commandP3THDPcjbb" },
			      { "net_real_write" },
			      /* my_net_write(&this->thd->net, ...) */
			      .net = { { "_ZN8Protocol5writeEv" }, CODE_PASSED, 1, 1 },
			      .id = { { "thd_get_thread_id" }, CODE_RETURNED, 1, 0 },
			      .schema = { { "thd_current_db" }, CODE_RETURNED, 0, 0 },
			      /* return thd->security_ctx->user */
			      .context = { { "thd_user_name" }, CODE_RETURNED, 2, 0 },
			      .user = { { "thd_user_name" }, CODE_RETURNED, 2, 1 } },
	[FLAVOUR_MYSQL] = { { "_Z16dispatch_commandP3THDPK8COM_DATA19enum_server_command" },
			    { "_Z16net_write_packetP3NETPKhm", "net_write_packet" },
			    /* return &this->m_thd->net */
			    .net = { { "_ZN16Protocol_classic7get_netEv" }, CODE_RETURNED, 1, 1 },
			    .id = { { "thd_get_thread_id" }, CODE_RETURNED, 1, 0 },
			    /* lock(...); if (m_db.str && ... */
			    .schema = { { "_ZN3THD6set_dbERK17MYSQL_LEX_CSTRING" },
					CODE_READ_AFTER_CALL,
					1,
					0 },
			    .context = { { "_Z24thd_get_security_contextP3THDPP16Security_context",
					   "thd_get_security_context" },
					 CODE_FIRST_READ,
					 1,
					 0 },
			    .user = { { "_ZNK16Security_context4userEv" }, CODE_RETURNED, 1, 0 } },
};

/* -1 if the function is missing, or not as expected. */
static int32_t offset_from(struct elf_file *file, const struct accessor *accessor)
{
	for (size_t i = 0; i < ELEMENTSOF(accessor->names) && accessor->names[i]; i++) {
		struct elf_symbol symbol;
		struct code_path path;

		if (elf_file_symbol(file, accessor->names[i], &symbol) == 0 &&
		    code_find_path(file, symbol.address, accessor->value, accessor->loads, &path) == 0)
			return (int32_t)path.offsets[accessor->step];
	}
	return -1;
}

static bool locate(struct elf_file *file, const char *const names[static 2], unsigned arguments,
		   struct uprobe_site *ret)
{
	return uprobe_locate(file, names[0], arguments, ret) == 0 ||
	       (names[1] && uprobe_locate(file, names[1], arguments, ret) == 0);
}

/* Any that is missing leaves that name to what the protocol shows. */
static void read_names(struct elf_file *file, const struct flavour *flavour, struct mysql_server *layout)
{
	int32_t id = offset_from(file, &flavour->id), schema = offset_from(file, &flavour->schema);
	int32_t context = offset_from(file, &flavour->context), user = offset_from(file, &flavour->user);

	layout->id_offset = MAX(id, 0);
	layout->schema_offset = MAX(schema, 0);
	if (context > 0 && user >= 0) {
		layout->context_offset = context;
		layout->user_offset = user;
	}
}

int server_read_file(struct elf_file *file, struct server_reading *reading)
{
	for (size_t i = 0; i < ELEMENTSOF(flavours); i++) {
		const struct flavour *flavour = &flavours[i];
		int offset;

		if (!locate(file, flavour->command, 4, &reading->command))
			continue;
		if (!locate(file, flavour->reply, 3, &reading->reply)) {
			reading->problem = "the function that sends its replies is not exported";
			return -ENOEXEC;
		}
		offset = offset_from(file, &flavour->net);
		if (offset <= 0) {
			reading->problem = "its code does not show where a session keeps its connection";
			return -ENOEXEC;
		}
		reading->layout = (struct mysql_server){ .flavour = i, .net_offset = offset };
		read_names(file, flavour, &reading->layout);
		return 0;
	}
	reading->problem = "it exports no dispatch_command() that sonde knows";
	return -ENOPKG;
}

void server_read(void *job)
{
	struct server_reading *reading = job;
	_cleanup_(elf_file_freep) struct elf_file *file = NULL;
	_cleanup_close_ int fd = file_reopen(reading->reference = process_find_exe(reading->pid));

	if (fd >= 0)
		reading->lease = file_hold_off_writers(fd);
	reading->result = fd < 0 ? fd : elf_file_open(fd, &file);
	if (reading->result == 0)
		reading->result = server_read_file(file, reading);
}
