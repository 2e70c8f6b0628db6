/* The instruction decoder: a probe lands inside the function, and reading more arguments never moves it down.
 */
#include "probes/host/uprobe.h"

int LLVMFuzzerTestOneInput(const uint8_t *code, size_t size)
{
	int loosest = uprobe_place_x86(code, size, 0);

	if (loosest >= 0 && (size_t)loosest >= size)
		abort();
	for (unsigned arguments = 1; arguments <= 6; arguments++) {
		int offset = uprobe_place_x86(code, size, arguments);

		if (offset > loosest)
			abort();
	}
	return 0;
}
