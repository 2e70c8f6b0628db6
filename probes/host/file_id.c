#include "probes/host/file_id.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <pthread.h>

#include "base/cleanup.h"
#include "probes/host/file_id.skel.h"

struct file_resolver {
	struct file_id_bpf *bpf;
	pthread_mutex_t lock; /* the program has one place for its answer */
	unsigned holders;
};

int file_resolver_new(struct file_resolver **ret)
{
	_cleanup_free_ struct file_resolver *resolver = malloc(sizeof(*resolver));

	if (!resolver)
		return -ENOMEM;
	*resolver = (struct file_resolver){ file_id_bpf__open_and_load(), PTHREAD_MUTEX_INITIALIZER, 1 };
	if (!resolver->bpf)
		return -errno;
	*ret = TAKE_PTR(resolver);
	return 0;
}

struct file_resolver *file_resolver_hold(struct file_resolver *resolver)
{
	__atomic_add_fetch(&resolver->holders, 1, __ATOMIC_RELAXED);
	return resolver;
}

void file_resolver_release(struct file_resolver *resolver)
{
	if (!resolver || __atomic_sub_fetch(&resolver->holders, 1, __ATOMIC_ACQ_REL))
		return;
	file_id_bpf__destroy(resolver->bpf);
	free(resolver);
}

int file_resolver_identify(struct file_resolver *resolver, int fd, struct file_id *ret)
{
	uint64_t argument = fd;
	LIBBPF_OPTS(bpf_test_run_opts, options, .ctx_in = &argument, .ctx_size_in = sizeof(argument));
	int r;

	pthread_mutex_lock(&resolver->lock);
	r = bpf_prog_test_run_opts(bpf_program__fd(resolver->bpf->progs.identify_file), &options);
	ret->inode = resolver->bpf->bss->real_inode;
	pthread_mutex_unlock(&resolver->lock);
	return r < 0 ? r : ret->inode ? 0 : -ENODATA;
}
