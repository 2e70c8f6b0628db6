/* Decides when to search for nginx processes, has their binaries read, and reports. Runs on the main thread.
 */
#pragma once

#include "probes/sets/nginx/search.h"

struct nginx_discovery {
	void (*on_candidate)(
		struct probe *probe); /* a binary has been read, and may be about to get probes */
	bool watches_any;	      /* or is about to */
	struct nginx_search search;   /* a helper thread's while `searching` */
	struct string_list patterns;  /* each of `binaries`, followed by where it leads */
	bool patterns_changed;	      /* since the search got its copy */
	struct nginx_reading *read;   /* for the next search */
	size_t stuck_readings;
	bool searching;
	bool wanted;	 /* something has happened since the last search began */
	bool follow_up;	 /* search once more at the next tick */
	unsigned recent; /* searches since the last tick */

	int reported_error;
	bool reported_too_many;
};

/* At the start, and when `binaries` has changed. If it fails, nothing has changed. */
int nginx_discovery_configure(struct nginx_discovery *discovery, struct probe *probe);
void nginx_discovery_stop(struct nginx_discovery *discovery);
void nginx_discovery_notice(struct nginx_discovery *discovery, struct probe *probe,
			    const struct nginx_notice *notice, size_t size);
void nginx_discovery_tick(struct nginx_discovery *discovery, struct probe *probe);
