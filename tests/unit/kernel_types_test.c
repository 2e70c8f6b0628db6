/* The types that are picked for an object, against all of this kernel's. */
#include <bpf/btf.h>

#include "probes/host/file_id.skel.h"
#include "probes/host/kernel_types.h"
#include "tests/unit/unit.h"

static void assert_same_layout(const struct btf *few, __u32 copy, const struct btf *all, __u32 original)
{
	const struct btf_type *a = btf__type_by_id(few, btf__resolve_type(few, copy));
	const struct btf_type *b = btf__type_by_id(all, btf__resolve_type(all, original));

	assert_int_equal(btf__resolve_size(few, copy), btf__resolve_size(all, original));
	assert_int_equal(a->info, b->info);
	assert_string_equal(btf__name_by_offset(few, a->name_off), btf__name_by_offset(all, b->name_off));
	if (btf_is_array(a))
		assert_same_layout(few, btf_array(a)->type, all, btf_array(b)->type);
	for (int i = 0; btf_is_composite(a) && i < btf_vlen(a); i++) {
		const struct btf_member *ours = &btf_members(a)[i], *theirs = &btf_members(b)[i];

		assert_string_equal(btf__name_by_offset(few, ours->name_off),
				    btf__name_by_offset(all, theirs->name_off));
		assert_int_equal(ours->offset, theirs->offset);
		assert_same_layout(few, ours->type, all, theirs->type);
	}
}

TEST(what_a_program_names_is_kept_whole_and_little_else)
{
	/* The program knows the last of these only as address_space___id. */
	static const char *const names[] = { "task_struct", "file", "inode", "super_block", "address_space" };
	struct btf *all = btf__load_vmlinux_btf(), *few;
	struct file_id_bpf *bpf = file_id_bpf__open();
	struct kernel_types *types;

	assert_true(all && bpf);
	assert_int_equal(kernel_types_new(all, bpf->obj, &types), 0);
	file_id_bpf__destroy(bpf);
	few = btf__parse_raw(kernel_types_open_options(types)->btf_custom_path);
	assert_non_null(few);
	for (size_t i = 0; i < ELEMENTSOF(names); i++) {
		int copy = btf__find_by_name_kind(few, names[i], BTF_KIND_STRUCT);

		assert_true(copy > 0);
		assert_same_layout(few, copy, all, btf__find_by_name_kind(all, names[i], BTF_KIND_STRUCT));
	}
	assert_in_range(btf__type_cnt(few), 0, btf__type_cnt(all) / 20);
	kernel_types_free(types);
	btf__free(few);
	btf__free(all);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(what_a_program_names_is_kept_whole_and_little_else),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
