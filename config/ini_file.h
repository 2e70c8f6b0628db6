/* Reads INI files into sections. On failure, `error` gets "FILE:LINE: cause; suggestion". */
#pragma once

#include "config/section.h"

#define INI_LINE_BYTES_MAX 8192
#define INI_FILE_BYTES_MAX (1 << 20)
#define INI_DROP_INS_MAX 256

/* `name` is for messages. */
int ini_read_text(const struct section *sections, const char *name, const char *text, size_t size,
		  struct buffer *error);

int ini_read_file(const struct section *sections, const char *path, struct buffer *error);

/* Reads the files of `directory` that end in .ini, in the order of their names. It need not exist. */
int ini_read_directory(const struct section *sections, const char *directory, struct buffer *error);
