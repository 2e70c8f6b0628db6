#include "probes/sets/io/settings.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

#include "probes/sets/io/io_event.h"

#define TABLE_MIN 16
#define TEXT_OF(number) #number
#define DEFAULT(number) TEXT_OF(number)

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
	  .max = IO_DEVICES_MAX, .check = check_device },
	{ "buckets", SETTING_BUCKETS, AT(buckets),
	  "100us, 250us, 500us, 1ms, 2.5ms, 5ms, 10ms, 25ms, 50ms, 100ms, 250ms, 500ms, 1s, 2.5s, 10s",
	  "Upper bounds of the latency histogram's buckets.", .live = true },
	{ "tracked_origins", SETTING_NUMBER, AT(tracked_origins), DEFAULT(IO_TRACKED_ORIGINS),
	  "Room at the start for processes with I/O to come; 200 bytes each.", TABLE_MIN, IO_TABLE_MAX },
	{ "tracked_files", SETTING_NUMBER, AT(tracked_files), DEFAULT(IO_TRACKED_FILES),
	  "Room at the start for files with unwritten data; 110 bytes each.", TABLE_MIN, IO_TABLE_MAX },
	{ "tracked_ranges", SETTING_NUMBER, AT(tracked_ranges), DEFAULT(IO_TRACKED_RANGES),
	  "Room at the start for ranges of 32 pages in files with several writers; 270 bytes each.",
	  TABLE_MIN, IO_TABLE_MAX },
	{ "table_memory", SETTING_SIZE, AT(table_memory), "96M",
	  "How much those three may grow by together. One that is set below its default does not grow." },
	{ "tracked_bios", SETTING_NUMBER, AT(tracked_bios), "16384",
	  "Submitted I/Os that are remembered until they complete; 180 bytes each.", TABLE_MIN,
	  IO_TABLE_MAX },
	{ 0 },
};

const struct setting io_trace_options[] = {
	{ "device", SETTING_LIST, AT(traced_devices), "", "Only this block device; may be repeated.",
	  .max = IO_DEVICES_MAX, .check = check_device, .argument = "NAME", .filters = true },
	{ "sectors", SETTING_STRING, AT(sectors), "", "Only I/O that touches these sectors of the disk.",
	  .check = check_sectors, .argument = "FROM-TO", .filters = true },
	{ "stack", SETTING_BOOL, AT(stack), "no", "Add the origin's kernel and user call stacks." },
	{ "top", SETTING_BOOL, AT(top), "no", "Show a live table of bytes by origin and file." },
	{ "peer", SETTING_BOOL, AT(peer), "no",
	  "Add the address that the origin last read from; hooks every syscall." },
	{ 0 },
};
