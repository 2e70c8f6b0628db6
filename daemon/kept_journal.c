#include "daemon/kept_journal.h"

#include <ctype.h>

/* What `journalctl MESSAGE_ID=` finds them by. It is public, so it never changes. */
#define KEPT_MESSAGE_ID "b1d7c0e35a8f4c6e9d2403f6a7e85c19"

/* Texts are escaped as for a terminal, so none holds a terminator. The rest is as in JSON. */
static void put_field(void *user, const struct field *field, const struct value *value)
{
	struct buffer *out = user;

	if (value->type == VALUE_NULL)
		return;
	buffer_puts(out, "SONDE_");
	for (const char *c = field->name; *c; c++)
		buffer_putc(out, (char)toupper(*c));
	buffer_putc(out, '=');
	if (value->type == VALUE_TEXT)
		record_put_value(out, field, value);
	else
		record_put_json_value(out, field, value);
	buffer_putc(out, '\0');
}

void kept_journal_send(struct journal *journal, const struct row *row)
{
	static const char constants[] = "MESSAGE_ID=" KEPT_MESSAGE_ID "\0SYSLOG_IDENTIFIER=sonde";
	_cleanup_buffer_ struct buffer fields = { 0 };

	buffer_append(&fields, constants, sizeof(constants));
	buffer_printf(&fields, "PRIORITY=%d%cMESSAGE=", row->record->failed ? LOG_NOTICE : LOG_INFO, '\0');
	rows_put_summary(row, &fields);
	buffer_putc(&fields, '\0');
	rows_visit(row, put_field, &fields);
	journal_send(journal, &fields);
}
