/* `raytop-node enter`: on Ray, has the core make the job's folder on this node ready, and waits
 * for that. It runs after Ray has unpacked the folder, and before the job's command or a worker. */
#include "core/node/enter.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/client/client.h"
#include "core/node/modes.h"
#include "lib/clock.h"
#include "lib/files.h"
#include "lib/json.h"
#include "lib/text.h"

enum { PATIENCE_MS = 120000, RETRY_US = 200000 };

/* Ray starts each worker through bash, which reads $BASH_ENV first. On the driver's own node the
 * job's command has entered already. */
void enter_write_hook(const struct this_node *self)
{
    struct buf text = {0};
    buf_add_text(
        &text, "if [ -n \"$AFTER_RAYTOP\" ]; then BASH_ENV=$AFTER_RAYTOP; else unset BASH_ENV; fi\n"
               "unset AFTER_RAYTOP\n");
    text_quotef(&text,
                "[ \"$RAYTOP_NODE_ID\" = %s ] || %s enter --cluster %s --node %s --id "
                "\"$RAYTOP_JOB_ID\"\n",
                self->node, self->program, self->cluster, self->node);
    buf_add_text(&text, "[ -z \"$BASH_ENV\" ] || . \"$BASH_ENV\"\n");
    char *path = this_node_path(self, ENTER_HOOK);
    file_replace_unsynced(path, text.data, text.length, 0644, &(struct error){0});
    free(path);
    buf_free(&text);
}

static int ask(const struct this_node *self, struct error *error)
{
    /* Ray may run under another account than the node, as with sudo. */
    const char *run = getenv("RAYTOP_RUN_ID"), *socket = run ? getenv("RAYTOP_SOCKET") : NULL;
    struct client *client = client_open(socket ? socket : self->socket, error);
    if (!client)
        return -1;
    json_t *body = json_pack("{sssssoso}", "job", self->id, "node", self->node, "run",
                             json_text(run), "folder", json_text(run ? getenv("PWD") : NULL));
    json_t *answer = client_stream(client, "RAY.ENTER", body, NULL, NULL, error);
    json_decref(answer);
    client_close(client);
    return answer ? 0 : -1;
}

int enter_main(int argc, char **argv)
{
    struct this_node self;
    struct error error;
    int result = this_node_parse(&self, argc, argv, &error);
    int64_t give_up_ms = clock_monotonic_ms() + PATIENCE_MS;
    for (int64_t asked_ms;
         result == 0 && (asked_ms = clock_monotonic_ms(), ask(&self, &error) < 0);) {
        give_up_ms += clock_monotonic_ms() - asked_ms; /* only time without a core counts */
        if (error.kind != ERROR_UNREACHABLE || clock_monotonic_ms() > give_up_ms)
            result = error_prefix(&error, "raytop: the job's directory cannot be made ready on %s",
                                  self.name);
        else
            usleep(RETRY_US);
    }
    return this_node_finish(&self, result < 0 ? &error : NULL);
}
