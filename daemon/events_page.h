/* The route /events: kept records as lines of JSON. */
#pragma once

#include "daemon/keeper.h"
#include "exporters/http.h"

void events_page_serve(struct keeper *keeper, const struct http_request *request,
		       struct http_response *response);
