/* The names of the kernel's functions, as of when they were read. */
#pragma once

#include <stdint.h>
#include <stdio.h>

struct kallsyms;

/* Reads the format of /proc/kallsyms. -EPERM if the kernel hid the addresses. */
int kallsyms_read(FILE *file, struct kallsyms **ret);
void kallsyms_free(struct kallsyms *symbols);

/* The function that holds an address, or NULL. `symbols` may be NULL. */
const char *kallsyms_find(const struct kallsyms *symbols, uint64_t address, uint64_t *ret_offset);
