/* What a command does to its session, as far as its status flags and its text tell. */
#pragma once

#include "probes/sets/mysql/decoder.h"
#include "probes/sql/report.h"

enum sql_leaves mysql_leaves(const struct mysql_decoded *decoded);

/* Whether it failed because it could not have a lock. */
bool mysql_gave_up_on_lock(const struct mysql_decoded *decoded);

/* For a session whose schema the server's memory does not tell. `text` is as it was sent, or NULL. */
void mysql_follow_schema(const struct mysql_decoded *decoded, const char *text);
