/*
 * Reads kernel memory by plain loads, which are many times cheaper than helper calls. Kernels before 6.2
 * refuse a program that so much as names bpf_rdonly_cast(). So a program that uses this has a twin that does
 * not, and probe_has_typed_reads() says which to load.
 */
#pragma once

#include "probes/bpf/kernel.h"

extern void *bpf_rdonly_cast(const void *address, __u32 type) __ksym __weak;

#define TYPED(type, address) ((type *)bpf_rdonly_cast((const void *)(address), bpf_core_type_id_kernel(type)))

/* For code that the twins share, in which `typed` is a constant. */
#define READ_FIELD(typed, type, pointer, field)                                                              \
	((typed) ? TYPED(type, pointer)->field : BPF_CORE_READ(pointer, field))
