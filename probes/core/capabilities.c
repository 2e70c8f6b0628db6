#include "probes/core/capabilities.h"

#include <ctype.h>
#include <errno.h>
#include <sys/capability.h>

#include "base/cleanup.h"

#define BIT(capability) (UINT64_C(1) << (capability))

DEFINE_CLEANUP(cap_t, cap_free)

static const struct capability_need common_needs[] = {
	{ CAP_BPF, "to load BPF programs" },
	{ CAP_PERFMON, "to read kernel memory from them" },
	{ 0 },
};

static bool has(int capability, cap_flag_t kind)
{
	_cleanup_(cap_freep) cap_t capabilities = cap_get_proc();
	cap_flag_value_t value = CAP_CLEAR;

	if (capabilities)
		cap_get_flag(capabilities, capability, kind, &value);
	return value == CAP_SET;
}

static void describe(const struct capability_need *need, struct buffer *out)
{
	char *name = cap_to_name(need->capability);

	for (const char *c = name ? name : "a capability"; *c; c++)
		buffer_putc(out, (char)toupper(*c));
	buffer_printf(out, " is missing; it is needed %s", need->purpose);
	cap_free(name);
}

static void check_table(struct probe *probe, const struct capability_need *needs, struct buffer *fatal)
{
	/* CAP_SYS_ADMIN grants what the two newer ones do, and is all that there is before Linux 5.8. */
	bool covered = needs == common_needs && has(CAP_SYS_ADMIN, CAP_EFFECTIVE);

	for (const struct capability_need *need = needs; need && need->purpose; need++) {
		_cleanup_buffer_ struct buffer text = { 0 };

		if (has(need->capability, CAP_EFFECTIVE) || !CAP_IS_SUPPORTED(need->capability))
			continue;
		describe(need, &text);
		if (covered)
			probe_log(probe, LOG_WARNING, "%s; CAP_SYS_ADMIN stands in for it",
				  buffer_string(&text));
		else if (need->optional)
			probe_log(probe, LOG_WARNING, "%s", buffer_string(&text));
		else
			buffer_printf(fatal, "%s. ", buffer_string(&text));
	}
}

int capabilities_check(struct probe *probe)
{
	_cleanup_buffer_ struct buffer fatal = { 0 };

	check_table(probe, common_needs, &fatal);
	check_table(probe, probe->set->capabilities, &fatal);
	if (fatal.size == 0)
		return 0;
	return probe_fail(
		probe, EPERM,
		"%sRun sonde as root, or grant that in the unit's AmbientCapabilities= and CapabilityBoundingSet=",
		buffer_string(&fatal));
}

uint64_t capabilities_of(const struct probe_set *set)
{
	uint64_t mask = BIT(CAP_BPF) | BIT(CAP_PERFMON);

	if (!has(CAP_BPF, CAP_PERMITTED) || !has(CAP_PERFMON, CAP_PERMITTED))
		mask |= BIT(CAP_SYS_ADMIN);
	for (const struct capability_need *need = set ? set->capabilities : NULL; need && need->purpose;
	     need++)
		mask |= BIT(need->capability);
	return mask;
}

uint64_t capabilities_in_use(void)
{
	uint64_t mask = 0;

	for (int capability = 0; capability < (int)cap_max_bits(); capability++)
		mask |= has(capability, CAP_EFFECTIVE) ? BIT(capability) : 0;
	return mask;
}

void capabilities_use(uint64_t mask)
{
	_cleanup_(cap_freep) cap_t capabilities = cap_get_proc();

	if (!capabilities)
		return;
	for (cap_value_t capability = 0; capability < (cap_value_t)cap_max_bits(); capability++) {
		cap_flag_value_t permitted = CAP_CLEAR;

		cap_get_flag(capabilities, capability, CAP_PERMITTED, &permitted);
		cap_set_flag(capabilities, CAP_EFFECTIVE, 1, &capability,
			     mask & BIT(capability) ? permitted : CAP_CLEAR);
	}
	if (cap_set_proc(capabilities) < 0)
		log_debug("cannot change the effective capabilities: %m");
}
