#include "probes/names/runtimes.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <sys/stat.h>

#include "base/text.h"
#include "probes/host/file.h"
#include "probes/names/json_file.h"

#define ENTRIES_MAX 65536

/* NOLINTBEGIN(bugprone-macro-parentheses): `each` is a name to declare */
#define FOREACH_QUERY(each, place)                                                                           \
	for (struct runtime_query *each = (place)->queries; each < (place)->queries + (place)->count;        \
	     each++)                                                                                         \
		if (is_open(place, each))
/* NOLINTEND(bugprone-macro-parentheses) */

/* One of the directories in the settings, while it is searched. */
struct place {
	const char *path;
	int fd;
	uid_t user; /* whose home it is, or 0 */
	struct runtime_query *queries;
	size_t count;
};

/* The labels and annotations that hold each name. Kubernetes' own are what Docker and CRI-O pass on. */
static const struct {
	int name;
	const char *key;
} annotations[] = {
	{ NAME_CONTAINER, "io.kubernetes.container.name" },
	{ NAME_POD, "io.kubernetes.pod.name" },
	{ NAME_NAMESPACE, "io.kubernetes.pod.namespace" },
	{ NAME_IMAGE, "io.kubernetes.cri-o.ImageName" },
	{ NAME_CONTAINER, "io.kubernetes.cri.container-name" },
	{ NAME_IMAGE, "io.kubernetes.cri.image-name" },
	{ NAME_POD, "io.kubernetes.cri.sandbox-name" },
	{ NAME_NAMESPACE, "io.kubernetes.cri.sandbox-namespace" },
	{ NAME_CONTAINER, "nerdctl/name" },
};

/* Whether this place may have more to say about it. A user's files name only that user's containers. */
static bool is_open(const struct place *place, const struct runtime_query *query)
{
	return (!query->names[NAME_CONTAINER] || (*query->pod_uid && !query->names[NAME_POD])) &&
	       (!place->user || place->user == query->user);
}

static void take(struct runtime_query *query, int name, const char *text)
{
	if (text && *text && !query->names[name])
		query->names[name] = strndup(text, utf8_prefix(text, strlen(text), CONTAINER_NAME_BYTES_MAX));
}

static void take_annotations(struct runtime_query *query, struct json_object *object)
{
	const char *type = json_member_text(object, "io.kubernetes.cri.container-type");

	/* Outside a pod, Kubernetes' labels can only have come from an image that was made of one. */
	for (size_t i = 0; i < ELEMENTSOF(annotations); i++)
		if (*query->pod_uid || !strstr(annotations[i].key, "kubernetes"))
			take(query, annotations[i].name, json_member_text(object, annotations[i].key));
	/* containerd gives a pod's pause container no name. This is the one that Docker and CRI-O give it. */
	if (type && strcmp(type, "sandbox") == 0)
		take(query, NAME_CONTAINER, "POD");
}

static void note_problem(const struct place *place, struct runtime_query *query, const char *path, int error)
{
	const char *cause = error == -EBADMSG  ? "it is not valid JSON"
			    : error == -EFBIG  ? "it is too large"
			    : error == -EACCES ? "permission denied; sonde needs CAP_DAC_READ_SEARCH"
					       : strerror(-error);

	if (error < 0 && error != -ENOENT && error != -ENOTDIR && !query->problem &&
	    asprintf(&query->problem, "%s/%s: %s", place->path, path, cause) < 0)
		query->problem = NULL;
}

/* NULL if it cannot be read. */
static struct json_object *read_own_file(const struct place *place, struct runtime_query *query,
					 const char *directory, const char *file)
{
	_cleanup_buffer_ struct buffer path = { 0 };
	struct json_object *json = NULL;

	buffer_printf(&path, "%s/%s/%s", directory, query->id, file);
	note_problem(place, query, buffer_string(&path), json_read(place->fd, buffer_string(&path), &json));
	return json;
}

/* "" is the place itself. */
static int open_directory(const struct place *place, const char *directory)
{
	_cleanup_close_ int below = *directory ? file_find_in_root(place->fd, directory) : -1;
	int fd;

	if (*directory && below < 0)
		return below;
	fd = openat(*directory ? below : place->fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	return fd < 0 ? -errno : fd;
}

/* Calls `visit` with each entry of a directory, as "DIRECTORY/NAME" and as "NAME". */
static void list(const struct place *place, const char *directory,
		 void (*visit)(const struct place *place, const char *path, const char *name))
{
	int fd = open_directory(place, directory);
	_cleanup_closedir_ DIR *entries = fd < 0 ? NULL : fdopendir(fd);
	size_t count = 0;

	if (!entries) {
		FOREACH_QUERY (query, place)
			note_problem(place, query, directory, fd < 0 ? fd : -ENOMEM);
		closep(&fd);
		return;
	}
	for (const struct dirent *entry; count++ < ENTRIES_MAX && (entry = readdir(entries));) {
		char path[PATH_MAX];

		snprintf(path, sizeof(path), "%s%s%s", directory, *directory ? "/" : "", entry->d_name);
		if (entry->d_name[0] != '.')
			visit(place, path, entry->d_name);
	}
}

static void read_docker_at(const struct place *place, const char *directory)
{
	FOREACH_QUERY (query, place) {
		_cleanup_json_ struct json_object *json =
			read_own_file(place, query, directory, "config.v2.json");
		struct json_object *config = json_object_object_get(json, "Config");
		const char *name = json_member_text(json, "Name");

		take_annotations(query, json_object_object_get(config, "Labels"));
		take(query, NAME_CONTAINER, name ? name + (*name == '/') : NULL);
		take(query, NAME_IMAGE, json_member_text(config, "Image"));
	}
}

static void read_docker(const struct place *place)
{
	read_docker_at(place, "containers");
}

/* Each container has a directory below `directory`, with its OCI configuration in `file`. */
static void read_bundles(const struct place *place, const char *directory, const char *file)
{
	FOREACH_QUERY (query, place) {
		_cleanup_json_ struct json_object *json = read_own_file(place, query, directory, file);

		take_annotations(query, json_object_object_get(json, "annotations"));
	}
}

static void visit_namespace(const struct place *place, const char *path, const char *name _unused_)
{
	read_bundles(place, path, "config.json");
}

static void read_containerd(const struct place *place)
{
	list(place, "io.containerd.runtime.v2.task", visit_namespace);
}

/* Its metadata is JSON in a string. CRI-O's has the name in the pod; its `names` are long and made up. */
static void take_stored(struct runtime_query *query, struct json_object *stored)
{
	struct json_object *names = json_object_object_get(stored, "names");
	_cleanup_json_ struct json_object *metadata = NULL;

	json_parse(json_member_text(stored, "metadata") ?: "", &metadata);
	take(query, NAME_IMAGE, json_member_text(metadata, "image-name"));
	take(query, NAME_CONTAINER, json_member_text(metadata, "metadata-name"));
	if (json_object_is_type(names, json_type_array) &&
	    json_object_is_type(json_object_array_get_idx(names, 0), json_type_string))
		take(query, NAME_CONTAINER, json_object_get_string(json_object_array_get_idx(names, 0)));
}

/* One file lists all the containers. */
static void read_store(const struct place *place, const char *directory, const char *file)
{
	_cleanup_json_ struct json_object *json = NULL;
	_cleanup_buffer_ struct buffer path = { 0 };
	int r = 1;

	buffer_printf(&path, "%s/%s", directory, file);
	FOREACH_QUERY (query, place) {
		if (r > 0)
			r = json_read(place->fd, buffer_string(&path), &json);
		note_problem(place, query, buffer_string(&path), r);
		for (size_t i = 0;
		     json_object_is_type(json, json_type_array) && i < json_object_array_length(json); i++) {
			struct json_object *stored = json_object_array_get_idx(json, i);

			if (strcmp(json_member_text(stored, "id") ?: "", query->id) == 0)
				take_stored(query, stored);
		}
	}
}

/* overlay-containers, or that of another storage driver. */
static void visit_driver(const struct place *place, const char *path, const char *name)
{
	const char *dash = strrchr(name, '-');

	if (!dash || strcmp(dash, "-containers") != 0)
		return;
	read_bundles(place, path, "userdata/config.json");
	read_store(place, path, "containers.json");
	read_store(place, path, "volatile-containers.json");
}

static void read_storage(const struct place *place)
{
	list(place, "", visit_driver);
}

/* POD_NAMESPACE_CONTAINER-ID.log. None of the three names can hold an underscore. */
static void visit_container_log(const struct place *place, const char *path _unused_, const char *name)
{
	char pod[NAME_MAX + 1], namespace[NAME_MAX + 1], rest[NAME_MAX + 1], *id;

	if (sscanf(name, "%255[^_]_%255[^_]_%255s", pod, namespace, rest) != 3 || !(id = strrchr(rest, '-')))
		return;
	*id++ = '\0';
	FOREACH_QUERY (query, place) {
		if (strncmp(id, query->id, CONTAINER_ID_DIGITS) != 0)
			continue;
		take(query, NAME_CONTAINER, rest);
		take(query, NAME_POD, pod);
		take(query, NAME_NAMESPACE, namespace);
	}
}

/* NAMESPACE_POD_UID */
static void visit_pod_logs(const struct place *place, const char *path _unused_, const char *name)
{
	char namespace[NAME_MAX + 1], pod[NAME_MAX + 1], uid[NAME_MAX + 1];

	if (sscanf(name, "%255[^_]_%255[^_]_%255s", namespace, pod, uid) != 3)
		return;
	FOREACH_QUERY (query, place) {
		if (strcmp(uid, query->pod_uid) != 0)
			continue;
		take(query, NAME_POD, pod);
		take(query, NAME_NAMESPACE, namespace);
	}
}

static void read_kubelet(const struct place *place)
{
	list(place, "containers", visit_container_log);
	list(place, "pods", visit_pod_logs);
}

static bool any_is_open(const struct place *place, bool needs_user)
{
	FOREACH_QUERY (query, place)
		if (query->user || !needs_user)
			return true;
	return false;
}

static void read_home(const struct place *place)
{
	struct place home = *place;
	struct stat status;

	if (fstat(place->fd, &status) < 0 || status.st_uid == 0)
		return;
	home.user = status.st_uid;
	if (!any_is_open(&home, true))
		return;
	read_docker_at(&home, ".local/share/docker/containers");
	list(&home, ".local/share/containers/storage", visit_driver);
}

static void search(struct place place, const char *pattern, void (*reader)(const struct place *place))
{
	_cleanup_(globfree) glob_t found = { 0 };

	if (glob(pattern, GLOB_ONLYDIR, NULL, &found) != 0)
		return;
	for (size_t i = 0; i < found.gl_pathc; i++) {
		_cleanup_close_ int fd = open(found.gl_pathv[i], O_PATH | O_DIRECTORY | O_CLOEXEC);

		place.path = found.gl_pathv[i];
		place.fd = fd;
		if (fd >= 0)
			reader(&place);
	}
}

void runtimes_read(const struct runtime_places *places, struct runtime_query *queries, size_t count)
{
	static void (*const readers[PLACES])(const struct place *) = {
		[PLACE_DOCKER] = read_docker,	[PLACE_CONTAINERD] = read_containerd,
		[PLACE_STORAGE] = read_storage, [PLACE_KUBELET] = read_kubelet,
		[PLACE_HOMES] = read_home,
	};
	struct place place = { .queries = queries, .count = count };

	for (size_t kind = 0; kind < PLACES; kind++)
		for (size_t i = 0;
		     i < places->directories[kind].count && any_is_open(&place, kind == PLACE_HOMES); i++)
			search(place, places->directories[kind].items[i], readers[kind]);
}

void runtime_query_clear(struct runtime_query *query)
{
	for (size_t i = 0; i < NAMES; i++)
		free(TAKE_PTR(query->names[i]));
	free(TAKE_PTR(query->problem));
}
