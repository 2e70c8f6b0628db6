#include "probes/host/kernel_types.h"

#include <bpf/btf.h>
#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#include "base/cleanup.h"

struct kernel_types {
	int fd; /* libbpf takes types only from a file */
	char path[32];
	struct bpf_object_open_opts options;
};

struct copier {
	const struct btf *from;
	struct btf *to;
	__u32 *ids; /* of the copies, by the original's */
	int error;
};

/* Good until the next type is added. */
static struct btf_type *copy_at(const struct copier *copier, int id)
{
	return (struct btf_type *)btf__type_by_id(copier->to, id);
}

/* Copies a type with all that it contains, and returns its new number. */
static __u32 copy(struct copier *copier, __u32 original)
{
	const struct btf_type *type = btf__type_by_id(copier->from, original);
	__u32 inner;
	int id;

	if (!original || copier->ids[original] || btf_is_func_proto(type))
		return copier->ids[original];
	id = btf__add_type(copier->to, copier->from, type);
	if (id < 0) {
		copier->error = id;
		return 0;
	}
	copier->ids[original] = id;
	if (btf_is_ptr(type)) {
		copy_at(copier, id)->type = 0;
	} else if (btf_is_typedef(type) || btf_is_mod(type)) {
		inner = copy(copier, type->type);
		copy_at(copier, id)->type = inner;
	} else if (btf_is_array(type)) {
		struct btf_array array = *btf_array(type);

		array.type = copy(copier, array.type);
		array.index_type = copy(copier, array.index_type);
		*btf_array(copy_at(copier, id)) = array;
	}
	for (int i = 0; btf_is_composite(type) && i < btf_vlen(type); i++) {
		inner = copy(copier, btf_members(type)[i].type);
		btf_members(copy_at(copier, id))[i].type = inner;
	}
	return id;
}

/* NULL unless libbpf would look for such a type by its name. */
static const char *name_of(const struct btf *btf, __u32 id)
{
	const struct btf_type *type = btf__type_by_id(btf, id);

	return type->name_off && (btf_is_composite(type) || btf_is_any_enum(type) || btf_is_typedef(type))
		       ? btf__name_by_offset(btf, type->name_off)
		       : NULL;
}

/* A name may go on with three underscores and a word of the program's own. */
static bool stands_for(const char *local, const char *name)
{
	size_t length;

	if (*local != *name)
		return false;
	length = strlen(name);
	return strncmp(local, name, length) == 0 &&
	       (!local[length] || strncmp(local + length, "___", 3) == 0);
}

static int copy_namesakes(const struct btf *kernel, const struct btf *program, struct btf *to)
{
	_cleanup_free_ __u32 *ids = calloc(btf__type_cnt(kernel), sizeof(*ids));
	_cleanup_free_ const char **wanted = calloc(btf__type_cnt(program), sizeof(*wanted));
	struct copier copier = { kernel, to, ids };
	size_t count = 0;

	if (!ids || !wanted)
		return -ENOMEM;
	for (__u32 id = 1; id < btf__type_cnt(program); id++)
		if (name_of(program, id))
			wanted[count++] = name_of(program, id);
	for (__u32 id = 1; id < btf__type_cnt(kernel); id++) {
		const char *name = name_of(kernel, id);

		for (size_t i = 0; name && i < count; i++)
			if (stands_for(wanted[i], name))
				copy(&copier, id);
	}
	return copier.error;
}

DEFINE_CLEANUP(struct btf *, btf__free)

int kernel_types_new(const struct btf *kernel, const struct bpf_object *object, struct kernel_types **ret)
{
	_cleanup_(btf__freep) struct btf *few = btf__new_empty();
	_cleanup_free_ struct kernel_types *types = malloc(sizeof(*types));
	_cleanup_close_ int fd = -1;
	int r = few && types ? copy_namesakes(kernel, bpf_object__btf(object), few) : -ENOMEM;
	const void *data;
	__u32 size;

	if (r < 0)
		return r;
	fd = memfd_create("kernel types", MFD_CLOEXEC);
	if (fd < 0)
		return -errno;
	data = btf__raw_data(few, &size);
	if (!data || write(fd, data, size) != (ssize_t)size)
		return -ENOMEM;
	*types = (struct kernel_types){
		.fd = TAKE_FD(fd),
		.options = { .sz = sizeof(types->options), .btf_custom_path = types->path },
	};
	snprintf(types->path, sizeof(types->path), "/proc/self/fd/%d", types->fd);
	*ret = TAKE_PTR(types);
	return 0;
}

void kernel_types_free(struct kernel_types *types)
{
	if (types)
		close(types->fd);
	free(types);
}

const struct bpf_object_open_opts *kernel_types_open_options(const struct kernel_types *types)
{
	return &types->options;
}
