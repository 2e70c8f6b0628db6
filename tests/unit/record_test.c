/* Records with nested values, in each form that they take. */
#include "exporters/record_pack.h"
#include "tests/unit/unit.h"

static const struct field try_fields[] = { { "peer" }, { "seconds" }, { "cache", .optional = true }, { 0 } };
static const struct field holder_fields[] = { { "user" }, { "statements" }, { 0 } };
static const struct field fields[] = {
	{ "status", "STATUS", 6 },
	{ "uri", "URI", 0 },
	{ "tries", "TRIES", -8, .wide = true, .members = try_fields },
	{ "holder", .members = holder_fields },
	{ "state", .optional = true },
	{ 0 },
};

#define SAMPLE                                                                                               \
	((const struct value[]){                                                                             \
		UINT_VALUE(502), text_value("/a\n"),                                                         \
		LIST_VALUE(((const struct value[]){                                                          \
				   OBJECT_VALUE(((const struct value[]){                                     \
					   text_value("a:1"), DURATION_VALUE(1500000), NULL_VALUE })),       \
				   OBJECT_VALUE(((const struct value[]){ text_value("b{"), NULL_VALUE,       \
									 text_value("HIT") })) }),           \
			   2),                                                                               \
		OBJECT_VALUE(((const struct value[]){                                                        \
			text_value("app"),                                                                   \
			LIST_VALUE(((const struct value[]){ text_value("BEGIN"), text_value("SELECT \"") }), \
				   2) })),                                                                   \
		NULL_VALUE })

static const char sample_json[] =
	"{\"status\":502,\"uri\":\"/a\\n\",\"tries\":[{\"peer\":\"a:1\",\"seconds\":0.001500000},"
	"{\"peer\":\"b{\",\"seconds\":null,\"cache\":\"HIT\"}],"
	"\"holder\":{\"user\":\"app\",\"statements\":[\"BEGIN\",\"SELECT \\\"\"]}";

TEST(json_nests)
{
	_cleanup_buffer_ struct buffer out = { 0 };

	buffer_putc(&out, '{');
	record_put_json(&out, fields, SAMPLE);
	assert_string_equal(buffer_string(&out), sample_json);
}

TEST(wide_columns_come_before_the_last_one)
{
	_cleanup_buffer_ struct buffer out = { 0 };

	for (int wide = 0; wide < 2; wide++) {
		record_put_headings(&out, fields, wide);
		buffer_putc(&out, '\n');
		record_put_columns(&out, fields, SAMPLE, wide);
		buffer_putc(&out, '\n');
	}
	assert_string_equal(buffer_string(&out), "STATUS URI\n"
						 "   502 /a\\n\n"
						 "STATUS TRIES    URI\n"
						 "   502 peer=a:1 seconds=1.50ms; peer=b{ cache=HIT /a\\n\n");
}

TEST(a_bar_has_a_stretch_for_each_part)
{
	const struct time_part parts[] = { { "cpu", 250000000 }, { "queue", 0 }, { "\033", 750000000 } };
	_cleanup_buffer_ struct buffer out = { 0 };

	record_draw_bar(&out, parts, ELEMENTSOF(parts));
	assert_string_equal(buffer_string(&out),
			    "cpu                  250ms  25% |##########                              |\n"
			    "\\x1b                 750ms  75% |          ##############################|\n");
}

TEST(packed_values_come_back_and_long_texts_lose_their_middle)
{
	static const struct field members[] = { { "n" }, { "lines" }, { 0 } };
	static const struct field table[] = {
		{ "path" }, { "again" }, { "none" }, { "list", .members = members }, { 0 }
	};
	const struct value path = text_value("/start/\u00e9\u00e9\u00e9\u00e9\u00e9\u00e9\u00e9/\u00e9/end"),
			   inner[] = { INT_VALUE(-5), LINES_VALUE(((const char *[]){ "one", "two" }), 2) },
			   items[] = { OBJECT_VALUE(inner), DURATION_VALUE(1500), BYTES_VALUE("a\0b", 3) };
	_cleanup_buffer_ struct buffer packed = { 0 }, json = { 0 };
	struct value room[64];

	record_pack(&(struct packer){ &packed, 25 }, table,
		    (struct value[]){ path, path, NULL_VALUE, LIST_VALUE(items, 3) });
	assert_in_range(packed.size, 1, ELEMENTSOF(room) + 8);
	for (size_t size = 0; size < packed.size; size++)
		assert_null(record_unpack(&(struct unpacker){ packed.data, size, 0, room, ELEMENTSOF(room) },
					  table));
	buffer_putc(&json, '{');
	record_put_json(
		&json, table,
		record_unpack(&(struct unpacker){ packed.data, packed.size, 0, room, ELEMENTSOF(room) },
			      table));
	assert_string_equal(
		buffer_string(&json),
		"{\"path\":\"/start/\u00e9 ... \u00e9/\u00e9/end\",\"again\":\"/start/\u00e9 ... \u00e9/\u00e9/end\","
		"\"none\":null,\"list\":[{\"n\":-5,\"lines\":[\"one\",\"two\"]},0.000001500,\"a\\u0000b\"]");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(json_nests),
		cmocka_unit_test(a_bar_has_a_stretch_for_each_part),
		cmocka_unit_test(wide_columns_come_before_the_last_one),
		cmocka_unit_test(packed_values_come_back_and_long_texts_lose_their_middle),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
