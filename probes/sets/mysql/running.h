/* Finds what is in progress. Nothing is sent when a command starts, so this reads the kernel's own table. */
#pragma once

#include "probes/sets/mysql/decoder.h"
#include "probes/sql/report.h"

/* For the gauges, or else for records. */
void mysql_list_running(struct sql_report *report, struct decoder *decoder, int table, bool for_records);
