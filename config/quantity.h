/* Numbers, sizes and durations as people write them. */
#pragma once

#include "config/setting.h"

/* `type` is SETTING_NUMBER, SETTING_SIZE or SETTING_DURATION. Fails with -EINVAL or -ERANGE. */
int quantity_parse(enum setting_type type, const char *text, uint64_t *value);

/* Exact, in the largest unit that keeps it short. */
void quantity_format(enum setting_type type, uint64_t value, struct buffer *out);

/* "a size such as 4K", for messages. */
const char *quantity_example(enum setting_type type);
