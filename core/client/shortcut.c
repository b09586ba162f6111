#include "core/client/shortcut.h"

#include <stdlib.h>
#include <unistd.h>

#include "lib/clock.h"
#include "lib/files.h"
#include "lib/json.h"

enum { LOOK_MS = 1000 };

struct shortcut {
    struct client *request; /* on the tunnel; the shortcut lasts while it is unanswered */
    char *socket;
    struct client *client;
};

struct shortcut *shortcut_ask(const struct client *client)
{
    struct client *request = client_open_another(client, &(struct error){0});
    if (!request)
        return NULL;
    char name[9], *folder = path_parent(client_path(client));
    random_hex(name, sizeof name);
    struct shortcut *shortcut = xmalloc(sizeof *shortcut);
    *shortcut = (struct shortcut){.request = request, .socket = xasprintf("%s/%s", folder, name)};
    free(folder);
    client_send(request, "SHORTCUT", json_pack("{so}", "socket", json_text(shortcut->socket)), NULL,
                0);
    client_flush(request);
    return shortcut;
}

void shortcut_close(struct shortcut *shortcut)
{
    if (!shortcut)
        return;
    client_close(shortcut->client);
    client_close(shortcut->request);
    unlink(shortcut->socket);
    free(shortcut->socket);
    free(shortcut);
}

struct client *shortcut_client(struct shortcut *shortcut)
{
    if (!shortcut)
        return NULL;
    if (!shortcut->client && (shortcut->client = client_open(shortcut->socket, &(struct error){0})))
        unlink(shortcut->socket); /* sshd never does */
    return shortcut->client;
}

/* Where the network has failed, sshd keeps the connection open for hours. The tunnel does not. */
bool shortcut_next(struct shortcut *shortcut, struct resp_message *message)
{
    struct error ignored;
    int result;
    while (!(result = client_next(shortcut->client, LOOK_MS, message, &ignored)))
        if (client_next(shortcut->request, 0, message, &ignored))
            return false;
    return result > 0;
}
