/* The state as clients see it, and the verbs that only read it. The caller owns the results. */
#pragma once

#include "core/head/server/server.h"

extern const struct verb report_verbs[];
extern const struct verb listing_verbs[];

json_t *report_summary(struct core *core, int64_t now_ms); /* STATUS without its nodes */
json_t *report_node(const struct node *node, int64_t now_ms);
json_t *report_job(const struct job *job, int64_t now_ms);
json_t *report_job_briefly(const struct job *job); /* for a client that changes or awaits many */

/* Adds a set to the "usage" of STATUS, under `key` ("used", "total") of each of its resources. */
void report_add_usage(json_t *usage, const char *key, const struct resources *set);
/* A row for each job that the request names in "then", up to the first that is unknown or for which
 * `report` gives NULL. A client that asks about many jobs saves its round trips that way. */
json_t *report_following(struct request *request, struct asker asker,
                         json_t *(*report)(const struct job *job));
