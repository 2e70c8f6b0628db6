#include "probes/sql/statement.h"

#include "base/text.h"
#include "probes/sql/redact.h"

const struct sql_statement *sql_read_statement(struct sql_reader *reader, const char *text, size_t length,
					       bool truncated)
{
	struct sql_statement *statement = &reader->statement;
	struct sql_shape *shape = &reader->shape;

	sql_normalise(reader->dialect, shape, text, length, truncated);
	*statement = (struct sql_statement){
		.digest = shape->digest,
		.operation = shape->operation,
		.truncated = truncated,
	};
	statement->has_password = reader->raw && sql_redact(reader->dialect, shape, text, length, truncated);
	if (!reader->raw || statement->has_password) {
		text = shape->text;
		length = shape->length;
	}
	statement->text = text;
	statement->length = utf8_prefix(text, length, reader->max_shown);
	return statement;
}

const char *sql_statement_shape(struct sql_reader *reader, const struct sql_statement *statement,
				size_t *ret_length)
{
	if (!reader->raw) {
		*ret_length = statement->length;
		return statement->text;
	}
	sql_normalise(reader->dialect, &reader->second_shape, statement->text, statement->length,
		      statement->truncated);
	*ret_length = reader->second_shape.length;
	return reader->second_shape.text;
}
