#include "daemon/kept_record.h"

#include <errno.h>
#include <stdlib.h>

#include "exporters/record_pack.h"
#include "probes/sets/list.h"

/* A record that is larger has its texts cut shorter. */
#define RECORD_BYTES_MAX 4096
#define TEXT_BYTES_MIN 32
#define ID_DIGITS 13
#define RUN_DIGITS 4
#define HEX "0123456789abcdefABCDEF"

enum {
	FAILED,
	DURATION,
	SUBJECT,
	OTHER_SUBJECT,
	CGROUP, /* null if the task is unknown */
	PID,
	TID,
	UID,
	COMM,
	THREAD,
	UNIT,
	CONTAINER_ID,
	POD_UID,
	CONTAINER,
	POD,
	NAMESPACE,
	COMMON_FIELDS
};

static const struct field common_fields[COMMON_FIELDS + 1] = {
	{ "failed" },  { "duration" },	{ "subject" }, { "other_subject" }, { "cgroup" }, { "pid" },
	{ "tid" },     { "uid" },	{ "comm" },    { "thread" },	    { "unit" },	  { "container_id" },
	{ "pod_uid" }, { "container" }, { "pod" },     { "namespace" },
};

void kept_id_format(char text[static KEPT_ID_SIZE], uint64_t id, uint16_t run)
{
	snprintf(text, KEPT_ID_SIZE, "%0*jx-%0*x", ID_DIGITS, (uintmax_t)id, RUN_DIGITS, run);
}

bool kept_id_parse(const char *text, uint64_t *id, uint16_t *run)
{
	size_t digits = strspn(text, HEX);
	const char *mark = text + digits + 1;

	if (digits < ID_DIGITS || digits > ID_DIGITS + 1 || text[digits] != '-' ||
	    strspn(mark, HEX) != RUN_DIGITS || mark[RUN_DIGITS])
		return false;
	*id = strtoull(text, NULL, 16);
	*run = strtoul(mark, NULL, 16);
	return true;
}

unsigned kept_source_of(const struct probe_set *set)
{
	unsigned source = 0;

	while (probe_sets[source] != set)
		source++;
	return source;
}

void kept_record_pack(const struct field *fields, const struct record *record, const struct cgroup_name *name,
		      struct buffer *out)
{
	const struct task_id *task = record->task ?: &(struct task_id){ 0 };
	const struct value common[COMMON_FIELDS] = {
		[FAILED] = BOOL_VALUE(record->failed),
		[DURATION] = record->duration,
		[SUBJECT] = record->subject,
		[OTHER_SUBJECT] = record->other_subject,
		[CGROUP] = record->task ? UINT_VALUE(task->cgroup_id) : NULL_VALUE,
		[PID] = UINT_VALUE(task->pid),
		[TID] = UINT_VALUE(task->tid),
		[UID] = UINT_VALUE(task->uid),
		[COMM] = BYTES_VALUE(task->comm, strnlen(task->comm, COMM_SIZE - 1)),
		[THREAD] = BYTES_VALUE(task->thread, strnlen(task->thread, COMM_SIZE - 1)),
		[UNIT] = text_value(name->unit),
		[CONTAINER_ID] = text_value(name->container_id),
		[POD_UID] = text_value(name->pod_uid),
		[CONTAINER] = text_value(name->container),
		[POD] = text_value(name->pod),
		[NAMESPACE] = text_value(name->namespace),
	};

	for (size_t limit = KEPT_TEXT_BYTES_MAX; limit >= TEXT_BYTES_MIN; limit /= 2) {
		struct packer packer = { out, limit };

		out->size = 0;
		record_pack(&packer, common_fields, common);
		record_pack(&packer, fields, record->values);
		if (out->size <= RECORD_BYTES_MAX)
			break;
	}
}

static const char *text_of(const struct value *value)
{
	return value->type == VALUE_TEXT ? value->text : "";
}

static void take_common(struct kept_record *result, const struct value *common, const struct value *values)
{
	result->task = (struct task_id){
		.cgroup_id = common[CGROUP].number,
		.pid = common[PID].number,
		.tid = common[TID].number,
		.uid = common[UID].number,
	};
	strncpy(result->task.comm, text_of(&common[COMM]), COMM_SIZE - 1);
	strncpy(result->task.thread, text_of(&common[THREAD]), COMM_SIZE - 1);
	result->name = (struct cgroup_name){
		text_of(&common[UNIT]),	     text_of(&common[CONTAINER_ID]), text_of(&common[POD_UID]),
		text_of(&common[CONTAINER]), text_of(&common[POD]),	     text_of(&common[NAMESPACE]),
	};
	result->record = (struct record){
		.task = common[CGROUP].type == VALUE_NULL ? NULL : &result->task,
		.failed = common[FAILED].number,
		.duration = common[DURATION],
		.subject = common[SUBJECT],
		.other_subject = common[OTHER_SUBJECT],
		.values = values,
	};
}

int kept_record_unpack(struct kept_record *result, const struct kept *kept, uint16_t run)
{
	const struct probe_set *set = kept->source < probe_set_count ? probe_sets[kept->source] : NULL;
	const struct field *fields = !set ? NULL : kept->id ? set->fields : set->running_fields;
	struct unpacker unpacker = { kept->data, kept->size, .room_count = kept->size };
	const struct value *common, *values;

	if (!buffer_grow(&result->room, kept->size * sizeof(struct value)))
		return -ENOMEM;
	unpacker.room = (struct value *)result->room.data;
	common = fields ? record_unpack(&unpacker, common_fields) : NULL;
	values = common ? record_unpack(&unpacker, fields) : NULL;
	if (!values)
		return -EBADMSG;
	take_common(result, common, values);
	kept_id_format(result->id, kept->id, run);
	result->row = (struct row){
		.set = set,
		.fields = fields,
		.record = &result->record,
		.name = &result->name,
		.wall_ns = kept->wall_ns,
		.id = kept->id ? result->id : NULL,
		.similar = kept->similar,
		.mixed = kept->mixed,
	};
	return 0;
}

void kept_record_clear(struct kept_record *record)
{
	buffer_free(&record->room);
}

uint64_t kept_format(void)
{
	uint64_t hash =
		record_fields_hash(common_fields, sizeof(struct kept) << 8 | sizeof(struct kept_page));

	for (size_t i = 0; i < probe_set_count; i++)
		hash = record_fields_hash(probe_sets[i]->running_fields,
					  record_fields_hash(probe_sets[i]->fields, hash));
	return hash;
}
