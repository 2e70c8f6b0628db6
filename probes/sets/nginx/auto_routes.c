#include "probes/sets/nginx/auto_routes.h"

#include "base/clock.h"
#include "exporters/series_hash.h"
#include "probes/sets/nginx/segment.h"

/* A server's root has no parent and an empty route. */
struct node {
	struct table_entry entry;
	struct table_key parent;
	uint64_t used_ns;
	unsigned values; /* its children, less those that any path may have */
	bool is_value;	 /* one of its parent's */
	bool is_end;	 /* of some path that was learned */
	char route[];
};

struct candidate {
	struct table_entry entry;
	unsigned repeats;
};

/* One request's way down the tree. */
struct walk {
	struct nginx_auto_routes *routes;
	struct table_key root;
	struct segment {
		bool generic;
		char text[NGINX_SEGMENT_MAX + 1];
	} segments[NGINX_AUTO_DEPTH_MAX + 1];
	size_t depth;
	bool succeeded, redirected;
	bool counted, repeated;
	uint64_t now_ns;
};

static struct table_key key_below(struct table_key parent, const char *text)
{
	char bytes[sizeof(parent) + NGINX_NAME_MAX];
	char *end = mempcpy(mempcpy(bytes, &parent, sizeof(parent)), text, strnlen(text, NGINX_NAME_MAX));
	struct series_hash hash = series_hash_of(bytes, end - bytes);

	return TABLE_KEY(hash.low, hash.high);
}

/* All that lies too deep is one last wildcard. */
static void split(struct walk *walk, const char *path)
{
	for (walk->depth = 0; *path == '/' && walk->depth < NGINX_AUTO_DEPTH_MAX; walk->depth++) {
		struct segment *segment = &walk->segments[walk->depth];
		size_t size = strcspn(++path, "/#");

		segment->generic = nginx_segment_pattern(path, size, segment->text);
		path += size;
	}
	if (*path == '/')
		walk->segments[walk->depth++] = (struct segment){ true, NGINX_ANY_SEGMENT };
}

/* Counts the request once, however often it is asked. */
static bool keeps_coming(struct walk *walk)
{
	struct table *candidates = &walk->routes->candidates;
	struct table_key key = walk->root;
	struct candidate *candidate;

	if (walk->counted)
		return walk->repeated;
	for (size_t i = 0; i < walk->depth; i++)
		key = key_below(key, walk->segments[i].text);
	candidate = table_use(candidates, key) ?: table_add(candidates, key, sizeof(*candidate), 0);
	if (candidate && candidate->repeats < NGINX_AUTO_REPEATS)
		candidate->repeats++;
	walk->counted = true;
	return walk->repeated = candidate && candidate->repeats == NGINX_AUTO_REPEATS;
}

/*
 * `values` is how many the parent has, if the node would be one more. A site may redirect every path, so a
 * redirect counts only for one that keeps coming.
 */
static bool may_learn(struct walk *walk, unsigned values)
{
	size_t nodes = table_count(&walk->routes->nodes);

	if (walk->succeeded && nodes < NGINX_AUTO_NODES_MAX / 2 && values < NGINX_AUTO_VALUES_MAX / 2)
		return true;
	return (walk->succeeded || walk->redirected) && nodes < NGINX_AUTO_NODES_MAX &&
	       values < NGINX_AUTO_VALUES_MAX && keeps_coming(walk);
}

static struct node *add_node(struct walk *walk, struct table_key key, struct node *parent,
			     const struct segment *segment)
{
	size_t size = parent ? strlen(parent->route) + 1 + strlen(segment->text) : 0;
	struct node *node = table_add(&walk->routes->nodes, key, sizeof(*node), size + 1);

	if (node && parent) {
		stpcpy(stpcpy(stpcpy(node->route, parent->route), "/"), segment->text);
		node->parent = parent->entry.key;
		node->is_value = !segment->generic;
		parent->values += node->is_value;
	}
	return node;
}

/* The root, if there is no `parent`. */
static struct node *step(struct walk *walk, struct node *parent, const struct segment *segment)
{
	struct table_key key = parent ? key_below(parent->entry.key, segment->text) : walk->root;
	struct table *nodes = &walk->routes->nodes;
	bool uses = walk->succeeded || walk->redirected;
	struct node *node = uses ? table_use(nodes, key) : table_find(nodes, key);

	if (!node && may_learn(walk, parent && !segment->generic ? parent->values : 0))
		node = add_node(walk, key, parent, segment);
	if (node && uses)
		node->used_ns = walk->now_ns;
	return node;
}

const char *nginx_auto_routes_find(struct nginx_auto_routes *routes, const struct nginx_decoded *request,
				   const char *path, uint64_t now_ns)
{
	static const struct segment any = { true, NGINX_ANY_SEGMENT };
	const char *status = request->status ?: "000";
	struct walk walk = {
		.routes = routes,
		.root = key_below(TABLE_KEY(0), request->server ?: ""),
		.succeeded = *status == '1' || *status == '2' || strcmp(status, "304") == 0,
		.redirected = *status == '3',
		.now_ns = now_ns,
	};
	struct node *node;

	routes->nodes.max_entries = NGINX_AUTO_NODES_MAX;
	routes->candidates.max_entries = NGINX_AUTO_CANDIDATES_MAX;
	split(&walk, path);
	node = walk.depth ? step(&walk, NULL, NULL) : NULL;
	for (size_t i = 0; node && i < walk.depth; i++)
		node = step(&walk, node, &walk.segments[i]) ?: step(&walk, node, &any);
	if (node && !node->is_end)
		node->is_end = walk.succeeded || (walk.redirected && keeps_coming(&walk));
	return node && node->is_end ? node->route : NULL;
}

void nginx_auto_routes_expire(struct nginx_auto_routes *routes, uint64_t now_ns)
{
	struct node *node;

	/* A parent is used whenever its child is, so it goes no sooner. */
	while ((node = table_oldest(&routes->nodes)) &&
	       node->used_ns + NGINX_AUTO_IDLE_SECONDS * NS_PER_S <= now_ns) {
		struct node *parent = node->is_value ? table_find(&routes->nodes, node->parent) : NULL;

		if (parent)
			parent->values--;
		table_remove(&routes->nodes, node);
	}
}

void nginx_auto_routes_clear(struct nginx_auto_routes *routes)
{
	table_clear(&routes->nodes);
	table_clear(&routes->candidates);
}
