#include <errno.h>
#include <utlist.h>

#include "probes/sockets/openssl.h"

static void begin_removal(struct uprobe_removals *removals, struct openssl_copy *copy)
{
	for (size_t i = 0; i < ELEMENTSOF(copy->links); i++)
		uprobe_remove(removals, TAKE_PTR(copy->links[i]));
}

/* Whoever waits to write to the file may go on only once the probes have gone. */
static void remove_copy(struct openssl_probes *probes, struct openssl_copy *copy)
{
	struct uprobe_removals removals = { 0 };

	begin_removal(&removals, copy);
	uprobe_finish_removals(&removals);
	closep(&copy->lease);
	memmove(copy, copy + 1, (--probes->count - (copy - probes->copies)) * sizeof(*copy));
}

void openssl_release(struct openssl_probes *list)
{
	struct uprobe_removals removals = { 0 };
	struct openssl_probes *probes;

	LL_FOREACH (list, probes)
		for (size_t i = 0; i < probes->count; i++)
			begin_removal(&removals, &probes->copies[i]);
	uprobe_finish_removals(&removals);
	LL_FOREACH (list, probes)
		while (probes->count)
			remove_copy(probes, probes->copies);
}

static int attach_at(struct uprobe_link **link, const struct bpf_program *program, pid_t pid, int reference,
		     uint64_t offset)
{
	return uprobe_attach_to(pid, program, reference, &(struct uprobe_site){ .offset = offset }, link);
}

/* The entry probes are on the first instruction, where the stack pointer is what it will be at the return. */
static int attach_copy(struct openssl_copy *copy, const struct tls_programs *programs,
		       const struct openssl_found *found, pid_t pid)
{
	const struct bpf_program *entries[OPENSSL_FUNCTIONS] = { programs->write, programs->read,
								 programs->write_ex, programs->read_ex };
	int r = 0;

	/* The returns go first, so that no call is left in the table of calls. */
	for (size_t i = 0; i < found->return_count && r == 0; i++)
		r = attach_at(&copy->links[OPENSSL_FUNCTIONS + i], programs->leave, pid, found->reference,
			      found->returns[i]);
	for (size_t i = 0; i < OPENSSL_FUNCTIONS && r == 0; i++)
		if (found->entries[i])
			r = attach_at(&copy->links[i], entries[i], pid, found->reference, found->entries[i]);
	return r;
}

static struct openssl_copy *find_copy(const struct openssl_probes *probes, const struct openssl_file *file)
{
	for (size_t i = 0; i < probes->count; i++)
		if (file_stamp_equal(&probes->copies[i].file.stamp, &file->stamp))
			return (struct openssl_copy *)&probes->copies[i];
	return NULL;
}

static bool is_shared(const struct openssl_probes *shared, const struct openssl_file *file)
{
	while (shared && !find_copy(shared, file))
		shared = shared->next;
	return shared;
}

static bool was_found(const struct openssl_search *search, const struct openssl_file *file)
{
	for (size_t i = 0; i < search->count; i++)
		if (file_stamp_equal(&search->copies[i].file.stamp, &file->stamp))
			return true;
	return false;
}

int openssl_update(struct openssl_probes *probes, const struct tls_programs *programs,
		   struct openssl_search *search, const struct openssl_probes *shared)
{
	for (struct openssl_copy *copy = probes->copies + probes->count; copy-- > probes->copies;)
		if (!was_found(search, &copy->file) || (copy->shared && !is_shared(shared, &copy->file)))
			remove_copy(probes, copy);
	for (struct openssl_found *found = search->copies; found < search->copies + search->count; found++) {
		struct openssl_copy *copy = find_copy(probes, &found->file);
		int r;

		if (copy) {
			copy->file.user = found->file.user;
			continue;
		}
		copy = &probes->copies[probes->count++];
		*copy = (struct openssl_copy){ found->file, TAKE_FD(found->lease),
					       is_shared(shared, &found->file) };
		r = copy->shared ? 0 : attach_copy(copy, programs, found, search->pid);
		if (r < 0) {
			remove_copy(probes, copy);
			return r;
		}
	}
	return search->result;
}
