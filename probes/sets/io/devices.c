#include "probes/sets/io/devices.h"

#include <errno.h>
#include <limits.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "base/buffer.h"
#include "base/cleanup.h"

#define KERNEL_MINOR_BITS 20
#define ATTRIBUTE_BYTES_MAX 4096

/* Reads "N" or "N:M". */
static bool read_attribute(const char *directory, const char *name, const char *attribute,
			   unsigned numbers[2])
{
	_cleanup_buffer_ struct buffer path = { 0 }, text = { 0 };
	char *end;

	buffer_printf(&path, "%s/%s/%s", directory, name, attribute);
	if (buffer_read_file(&text, buffer_string(&path), ATTRIBUTE_BYTES_MAX) < 0)
		return false;
	numbers[0] = strtoul(buffer_string(&text), &end, 10);
	numbers[1] = *end == ':' ? strtoul(end + 1, NULL, 10) : 0;
	return true;
}

/* Sets `name` to the last part of where `path` leads. */
static bool follow(const char *path, __u64 name[IO_DEVICE_NAME_SIZE / 8])
{
	_cleanup_free_ char *target = realpath(path, NULL);

	if (!target)
		return false;
	strncpy((char *)name, strrchr(target, '/') + 1, IO_DEVICE_NAME_SIZE - 1);
	return true;
}

static int name_node(const char *node, struct io_watch *watch)
{
	char path[PATH_MAX];
	struct stat status;

	if (stat(node, &status) < 0) {
		strncpy((char *)watch->label, strrchr(node, '/') + 1, IO_DEVICE_NAME_SIZE - 1);
		return 0;
	}
	snprintf(path, sizeof(path), "/sys/dev/block/%u:%u", major(status.st_rdev), minor(status.st_rdev));
	return S_ISBLK(status.st_mode) && follow(path, watch->label) ? 0 : -ENOTBLK;
}

int io_device_resolve(const char *directory, const char *name, struct io_watch *watch)
{
	const char *label = (const char *)watch->label;
	char path[PATH_MAX];
	unsigned numbers[2];

	*watch = (struct io_watch){ 0 };
	if (name[0] != '/')
		strncpy((char *)watch->label, name, IO_DEVICE_NAME_SIZE - 1);
	else if (name_node(name, watch) < 0)
		return -ENOTBLK;
	memcpy(watch->disk, watch->label, sizeof(watch->disk));

	if (!read_attribute(directory, label, "dev", numbers))
		return -ENODEV;
	if (!read_attribute(directory, label, "partition", numbers))
		return 0;
	watch->partition = numbers[0];
	snprintf(path, sizeof(path), "%s/%s/..", directory, label);
	return follow(path, watch->disk) ? 0 : -ENODEV;
}

/* Adds the family of each device in a directory whose name starts with `prefix`. */
static void add_listed(const char *directory, const char *name, const char *list, const char *prefix,
		       struct io_device_numbers *family)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s/%s", directory, name, list);
	_cleanup_closedir_ DIR *entries = opendir(path);
	for (struct dirent *entry; entries && (entry = readdir(entries));)
		if (entry->d_name[0] != '.' && strncmp(entry->d_name, prefix, strlen(prefix)) == 0)
			io_device_add_family(directory, entry->d_name, family);
}

void io_device_add_family(const char *directory, const char *name, struct io_device_numbers *family)
{
	unsigned numbers[2];
	uint32_t number;

	if (!read_attribute(directory, name, "dev", numbers))
		return;
	number = numbers[0] << KERNEL_MINOR_BITS | numbers[1];
	for (size_t i = 0; i < family->count; i++)
		if (family->numbers[i] == number)
			return;
	if (family->count == IO_FILESYSTEMS_MAX) {
		family->truncated = true;
		return;
	}
	family->numbers[family->count++] = number;
	add_listed(directory, name, "", name, family);
	add_listed(directory, name, "holders", "", family);
}

bool io_device_is_among(const char *directory, const char *label, const struct string_list *names)
{
	for (size_t i = 0; i < names->count; i++) {
		const char *name = names->items[i];
		struct io_watch watch = { 0 };

		if (*name == '/')
			io_device_resolve(directory, name, &watch);
		if (strcmp(label, *name == '/' ? (const char *)watch.label : name) == 0)
			return true;
	}
	return names->count == 0;
}
