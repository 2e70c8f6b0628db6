/*
 * A page is a run of `struct snapshot_series`, each padded to 8 bytes, and then the place that the next page
 * follows, or zeros. One whose `place.series` is 0 opens a family: its text is the name and the labels.
 */
#include "exporters/snapshot.h"

#include <errno.h>
#include <stdlib.h>

/* A bucket is its index, made positive, above its count. */
#define COUNT_BITS 52
#define COUNT_MASK ((UINT64_C(1) << COUNT_BITS) - 1)
#define INDEX_BIAS 2048

static size_t size_of(const struct snapshot_series *item)
{
	return sizeof(*item) + item->bucket_count * sizeof(uint64_t) + roundup((size_t)item->text_size, 8);
}

static const char *text_of(const struct snapshot_series *item)
{
	return (const char *)(item->buckets + item->bucket_count);
}

static void put_padding(struct buffer *out, size_t text_size)
{
	buffer_repeat(out, '\0', roundup(text_size, 8) - text_size);
}

static void put_family(struct buffer *out, const struct metric *metric)
{
	const struct metric_spec *spec = metric->spec;
	struct snapshot_series item = { { metric->serial }, .text_size = strlen(spec->name) + 1 };

	for (size_t i = 0; i < metric->label_count; i++)
		item.text_size += strlen(spec->labels[i].name) + 1;
	buffer_append(out, &item, sizeof(item));
	buffer_append(out, spec->name, strlen(spec->name) + 1);
	for (size_t i = 0; i < metric->label_count; i++)
		buffer_append(out, spec->labels[i].name, strlen(spec->labels[i].name) + 1);
	put_padding(out, item.text_size);
}

static void put_series(struct buffer *out, const struct series *series)
{
	const struct histogram *histogram = series->histogram;
	int length = histogram ? histogram->length : 0;
	struct snapshot_series item = {
		.place = { series->metric->serial, series->serial },
		.created_ms = series->created_ms,
		.value = histogram ? histogram->count : series->value,
		.ns = histogram ? (uint64_t)histogram->sum_ns : series->value,
		.text_size = series->values_size,
	};

	for (int i = 0; i < length; i++)
		item.bucket_count += histogram->native[i] != 0;
	buffer_append(out, &item, sizeof(item));
	for (int i = 0; i < length; i++) {
		uint64_t bucket = (uint64_t)(histogram->first + i + INDEX_BIAS) << COUNT_BITS |
				  (histogram->native[i] & COUNT_MASK);

		if (histogram->native[i])
			buffer_append(out, &bucket, sizeof(bucket));
	}
	buffer_append(out, series->values, series->values_size);
	put_padding(out, series->values_size);
}

static int compare_places(struct snapshot_place a, struct snapshot_place b)
{
	return (a.family > b.family) - (a.family < b.family) ?: (a.series > b.series) - (a.series < b.series);
}

/* Families, and the series of each, are listed in the order of their serial numbers. */
void snapshot_write_page(const struct metrics *metrics, struct snapshot_place after, struct buffer *out)
{
	for (const struct metric *metric = metrics->families; metric; metric = metric->next) {
		if (metric->serial < after.family)
			continue;
		for (const struct series *series = metric->series; series; series = series->hh.next) {
			struct snapshot_place place = { metric->serial, series->serial };

			if (compare_places(place, after) <= 0)
				continue;
			if (out->size >= SNAPSHOT_PAGE_BYTES) {
				buffer_append(out, &after, sizeof(after));
				return;
			}
			if (place.family != after.family)
				put_family(out, metric);
			put_series(out, series);
			after = place;
		}
	}
	buffer_repeat(out, '\0', sizeof(after));
}

int snapshot_add_page(struct snapshot *snapshot, const struct buffer *page, struct snapshot_place *after)
{
	struct snapshot_place next;

	if (page->size < sizeof(next) || page->size % 8)
		return -EPROTO;
	memcpy(&next, page->data + page->size - sizeof(next), sizeof(next));
	buffer_append(&snapshot->pages, page->data, page->size - sizeof(next));
	if (snapshot->pages.failed)
		return -ENOMEM;
	if (next.family && compare_places(next, *after) <= 0)
		return -EPROTO;
	*after = next;
	return next.family != 0;
}

/* NULL if what is there is not whole. */
static const struct snapshot_series *item_at(const struct buffer *pages, size_t offset)
{
	const struct snapshot_series *item = (const void *)(pages->data + offset);

	if (pages->size - offset < sizeof(*item) || pages->size - offset < size_of(item) ||
	    (item->text_size && text_of(item)[item->text_size - 1] != '\0'))
		return NULL;
	return item->place.series || item->text_size ? item : NULL;
}

static void open_family(struct snapshot *snapshot, const struct snapshot_series *item)
{
	struct snapshot_family *family = &snapshot->families[snapshot->family_count++];
	const char *text = text_of(item), *end = text + item->text_size;

	*family = (struct snapshot_family){ .name = text, .first = snapshot->series_count };
	for (size_t i = 0; i < METRIC_LABELS_MAX && (text += strlen(text) + 1) < end; i++)
		family->labels[i] = text;
}

int snapshot_index(struct snapshot *snapshot)
{
	const struct snapshot_series *item;
	size_t families = 0, series = 0;

	for (size_t offset = 0; offset < snapshot->pages.size; offset += size_of(item)) {
		item = item_at(&snapshot->pages, offset);
		if (!item || (item->place.series && !families))
			return -EPROTO;
		*(item->place.series ? &series : &families) += 1;
	}
	snapshot->families = calloc(families + 1, sizeof(*snapshot->families));
	snapshot->series = calloc(series + 1, sizeof(void *));
	if (!snapshot->families || !snapshot->series)
		return -ENOMEM;
	for (size_t offset = 0; offset < snapshot->pages.size; offset += size_of(item)) {
		item = (const void *)(snapshot->pages.data + offset);
		if (item->place.series) {
			snapshot->series[snapshot->series_count++] = item;
			snapshot->families[snapshot->family_count - 1].count++;
		} else {
			open_family(snapshot, item);
		}
	}
	return 0;
}

void snapshot_clear(struct snapshot *snapshot)
{
	buffer_free(&snapshot->pages);
	free(snapshot->families);
	free(snapshot->series);
	*snapshot = (struct snapshot){ 0 };
}

const struct snapshot_family *snapshot_family(const struct snapshot *snapshot, const char *name)
{
	for (size_t i = 0; i < snapshot->family_count; i++)
		if (strcmp(snapshot->families[i].name, name) == 0)
			return &snapshot->families[i];
	return NULL;
}

const char *snapshot_label(const struct snapshot_family *family, const struct snapshot_series *series,
			   const char *label)
{
	const char *text = text_of(series), *end = text + series->text_size;

	for (size_t i = 0; i < METRIC_LABELS_MAX && family->labels[i] && text < end; i++) {
		if (strcmp(family->labels[i], label) == 0)
			return text;
		text += strlen(text) + 1;
	}
	return "";
}

static int by_place(const void *wanted, const void *entry)
{
	return compare_places(*(const struct snapshot_place *)wanted,
			      (*(const struct snapshot_series *const *)entry)->place);
}

const struct snapshot_series *snapshot_earlier(const struct snapshot *earlier,
					       const struct snapshot_series *series)
{
	static const struct snapshot_series zeros;
	const struct snapshot_series **found =
		earlier ? bsearch(&series->place, earlier->series, earlier->series_count, sizeof(void *),
				  by_place)
			: NULL;

	return found && (*found)->created_ms == series->created_ms ? *found : &zeros;
}

void snapshot_add_observations(struct histogram *sum, const struct snapshot_series *now,
			       const struct snapshot_series *before)
{
	uint64_t zeros = now->value - before->value;

	for (size_t i = 0, old = 0; zeros && i < now->bucket_count; i++) {
		uint64_t index = now->buckets[i] >> COUNT_BITS, count = now->buckets[i] & COUNT_MASK;

		if (old < before->bucket_count && before->buckets[old] >> COUNT_BITS == index)
			count -= before->buckets[old++] & COUNT_MASK;
		histogram_merge(sum, &(struct histogram){ .count = count,
							  .native = &count,
							  .first = (int)index - INDEX_BIAS,
							  .length = 1 });
		zeros -= count;
	}
	histogram_merge(sum, &(struct histogram){ .count = zeros, .zeros = zeros });
}
