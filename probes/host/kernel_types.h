/*
 * The few kernel types that one BPF object uses, for an object that is loaded many times. For each load
 * libbpf reads and searches all of the kernel's types, which takes longer than the verifier does.
 *
 * The types get new numbers, and pointers lose their targets. That suits the offsets and sizes of fields, and
 * tests of whether something exists, but not bpf_core_type_id_kernel() or bpf_core_type_matches().
 */
#pragma once

#include <bpf/libbpf.h>

struct kernel_types;

/* `object` is open, and need not stay so. */
int kernel_types_new(const struct btf *kernel, const struct bpf_object *object, struct kernel_types **ret);
void kernel_types_free(struct kernel_types *types);

/* For NAME_bpf__open_opts(), from any thread. */
const struct bpf_object_open_opts *kernel_types_open_options(const struct kernel_types *types);
