/* JSON that another program wrote, read within limits. */
#pragma once

#include <json.h>

#include "base/cleanup.h"

#define JSON_BYTES_MAX (8 << 20)
/* json-c takes about 800 bytes for an object, and 100 to 300 for another value, however short its text. */
#define JSON_OBJECTS_MAX 20000
#define JSON_VALUES_MAX 100000

DEFINE_CLEANUP(struct json_object *, json_object_put)
#define _cleanup_json_ _cleanup_(json_object_putp)

/* -EFBIG beyond the limits, and -EBADMSG if it is not JSON. */
int json_parse(const char *text, struct json_object **ret);

/* The same for a file, which can block. No symbolic link leads out of `root_fd`. */
int json_read(int root_fd, const char *path, struct json_object **ret);

/* NULL if `object` is not one, or has no string of that name. */
const char *json_member_text(struct json_object *object, const char *name);
