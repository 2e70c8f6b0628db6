#include "probes/sets/nginx/reading.h"

#include <errno.h>

#include "base/text.h"
#include "probes/sets/nginx/layout.h"

const char *const nginx_hook_functions[NGINX_HOOKS] = {
	[NGINX_HOOK_END] = "ngx_http_free_request",
	[NGINX_HOOK_SPECIAL] = "ngx_http_special_response_handler",
	[NGINX_HOOK_START] = "ngx_http_process_request",
};

static const unsigned hook_arguments[NGINX_HOOKS] = {
	[NGINX_HOOK_END] = 2,
	[NGINX_HOOK_SPECIAL] = 1,
	[NGINX_HOOK_START] = 1,
};

struct nginx_reading *nginx_reading_new(struct file_resolver *resolver, int reference,
					const struct file_stamp *stamp, pid_t pid, const char *path,
					bool certain)
{
	struct nginx_reading *reading = malloc(sizeof(*reading));

	if (!reading) {
		close(reference);
		return NULL;
	}
	*reading = (struct nginx_reading){
		.resolver = file_resolver_hold(resolver),
		.reference = reference,
		.stamp = *stamp,
		.pid = pid,
		.certain = certain,
		.lease = -1,
	};
	snprintf(reading->path, sizeof(reading->path), "%s", path);
	snprintf(reading->name, sizeof(reading->name), "%.*s (PID %d)",
		 (int)utf8_prefix(path, strlen(path), 200), path, pid);
	return reading;
}

void nginx_reading_free(struct nginx_reading *reading)
{
	file_resolver_release(reading->resolver);
	closep(&reading->lease);
	closep(&reading->reference);
	free(reading);
}

/* Returns whether everything was there. */
static bool look_up(struct elf_file *file, struct nginx_findings *findings)
{
	bool complete = true;

	for (size_t i = 0; i < NGINX_HOOKS; i++) {
		findings->found[i] = uprobe_locate(file, nginx_hook_functions[i], hook_arguments[i],
						   &findings->sites[i]) == 0;
		complete &= findings->found[i];
	}
	findings->layout_problem = nginx_layout_derive(file, &findings->layout);
	return complete && !findings->layout_problem;
}

/* A container's debug files may be in the container or on the host. */
static bool add_debug_file(struct elf_file *file, pid_t pid, const char *path)
{
	const pid_t owners[] = { pid, getpid() };

	for (size_t i = 0; i < ELEMENTSOF(owners); i++) {
		_cleanup_close_ int root = process_open_root(owners[i]);

		if (root >= 0 && elf_file_add_debug_file(file, root, path) == 0)
			return true;
	}
	return false;
}

void nginx_read(void *job)
{
	struct nginx_reading *reading = job;
	_cleanup_close_ int fd = file_reopen(reading->reference);
	_cleanup_(elf_file_freep) struct elf_file *file = NULL;
	bool complete;

	reading->open_error = fd < 0 ? fd : file_resolver_identify(reading->resolver, fd, &reading->id);
	if (reading->open_error < 0)
		return;
	/*
	 * Probes stay at their offsets whatever is written to the file, and would corrupt a new program
	 * copied over the old. The kernel refuses writers while a process runs it. The lease makes them wait
	 * for the moment more that we need to detach, once we have heard of the last exit.
	 */
	reading->lease = file_hold_off_writers(fd);
	reading->read_error = elf_file_open(fd, &file);
	if (reading->read_error < 0 && reading->read_error != -ENOEXEC)
		return;
	reading->usable = file && elf_file_is_native(file);
	complete = reading->usable && look_up(file, &reading->findings);
	reading->foreign = !reading->certain && !reading->findings.found[NGINX_HOOK_END] &&
			   !(reading->usable && nginx_layout_is_nginx(file));
	if (reading->usable && !reading->foreign && !complete &&
	    add_debug_file(file, reading->pid, reading->path))
		look_up(file, &reading->findings);
}
