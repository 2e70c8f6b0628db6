/*
 * Keeps, finds and forgets the bios in flight. Include it after `io_flights` and `config` are declared; a
 * unit test has stand-ins for those.
 *
 * The kernel uses the same few bios over and over, and adding and deleting an entry costs more than all the
 * rest. So while the table has few entries, that of a finished bio stays, with no disk, to be filled in
 * again. sweep.h says how such entries are removed safely.
 */
#pragma once

__s64 flight_entries;
bool flights_changed;	 /* since user space last cleared this */
__u8 flight_generations; /* IO_GENERATION_ flags, which only user space changes */

/* Flipping its top bit turns a kernel address into a number that is no bio's address. */
static __always_inline __u64 flight_key(__u64 address, __u64 generation)
{
	return address ^ generation << 63;
}

static __always_inline __u8 flight_generation(void)
{
	return *(volatile __u8 *)&flight_generations & IO_GENERATION_CURRENT;
}

static __always_inline struct io_flight *flight_find(__u64 address)
{
	__u8 generations = *(volatile __u8 *)&flight_generations;
	__u64 key = flight_key(address, generations & IO_GENERATION_CURRENT);
	struct io_flight *flight = bpf_map_lookup_elem(&io_flights, &key);

	if (!flight && generations & IO_GENERATION_BOTH) {
		key = flight_key(key, 1);
		flight = bpf_map_lookup_elem(&io_flights, &key);
	}
	return flight && flight->disk ? flight : NULL;
}

static __always_inline void flight_delete(__u64 key)
{
	if (!bpf_map_delete_elem(&io_flights, &key))
		sonde_add(&flight_entries, -1);
}

/* The entry that flight_keep() would fill in again, or NULL. */
static __always_inline struct io_flight *flight_entry(__u64 address, __u8 generation)
{
	__u64 key = flight_key(address, generation);

	return bpf_map_lookup_elem(&io_flights, &key);
}

/* Set flight->generation from flight_generation() first, and get `entry` from flight_entry(). */
static __always_inline void flight_keep(__u64 address, struct io_flight *entry,
					const struct io_flight *flight)
{
	__u64 key = flight_key(address, flight->generation);

	if (entry) {
		*entry = *flight;
	} else {
		/* An address has one entry, whatever its generation. */
		if (flight_generations & IO_GENERATION_BOTH)
			flight_delete(flight_key(key, 1));
		if (bpf_map_update_elem(&io_flights, &key, flight, BPF_ANY))
			table_lose(IO_BIOS);
		else
			sonde_add(&flight_entries, 1);
	}
	if (!flights_changed)
		flights_changed = true;
}

static __always_inline void flight_forget(__u64 address, struct io_flight *entry)
{
	__u64 key = flight_key(address, entry->generation);

	if (entry->flags & FLIGHT_ALIASED)
		flight_delete(flight_key(entry->vectors, entry->generation));
	entry->disk = 0;
	if (flight_entries > config.spare_flights)
		flight_delete(key);
}
