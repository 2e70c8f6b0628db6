#include "probes/names/cgroup_name.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"

#define HEX "0123456789abcdef"
#define UUID_LENGTH 36
#define STATIC_POD_DIGITS 32

/*
 * docker-ID.scope, cri-containerd-ID.scope, crio-ID.scope and libpod-ID.scope under systemd; a bare ID,
 * crio-ID or SLICE:RUNTIME:ID without it. conmon's cgroup has the same ID, but it is the monitor.
 */
static bool parse_container(const char *part, struct cgroup_name_text *name)
{
	const char *suffix = strstr(part, ".scope");
	size_t end = suffix ? (size_t)(suffix - part) : strlen(part);
	const char *id = part + end - MIN(end, CONTAINER_ID_DIGITS);

	if (strspn(id, HEX) != CONTAINER_ID_DIGITS || (id > part && !strchr("-:", id[-1])) ||
	    strstr(part, "conmon"))
		return false;
	snprintf(name->container_id, sizeof(name->container_id), "%.*s", CONTAINER_SHORT_DIGITS, id);
	snprintf(name->full_id, sizeof(name->full_id), "%.*s", CONTAINER_ID_DIGITS, id);
	return true;
}

/* Whether `part` is the prefix, a name and the suffix. If so, that is the container's name. */
static bool parse_named(const char *part, const char *prefix, const char *suffix,
			struct cgroup_name_text *name)
{
	size_t length = strlen(part), around = strlen(prefix) + strlen(suffix);

	if (length <= around || strncmp(part, prefix, strlen(prefix)) != 0 ||
	    strcmp(part + length - strlen(suffix), suffix) != 0)
		return false;
	snprintf(name->container_id, sizeof(name->container_id), "%.*s", (int)(length - around),
		 part + strlen(prefix));
	name->full_id[0] = '\0';
	return true;
}

/* lxc.payload.NAME, as Incus and LXD have it too; lxc.payload/NAME before LXC 4, and lxc/NAME on Proxmox. */
static bool parse_lxc(const char *parent, const char *part, struct cgroup_name_text *name)
{
	bool below = strcmp(parent, "lxc") == 0 || strcmp(parent, "lxc.payload") == 0;

	return parse_named(part, below ? "" : "lxc.payload.", "", name);
}

/* In a unit's name, systemd writes "-" as \x2d. */
static void unescape_dashes(char *text)
{
	for (char *at = text; (at = strstr(at, "\\x2d")); at++) {
		*at = '-';
		memmove(at + 1, at + 4, strlen(at + 4) + 1);
	}
}

/*
 * systemd-nspawn has a container in machine-NAME.scope, in systemd-nspawn@NAME.service, or when it is not
 * registered in NAME.scope/payload. Its own process is in "supervisor". libvirt's virtual machines have such
 * scopes too.
 */
static bool parse_machine(const char *parent, const char *part, const char *rest,
			  struct cgroup_name_text *name)
{
	if (strcmp(rest, "supervisor") == 0 || strncmp(part, "machine-qemu\\x2d", 16) == 0)
		return false;
	if (!parse_named(part, "machine-", ".scope", name) &&
	    !parse_named(part, "systemd-nspawn@", ".service", name) &&
	    !(strcmp(parent, "machine.slice") == 0 && strncmp(rest, "payload", 7) == 0 &&
	      parse_named(part, "", ".scope", name)))
		return false;
	unescape_dashes(name->container_id);
	return true;
}

/* ALLOCATION.TASK.scope. Nomad's own commands show 8 digits of the allocation's UUID. */
static bool parse_nomad_task(const char *part, struct cgroup_name_text *name)
{
	char *id = name->container_id;

	if (strspn(part, HEX "-") != UUID_LENGTH || part[UUID_LENGTH] != '.' || part[8] != '-' ||
	    strcmp(part + UUID_LENGTH, ".scope") == 0)
		return false;
	if (!parse_named(part, "", ".scope", name))
		parse_named(part, "", "", name);
	memmove(id + 8, id + UUID_LENGTH, strlen(id + UUID_LENGTH) + 1);
	return true;
}

/* podUID, or kubepods-burstable-podUID.slice with "_" for "-". A static pod has a hash for its UID. */
static void parse_pod(const char *part, struct cgroup_name_text *name)
{
	const char *last = strstr(part, "-pod");
	const char *uid = strncmp(part, "pod", 3) == 0 ? part + 3 : last ? last + 4 : "";
	size_t length = strspn(uid, HEX "-_");

	if (length != UUID_LENGTH && (length != STATIC_POD_DIGITS || strspn(uid, HEX) != length))
		return;
	for (size_t i = 0; i < length; i++)
		name->pod_uid[i] = uid[i] == '_' ? '-' : uid[i];
	name->pod_uid[length] = '\0';
}

/* Whether a word of a unit's name was made up for one run: 12, c3, u57, r4f2a..., a piece of a UUID. */
static bool is_generated(const char *word)
{
	const char *digits = word + (*word && strchr("curpi", *word));
	size_t length = strlen(digits);

	if (length && strspn(digits, "0123456789") == length)
		return true;
	if (strspn(word, HEX) == strlen(word))
		return strlen(word) >= 4;
	return length >= 8 && strspn(digits, HEX) == length;
}

/* Numbered sessions, transient units and per-connection instances would each make series of their own. */
static void parse_unit(const char *part, struct cgroup_name_text *name)
{
	static const char *const kinds[] = { ".service", ".scope", ".socket", ".mount", ".swap" };
	const char *suffix = strrchr(part, '.');
	char *unit = name->unit, *at;
	bool known = false;

	for (size_t i = 0; suffix && suffix > part && i < ELEMENTSOF(kinds); i++)
		known |= strcmp(suffix, kinds[i]) == 0;
	if (!known)
		return;
	snprintf(unit, sizeof(name->unit), "%.*s", (int)(suffix - part), part);
	at = strchr(unit, '@');
	if (strcmp(suffix, ".scope") == 0 ||
	    (strcmp(suffix, ".service") == 0 && strncmp(unit, "run-", 4) == 0)) {
		for (char *dash; (dash = strrchr(unit, '-')) && dash > unit && is_generated(dash + 1);)
			*dash = '\0';
	} else if (at && isdigit((unsigned char)at[1])) {
		/* sshd@7-10.0.0.1:22-... is one connection; redis-server@6-cache is a service. */
		const char *rest = at + 1 + strspn(at + 1, "0123456789");

		if (rest[0] == '-' && (isdigit((unsigned char)rest[1]) || strchr(rest, ':')))
			at[1] = '\0';
	}
	memcpy(unit + strlen(unit), suffix, strlen(suffix) + 1);
}

void cgroup_name_parse(const char *path, struct cgroup_name_text *name)
{
	char parent[sizeof(name->unit)] = "";
	bool in_nomad = false;

	*name = (struct cgroup_name_text){ 0 };
	while (*path) {
		size_t length = strcspn(path, "/");
		char part[sizeof(name->unit)];

		snprintf(part, sizeof(part), "%.*s", (int)length, path);
		path += length + (path[length] == '/');
		parse_pod(part, name);
		/* The outermost one counts, since its user may name those below it. */
		if (!name->user && strcmp(parent, "user.slice") == 0 && strncmp(part, "user-", 5) == 0)
			name->user = strtoul(part + 5, NULL, 10);
		if (parse_container(part, name) || parse_lxc(parent, part, name) ||
		    parse_machine(parent, part, path, name) || (in_nomad && parse_nomad_task(part, name)))
			name->unit[0] = '\0';
		else if (!name->container_id[0])
			parse_unit(part, name);
		in_nomad |= strncmp(part, "nomad", 5) == 0;
		memcpy(parent, part, strlen(part) + 1);
	}
}
