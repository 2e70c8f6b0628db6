/* Where an event's time went, as a picture. */
#include <math.h>

#include "base/text.h"
#include "exporters/record.h"

#define BAR_CELLS 40
#define NAME_CELLS 18

static size_t cell_of(double ns, double total_ns)
{
	return (size_t)lround(BAR_CELLS * ns / total_ns);
}

void record_draw_bar(struct buffer *out, const struct time_part *parts, size_t count)
{
	double total_ns = 0, done_ns = 0;
	size_t name_cells = NAME_CELLS;

	for (size_t i = 0; i < count; i++) {
		total_ns += (double)parts[i].ns;
		name_cells = MAX(name_cells, strlen(parts[i].name));
	}
	total_ns = MAX(total_ns, 1.0);
	for (const struct time_part *part = parts; part < parts + count; part++) {
		_cleanup_buffer_ struct buffer name = { 0 }, time = { 0 };
		size_t from, to;

		if (!part->ns && !part->even_if_zero)
			continue;
		from = cell_of(done_ns, total_ns);
		done_ns += (double)part->ns;
		to = cell_of(done_ns, total_ns);
		text_put_escaped(&name, part->name, strlen(part->name));
		text_put_duration(&time, part->ns);
		buffer_printf(out, "%-*s %7s %3.0f%% |", (int)name_cells, buffer_string(&name),
			      buffer_string(&time), 100 * (double)part->ns / total_ns);
		buffer_repeat(out, ' ', from);
		buffer_repeat(out, '#', to - from);
		buffer_repeat(out, ' ', BAR_CELLS - to);
		buffer_puts(out, "|\n");
	}
}
