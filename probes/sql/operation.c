#include "probes/sql/operation.h"

const char *sql_operation_name(enum sql_operation operation)
{
#define NAME(name) #name,
	static const char *const names[] = { SQL_OPERATIONS(NAME) };
#undef NAME

	return names[operation < SQL_OP_COUNT ? operation : SQL_OP_OTHER];
}
