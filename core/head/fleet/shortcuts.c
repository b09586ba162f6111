/* Serves SHORTCUT (core/client/shortcut.h). What goes through a worker's tunnel is encrypted by
 * libssh2, on the core's one thread and 16 bytes at a time. A shortcut leaves that to a process of
 * its own, which takes a third of the time, and no program of ours relays at either end. */
#include <stdlib.h>
#include <string.h>

#include "core/head/fleet/internal.h"
#include "lib/log.h"
#include "lib/paths.h"

enum { MAX_SHORTCUTS = 64, MAX_PATH_BYTES = 107 };

struct shortcut {
    struct fleet *fleet;
    struct request *request;
    struct transport *transport;
};

/* ssh gives a meaning to many other characters. */
static bool is_plain_path(const char *path)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-";
    return path && *path == '/' && !path[strspn(path, plain)] && strlen(path) <= MAX_PATH_BYTES;
}

static struct fleet_member *asker(const struct request *request)
{
    const struct node *node = request_tunnel_node(request);
    return node ? node->fleet : NULL;
}

static void release(void *data)
{
    struct shortcut *shortcut = data;
    shortcut->fleet->shortcut_count--;
    transport_free(shortcut->transport);
    free(shortcut);
}

static void on_ready(void *data)
{
}

static void on_closed(void *data, const struct error *error)
{
    struct request *request = ((struct shortcut *)data)->request;
    struct fleet_member *member = asker(request);
    if (member && !member->lacks_shortcuts) {
        member->lacks_shortcuts = true;
        log_line("%s: large files take the tunnel, since a shortcut with `ssh -R` failed: %s",
                 member->node->name, error->text);
    }
    request_fail(request, error);
    release(data);
}

static struct transport *new_transport(const struct fleet *fleet, const struct request *request)
{
    const struct fleet_member *member = asker(request);
    const struct transport *way = member && member->tunnel ? runtime_transport(member) : NULL;
    if (!way || !way->ops->new_shortcut || member->lacks_shortcuts ||
        fleet->shortcut_count >= MAX_SHORTCUTS)
        return NULL;
    const char *far = json_get_text(request->body, "socket", NULL);
    char *near = paths_runtime(fleet->core->name, PATHS_CORE_SOCKET, &(struct error){0});
    struct transport *transport =
        is_plain_path(far) && is_plain_path(near) ? way->ops->new_shortcut(way, far, near) : NULL;
    free(near);
    return transport;
}

static void serve(void *data, struct request *request)
{
    struct fleet *fleet = data;
    struct transport *transport = new_transport(fleet, request);
    if (!transport) {
        request_failf(request, "there is no shortcut from there; use this socket");
        return;
    }
    struct shortcut *shortcut = xmalloc(sizeof *shortcut);
    *shortcut = (struct shortcut){.fleet = fleet, .request = request, .transport = transport};
    fleet->shortcut_count++;
    request_defer(request, release, NULL, shortcut);
    transport_connect(transport, &(struct transport_connecting){.on_ready = on_ready,
                                                                .on_closed = on_closed,
                                                                .data = shortcut});
}

void shortcuts_offer(struct fleet *fleet)
{
    static const struct verb verbs[] = {{.name = "SHORTCUT", .run = serve}, {0}};
    server_add_verbs(fleet->core->server, verbs, fleet);
}
