#include "probes/sets/io/settings.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

#include "probes/sets/io/io_event.h"

#define TABLE_MIN 16
#define TABLE_MAX (1 << 24)

static bool parse_sector(const char **text, uint64_t *sector)
{
	char *end;

	if (!isdigit((unsigned char)**text))
		return false;
	errno = 0;
	*sector = strtoull(*text, &end, 10);
	*text = end;
	return errno == 0;
}

bool io_parse_sectors(const char *text, uint64_t *first, uint64_t *last)
{
	if (!parse_sector(&text, first))
		return false;
	*last = *first;
	if (*text == '-') {
		text++;
		if (!parse_sector(&text, last))
			return false;
	}
	return *text == '\0' && *first <= *last;
}

static bool check_sectors(const char *text, struct buffer *why)
{
	uint64_t first, last;

	if (io_parse_sectors(text, &first, &last))
		return true;
	buffer_puts(why,
		    "expected FROM-TO in sectors of 512 bytes, with FROM no more than TO, such as 2048-4095");
	return false;
}

static bool check_device(const char *text, struct buffer *why)
{
	if (text[0] == '/' || (strlen(text) < IO_DEVICE_NAME_SIZE && !strchr(text, '/') && text[0] != '.'))
		return true;
	buffer_puts(
		why,
		"expected a name from /proc/diskstats, such as nvme0n1, or a path such as /dev/mapper/data");
	return false;
}

#define AT(field) offsetof(struct io_settings, field)

const struct setting io_settings_table[] = {
	{ "devices", SETTING_LIST, AT(devices), "",
	  "Block devices to watch, such as nvme0n1, sda2 or /dev/mapper/data; empty means all.",
	  .check = check_device },
	{ "buckets", SETTING_BUCKETS, AT(buckets),
	  "100us, 250us, 500us, 1ms, 2.5ms, 5ms, 10ms, 25ms, 50ms, 100ms, 250ms, 500ms, 1s, 2.5s, 10s",
	  "Upper bounds of the latency histogram's buckets.", .live = true },
	{ "tracked_origins", SETTING_NUMBER, AT(tracked_origins), "8192",
	  "Processes that are remembered until their I/O is done; 200 bytes each.", TABLE_MIN, TABLE_MAX },
	{ "tracked_files", SETTING_NUMBER, AT(tracked_files), "16384",
	  "Files with unwritten data whose writer is remembered; 80 bytes each.", TABLE_MIN, TABLE_MAX },
	{ "tracked_ranges", SETTING_NUMBER, AT(tracked_ranges), "8192",
	  "Ranges of 32 pages that are remembered in files with several writers; 210 bytes each.", TABLE_MIN,
	  TABLE_MAX },
	{ "tracked_bios", SETTING_NUMBER, AT(tracked_bios), "16384",
	  "Submitted I/Os that are remembered until they complete; 140 bytes each.", TABLE_MIN, TABLE_MAX },
	{ 0 },
};

const struct setting io_trace_options[] = {
	{ "device", SETTING_LIST, AT(traced_devices), "", "Only this block device; may be repeated.",
	  .check = check_device, .argument = "NAME" },
	{ "sectors", SETTING_STRING, AT(sectors), "", "Only I/O that touches these sectors of the disk.",
	  .check = check_sectors, .argument = "FROM-TO" },
	{ "stack", SETTING_BOOL, AT(stack), "no", "Add the origin's kernel and user call stacks." },
	{ "top", SETTING_BOOL, AT(top), "no", "Show a live table of bytes by origin and file." },
	{ "peer", SETTING_BOOL, AT(peer), "no",
	  "Add the address that the origin last read from; hooks every syscall." },
	{ 0 },
};
