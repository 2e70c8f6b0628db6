#include "base/errno_name.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"

#define KERNEL_ERRNO_FIRST 512

/* The kernel's private values. A tracer sees them, although a program should not. */
static const char *const kernel_names[] = {
	"ERESTARTSYS",	"ERESTARTNOINTR", "ERESTARTNOHAND", "ENOIOCTLCMD", "ERESTART_RESTARTBLOCK",
	"EPROBE_DEFER", "EOPENSTALE",	  "ENOPARAM",	    NULL,	   "EBADHANDLE",
	"ENOTSYNC",	"EBADCOOKIE",	  "ENOTSUPP",
};

const char *errno_name(int error)
{
	unsigned value = abs(error);
	const char *name = value - KERNEL_ERRNO_FIRST < ELEMENTSOF(kernel_names)
				   ? kernel_names[value - KERNEL_ERRNO_FIRST]
				   : strerrorname_np(value);

	return name ? name : "EUNKNOWN";
}

int errno_from_name(const char *name)
{
	char *end;
	long number = strtol(name, &end, 10);

	if (end != name && !*end)
		return number > 0 && number <= ERRNO_MAX ? number : 0;
	if (strcasecmp(name, "EWOULDBLOCK") == 0)
		return EWOULDBLOCK;
	if (strcasecmp(name, "ENOTSUP") == 0)
		return ENOTSUP;
	for (int error = 1; error < KERNEL_ERRNO_FIRST + (int)ELEMENTSOF(kernel_names); error++)
		if (strcasecmp(name, errno_name(error)) == 0 && strcasecmp(name, "EUNKNOWN") != 0)
			return error;
	return 0;
}
