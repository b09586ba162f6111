#include "core/head/server/arrivals.h"

#include <stdlib.h>
#include <utlist.h>

#include "core/head/server/server.h"
#include "lib/blobs.h"
#include "lib/json.h"
#include "lib/text.h"
#include "lib/timer.h"

/* It lasts as long as the connection that announced it. */
struct arrival {
    struct arrivals *arrivals;
    struct hash tree;
    bool is_for_one_node;
    struct arrival *prev, *next;
};

struct arrivals {
    struct arrival *list;
    struct arrival_wait *waits;
    struct timer *news;
};

static const struct arrival *find(const struct arrivals *arrivals, const char *tree)
{
    const struct arrival *arrival = arrivals->list;
    while (arrival && !text_equal(arrival->tree.text, tree))
        arrival = arrival->next;
    return arrival;
}

bool arrivals_has(const struct arrivals *arrivals, const char *tree)
{
    return find(arrivals, tree);
}

bool arrivals_is_for_one_node(const struct arrivals *arrivals, const char *tree)
{
    const struct arrival *arrival = find(arrivals, tree);
    return arrival && arrival->is_for_one_node;
}

void arrivals_await(struct arrivals *arrivals, struct arrival_wait *wait)
{
    DL_APPEND(arrivals->waits, wait);
}

void arrivals_cancel(struct arrivals *arrivals, struct arrival_wait *wait)
{
    DL_DELETE(arrivals->waits, wait);
}

static void tell_news(void *data)
{
    struct arrivals *arrivals = data;
    struct arrival_wait *wait, *next;
    DL_FOREACH_SAFE (arrivals->waits, wait, next)
        wait->on_news(wait->data);
}

void arrivals_note_blobs(struct arrivals *arrivals)
{
    if (arrivals->waits)
        timer_within(arrivals->news, 0);
}

static void on_ended(void *data)
{
    struct arrival *arrival = data;
    DL_DELETE(arrival->arrivals->list, arrival);
    arrivals_note_blobs(arrival->arrivals);
    free(arrival);
}

static void serve_arriving(void *data, struct request *request)
{
    struct arrivals *arrivals = data;
    struct hash tree;
    if (!hash_parse(&tree, json_get_text(request->body, "tree", NULL))) {
        request_failf(request, "`tree` must be a hash of 32 hexadecimal digits");
        return;
    }
    struct arrival *arrival = xmalloc(sizeof *arrival);
    *arrival = (struct arrival){.arrivals = arrivals,
                                .tree = tree,
                                .is_for_one_node = json_get_int(request->body, "nodes", 0) == 1};
    DL_APPEND(arrivals->list, arrival);
    conn_send(request_conn(request), "noted", json_object());
    request_defer(request, on_ended, NULL, arrival);
}

struct arrivals *arrivals_open(struct core *core)
{
    static const struct verb verbs[] = {{"TREE.ARRIVING", serve_arriving, false}, {0}};
    struct arrivals *arrivals = xcalloc(1, sizeof *arrivals);
    arrivals->news = timer_new(core->loop, tell_news, arrivals);
    server_add_verbs(core->server, verbs, arrivals);
    return arrivals;
}

void arrivals_close(struct arrivals *arrivals)
{
    timer_free(arrivals->news);
    free(arrivals);
}
