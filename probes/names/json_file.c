#include "probes/names/json_file.h"

#include <errno.h>

#include "base/buffer.h"
#include "probes/host/file.h"

int json_parse(const char *text, struct json_object **ret)
{
	size_t objects = 0, values = 0;

	for (const char *c = text; (c = strpbrk(c, "{[,")); c++) {
		objects += *c == '{';
		values += *c != '{';
	}
	if (objects > JSON_OBJECTS_MAX || values > JSON_VALUES_MAX)
		return -EFBIG;
	*ret = json_tokener_parse(text);
	return *ret ? 0 : -EBADMSG;
}

int json_read(int root_fd, const char *path, struct json_object **ret)
{
	_cleanup_close_ int fd = file_open_in_root(root_fd, path);
	_cleanup_buffer_ struct buffer text = { 0 };
	int r = fd < 0 ? fd : buffer_read_fd(&text, fd, JSON_BYTES_MAX);

	return r < 0 ? r : json_parse(buffer_string(&text), ret);
}

const char *json_member_text(struct json_object *object, const char *name)
{
	struct json_object *member = json_object_object_get(object, name);

	return json_object_is_type(member, json_type_string) ? json_object_get_string(member) : NULL;
}
