/* `access`, `connect` and `disconnect`: sharing a cluster with a teammate. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/protocol/cluster_record.h"
#include "lib/daemon.h"
#include "lib/files.h"
#include "lib/paths.h"
#include "lib/text.h"
#include "tui/batch/addresses.h"
#include "tui/command/print.h"

enum { KEY_MAX_BYTES = 64 << 10, STOP_GRACE_MS = 2000, DEFAULT_PORT = 22 };

/* `word` is a file, or the text itself. A private key must not leave this machine. */
static json_t *change(struct invocation *invocation, const char *action, struct error *error)
{
    const char *word = invocation->args.items[0];
    struct buf key = {0};
    bool is_file = file_exists(word) || text_ends_with(word, ".pub");
    int result = is_file ? file_read(word, KEY_MAX_BYTES, &key, error) : 0;
    if (!is_file)
        buf_add_text(&key, word);
    while (key.length && strchr(" \r\n", key.data[key.length - 1]))
        buf_truncate(&key, key.length - 1);
    if (result == 0 && strchr(buf_text(&key), '\n'))
        result = error_usage(error, "that is %s; give one public key, as in a .pub file",
                             strstr(key.data, "PRIVATE KEY") ? "a private key" : "several lines");
    json_t *answer = NULL;
    if (result == 0)
        answer = invocation_call(invocation, "ACCESS",
                                 json_pack("{soso}", action, json_text(buf_text(&key)), "owner",
                                           json_text(option_text(invocation, "user"))),
                                 error);
    buf_free(&key);
    return answer;
}

static void tell_owner(const json_t *answer)
{
    const char *owner = json_get_text(answer, "owner", NULL);
    if (json_get_bool(answer, "was_admitted"))
        print_note("another line of ~/.ssh/authorized_keys on the head admits that key too; while "
                   "it does, its jobs go by their submitter's login name");
    else if (owner)
        print_note("its jobs will be recorded under the name %s; --user NAME chooses another name",
                   owner);
    else
        print_note("the key's comment names nobody, so its jobs go by their submitter's login "
                   "name; --user NAME gives it an owner");
}

static int run_add(struct invocation *invocation, struct error *error)
{
    json_t *answer = change(invocation, "add", error);
    int port = 0;
    char *address = answer ? head_address(invocation, &port, error) : NULL;
    int result = address ? 0 : -1;
    char here[256] = "";
    if (address && !port &&
        (text_starts_with(address, "127.") || text_equal(address, "localhost")) &&
        gethostname(here, sizeof here - 1) == 0)
        xstrset(&address, here);
    if (address) {
        tell_owner(answer);
        print_note("the key is let in, with a shell on the head. Its owner joins with:");
        printf(strchr(address, ':') ? "raytop connect %s@[%s]" : "raytop connect %s@%s",
               json_get_text(answer, "user", ""), address);
        if (port && port != DEFAULT_PORT)
            printf(":%d", port);
        putchar('\n');
    }
    free(address);
    json_decref(answer);
    return result;
}

static int run_remove(struct invocation *invocation, struct error *error)
{
    json_t *answer = change(invocation, "remove", error);
    if (!answer)
        return -1;
    if (json_get_bool(answer, "still_admitted"))
        print_note("raytop has removed its line, but another line of ~/.ssh/authorized_keys on "
                   "the head still admits that key");
    else
        print_note("the key can no longer log in; connections that are open stay open");
    json_decref(answer);
    return 0;
}

static int run_list(struct invocation *invocation, struct error *error)
{
    json_t *answer = invocation_call(invocation, "ACCESS", NULL, error);
    if (!answer)
        return -1;
    const json_t *keys = json_object_get(answer, "keys");
    if (invocation->json)
        print_json(keys);
    else if (!json_array_size(keys))
        print_note("no teammate has been let in; `raytop access add PUBKEY` does it");
    for (size_t i = 0; !invocation->json && i < json_array_size(keys); i++) {
        printf("%s ", json_get_text(json_array_get(keys, i), "key", ""));
        const char *owner = json_get_text(json_array_get(keys, i), "owner", NULL);
        const char *comment = json_get_text(json_array_get(keys, i), "comment", "");
        if (owner && strcspn(comment, "@") == strlen(owner) && text_starts_with(comment, owner))
            owner = NULL; /* the comment says as much */
        char *rest = xasprintf("%s%s%s%s", comment, owner ? " (user " : "", owner ? owner : "",
                               owner ? ")" : "");
        print_lines(stdout, rest, "");
        free(rest);
    }
    json_decref(answer);
    return 0;
}

static int run_connect(struct invocation *invocation, struct error *error)
{
    const char *name = option_text(invocation, "name"), *key = option_text(invocation, "identity");
    char *program = paths_program("raytopd", error);
    if (!program)
        return -1;
    const char *argv[] = {program,
                          "connect",
                          invocation->args.items[0],
                          name ? name : "",
                          key ? key : "",
                          invocation_may_ask(invocation) ? "ask" : "",
                          NULL};
    execv(program, (char *const *)argv);
    error_format_errno(error, "cannot start %s", program);
    free(program);
    return -1;
}

static int run_disconnect(struct invocation *invocation, struct error *error)
{
    const struct target *target = invocation_target(invocation, error);
    if (!target)
        return -1;
    struct cluster_record record;
    if (cluster_record_read(&record, target->name, error) < 0)
        return -1;
    bool is_joined = record.is_joined, is_up = record.is_up;
    cluster_record_clear(&record);
    if (!is_joined)
        return error_usage(error,
                           "%s was not joined with `raytop connect`; `raytop down` ends a "
                           "cluster of your own",
                           target->name);
    if (daemon_stop_in(target->name, PATHS_LINK_LOCK, STOP_GRACE_MS, error) < 0 ||
        cluster_record_remove(target->name, error) < 0)
        return -1;
    print_note("left %s%s", target->name, is_up ? "; it and its jobs go on" : "");
    return 0;
}

const struct command command_access_add = {
    .name = "access add",
    .arguments = "PUBKEY",
    .summary = "Let a teammate's SSH key in, until `down`",
    .details =
        "PUBKEY is a .pub file or its line. The key logs in to the head as you, so its owner "
        "can do there all that you can.",
    .options =
        (const struct option_spec[]){
            {"user", 0, "NAME", "whose jobs its jobs are; by default, the name in its comment",
             false},
            {0}},
    .min_args = 1,
    .max_args = 1,
    .flags = COMMAND_MACHINES,
    .run = run_add,
};

const struct command command_access_remove = {
    .name = "access remove",
    .arguments = "PUBKEY",
    .summary = "Take a teammate's key away",
    .details = "PUBKEY is a .pub file, its line, or the comment at the end of that.",
    .min_args = 1,
    .max_args = 1,
    .flags = COMMAND_MACHINES,
    .run = run_remove,
};

const struct command command_access_list = {
    .name = "access list",
    .summary = "List the teammates' keys",
    .flags = COMMAND_MACHINES | COMMAND_READS_ONLY | COMMAND_JSON,
    .run = run_list,
};

const struct command command_connect = {
    .name = "connect",
    .arguments = "USER@HEAD[:PORT]",
    .summary = "Join a cluster that someone else launched",
    .details = "It needs no YAML and no cloud credentials, only a key that `raytop access add` let "
               "in. It prints the cluster's name, by which other commands then know it.",
    .options =
        (const struct option_spec[]){
            {"identity", 'i', "FILE", "the private key; default: as for ssh", false},
            {"name", 0, "CLUSTER", "which one, where the head has several", false},
            {0}},
    .min_args = 1,
    .max_args = 1,
    .flags = COMMAND_NO_CLUSTER,
    .run = run_connect,
};

const struct command command_disconnect = {
    .name = "disconnect",
    .summary = "Forget a cluster that was joined; it goes on running",
    .flags = COMMAND_MACHINES,
    .run = run_disconnect,
};
