#include "probes/host/process.h"

#include <bpf/bpf.h>
#include <errno.h>

#include "probes/host/file_id.skel.h"

struct file_resolver {
	struct file_id_bpf *bpf;
};

int file_resolver_new(struct file_resolver **ret)
{
	_cleanup_(file_resolver_freep) struct file_resolver *resolver = calloc(1, sizeof(*resolver));

	if (!resolver)
		return -ENOMEM;
	resolver->bpf = file_id_bpf__open_and_load();
	if (!resolver->bpf)
		return -errno;
	*ret = TAKE_PTR(resolver);
	return 0;
}

struct file_resolver *file_resolver_free(struct file_resolver *resolver)
{
	if (resolver)
		file_id_bpf__destroy(resolver->bpf);
	free(resolver);
	return NULL;
}

int file_resolver_identify(struct file_resolver *resolver, int fd, struct file_id *ret)
{
	uint64_t argument = fd;
	LIBBPF_OPTS(bpf_test_run_opts, options, .ctx_in = &argument, .ctx_size_in = sizeof(argument));

	int r = bpf_prog_test_run_opts(bpf_program__fd(resolver->bpf->progs.identify_file), &options);
	if (r < 0)
		return r;
	ret->inode = resolver->bpf->bss->real_inode;
	return ret->inode ? 0 : -ENODATA;
}
