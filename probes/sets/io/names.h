/* The words for what the kernel reports as numbers. All the text is static. */
#pragma once

#include <stdbool.h>

#include "probes/sets/io/io_event.h"

#define IO_SYSCALL_TEXT_SIZE 24

const char *io_op_name(enum io_op op);
const char *io_cause_name(enum io_cause cause);

/* "EIO" and so on, for an io_header's status; NULL for success. */
const char *io_status_name(int status);

/* "stacked" for a device whose bytes are counted again on those below it, and otherwise "physical". */
const char *io_layer_name(const char *device);
bool io_device_is_stacked(const char *device);

/* The name of an io_origin's syscall, which may be put together in `text`; NULL outside a syscall. */
const char *io_syscall_name(unsigned key, char text[static IO_SYSCALL_TEXT_SIZE]);
