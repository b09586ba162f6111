/* `sync-up` and `sync-down`. */
#include <stdlib.h>
#include <string.h>

#include "config/config.h"
#include "core/client/transfer.h"
#include "core/protocol/node_name.h"
#include "lib/excludes.h"
#include "lib/files.h"
#include "lib/text.h"
#include "tui/batch/node_call.h"
#include "tui/command/print.h"

struct copy {
    struct invocation *invocation;
    json_t *nodes;
    struct strv excludes, filters;
    struct strv others; /* paths on the node that are copied by themselves */
    bool is_mount;      /* the two paths stand for each other, with or without a slash */
};

/* As for rsync, a source that ends in a name is copied with that name, and patterns see it at the
 * start of each path. NULL for one that stands for its contents. */
static const char *root_name(const struct copy *copy, const char *source)
{
    const char *name = basename(source);
    bool is_contents =
        !*name || text_equal(name, ".") || text_equal(name, "..") || text_equal(name, "~");
    return copy->is_mount || is_contents ? NULL : name;
}

/* The caller frees it. */
static char *destination(const struct copy *copy, const char *source, const char *target,
                         const struct tree *tree)
{
    const char *name = root_name(copy, source);
    if (!name || tree->is_file)
        return xstrdup(target);
    return xasprintf("%s%s%s", target, text_ends_with(target, "/") ? "" : "/", name);
}

/* Says so if the patterns leave out the source itself. */
static bool is_left_out(const struct copy *copy, const char *source, bool is_folder)
{
    const char *name = root_name(copy, source);
    struct excludes excludes = {0};
    excludes_add_options(&excludes, &copy->excludes);
    bool is_out = name && excludes_judge(&excludes, name, is_folder) == EXCLUSION_OUT;
    if (is_out)
        print_note("%s is not copied, since --exclude or rsync_exclude names it", source);
    excludes_free(&excludes);
    return is_out;
}

static void report(const struct tree *tree, const char *node, const char *path)
{
    int64_t count = 0;
    for (size_t i = 0; i < tree->count; i++)
        count += tree->entries[i].kind != TREE_FOLDER;
    print_note("%s%s%s is now up to date: %lld file%s, %s", node, *node ? ":" : "", path,
               (long long)count, text_plural(count), text_bytes(tree_bytes(tree)).text);
}

static void on_placed(struct node_call *call, const json_t *answer)
{
    const char *kept = json_get_text(answer, "kept", NULL);
    const char *stayed = json_get_text(answer, "stayed", NULL);
    if (kept)
        print_note("%s: its own version is kept as %s", call->node, kept);
    if (stayed)
        print_note("%s: changed there and not here, so left as it is: %s. To replace it, give a "
                   "source and a target",
                   call->node, stayed);
}

/* Takes the reference to `order`, a SYNC.UP without its node. Gives a call for each node. */
static struct node_call *start_placing(const struct copy *copy, json_t *order)
{
    size_t count = json_array_size(copy->nodes);
    struct node_call *calls = xcalloc(count, sizeof *calls);
    for (size_t i = 0; i < count; i++) {
        calls[i].node = row_own_name(json_array_get(copy->nodes, i));
        calls[i].on_answer = on_placed;
        node_call_start(&calls[i], &copy->invocation->target, "SYNC.UP", json_copy(order));
        if (calls[i].client)
            client_flush(calls[i].client);
    }
    json_decref(order);
    return calls;
}

static json_t *order_for(const char *hash, const char *path)
{
    return json_pack("{ssso}", "tree", hash, "path", json_text(path));
}

/* Frees the calls. */
static int finish_placing(const struct copy *copy, struct node_call *calls, const struct tree *tree,
                          const char *path, struct error *error)
{
    size_t count = json_array_size(copy->nodes), failed = 0;
    node_call_await(calls, count, CLIENT_FOREVER);
    for (size_t i = 0; i < count; i++) {
        if (calls[i].status == 0) {
            report(tree, calls[i].node, path);
            continue;
        }
        if (failed++) /* the last is the caller's to print */
            print_note("%s", error->text);
        error_format(error, calls[i].error.kind, "%s: %s", calls[i].node, calls[i].error.text);
    }
    free(calls);
    return failed ? -1 : 0;
}

/* Free the tree whether or not it succeeds. */
static int scan(const struct copy *copy, const char *local, struct tree *tree, struct error *error)
{
    struct tree_options options = {.excludes = &copy->excludes,
                                   .filters = &copy->filters,
                                   .root_name = root_name(copy, local)};
    return tree_scan(tree, local, &options, error);
}

/* The nodes fetch a tree while it is still on its way to the head. */
struct early_placing {
    const struct copy *copy;
    const char *path;
    struct hash hash;
    struct node_call *calls;
};

static void on_upload_begun(void *data, const struct hash *scanned)
{
    struct early_placing *early = data;
    json_t *order = order_for(scanned->text, early->path);
    json_set_bool(order, "early", true);
    early->hash = *scanned;
    early->calls = start_placing(early->copy, order);
}

static int send_and_place(const struct copy *copy, struct tree *tree, const char *local,
                          const char *path, struct error *error)
{
    struct early_placing early = {.copy = copy, .path = path};
    struct hash hash;
    size_t count = json_array_size(copy->nodes);
    if (transfer_upload_awaited(copy->invocation->client, tree, local, count, on_upload_begun,
                                &early, &hash, error) < 0) {
        for (size_t i = 0; early.calls && i < count; i++)
            node_call_close(&early.calls[i]);
        free(early.calls);
        return -1;
    }
    if (!text_equal(hash.text, early.hash.text)) { /* files have changed since the scan */
        node_call_await(early.calls, count, CLIENT_FOREVER);
        free(early.calls);
        early.calls = start_placing(copy, order_for(hash.text, path));
    }
    return finish_placing(copy, early.calls, tree, path, error);
}

static int copy_up(const struct copy *copy, const char *local, const char *remote,
                   struct error *error)
{
    if (file_exists(local) && is_left_out(copy, local, !file_is_regular(local)))
        return 0;
    struct tree tree;
    int result = scan(copy, local, &tree, error);
    char *path = destination(copy, local, remote, &tree);
    if (result == 0)
        result = send_and_place(copy, &tree, local, path, error);
    tree_free(&tree);
    free(path);
    return result;
}

/* `hashes` has the trees of all file_mounts by their paths. */
static int place_mount(const struct copy *copy, const struct tree *tree, const char *path,
                       json_t *hashes, struct error *error)
{
    json_t *order = order_for(json_get_text(hashes, path, ""), path);
    json_set(order, "mount", json_pack("{sO}", "others", hashes));
    return finish_placing(copy, start_placing(copy, order), tree, path, error);
}

/* All are uploaded first, since a mount must know what those inside it hold. */
static int copy_mounts_up(const struct copy *copy, const struct config *config, struct error *error)
{
    const struct config_mount *mounts = config->file_mounts;
    size_t count = config->file_mount_count;
    struct tree *trees = xcalloc(count, sizeof *trees);
    json_t *hashes = json_object();
    int result = 0;
    for (size_t i = 0; i < count && result == 0; i++) {
        struct hash hash = {""};
        result = scan(copy, mounts[i].local, &trees[i], error);
        if (result == 0)
            result =
                transfer_upload(copy->invocation->client, &trees[i], mounts[i].local, &hash, error);
        json_set_text(hashes, mounts[i].remote, hash.text);
    }
    for (size_t i = 0; i < count; i++) {
        if (result == 0)
            result = place_mount(copy, &trees[i], mounts[i].remote, hashes, error);
        tree_free(&trees[i]);
    }
    json_decref(hashes);
    free(trees);
    return result;
}

static int unpack(const struct copy *copy, const char *hash, struct tree *tree, const char *path,
                  struct error *error)
{
    struct tree_report done = {0};
    int result = transfer_unpack(copy->invocation->client, hash, tree, path, &done, error);
    for (size_t i = 0; i < done.kept.count; i++)
        print_note("a file stood where a directory goes; it is kept as %s", done.kept.items[i]);
    if (result == 0)
        report(tree, "", path);
    tree_report_free(&done);
    return result;
}

/* With `matches`, `remote` may be a pattern. What that matches is then listed there, not copied. */
static int copy_down(const struct copy *copy, const char *local, const char *remote,
                     struct strv *matches, struct error *error)
{
    struct client *client = copy->invocation->client;
    json_t *body =
        json_pack("{sOsososo}", "node", json_object_get(json_array_get(copy->nodes, 0), "id"),
                  "path", json_text(remote), "excludes", json_from_strv(&copy->excludes), "filters",
                  json_from_strv(&copy->filters));
    json_set(body, "others", json_from_strv(&copy->others));
    json_set_text(body, "root_name", root_name(copy, remote));
    json_set_bool(body, "expands", matches);
    json_t *answer = client_stream(client, "SYNC.DOWN", body, NULL, NULL, error);
    if (matches && json_object_get(answer, "matches")) {
        json_to_strv(json_object_get(answer, "matches"), matches);
        json_decref(answer);
        return 0;
    }
    const char *hash = json_get_text(answer, "tree", "");
    struct tree tree = {0};
    int result = answer ? transfer_list(client, hash, &tree, error) : -1;
    char *path = destination(copy, remote, local, &tree);
    if (result == 0 && !is_left_out(copy, remote, !tree.is_file))
        result = unpack(copy, hash, &tree, path, error);
    json_decref(answer);
    tree_free(&tree);
    free(path);
    return result;
}

/* Several matches go inside the target, so that none replaces another. */
static int copy_matches_down(const struct copy *copy, const char *local, const char *remote,
                             struct error *error)
{
    struct strv matches = {0};
    int result = copy_down(copy, local, remote, &matches, error);
    if (matches.count > 1 && file_is_regular(local))
        result = error_usage(error, "%s matches %zu paths, so %s must be a directory", remote,
                             matches.count, local);
    char *target =
        xasprintf("%s%s", local, matches.count > 1 && !text_ends_with(local, "/") ? "/" : "");
    for (size_t i = 0; i < matches.count && result == 0; i++)
        result = copy_down(copy, target, matches.items[i], NULL, error);
    free(target);
    strv_free(&matches);
    return result;
}

/* What an inner mount put on the node belongs to its own source, and not to the outer one's. */
static int copy_mounts_down(struct copy *copy, const struct config *config, struct error *error)
{
    const struct config_mount *mounts = config->file_mounts;
    for (size_t i = 0; i < config->file_mount_count; i++) {
        bool goes_inside =
            text_ends_with(mounts[i].remote, "/") && file_is_regular(mounts[i].local);
        strv_addf(&copy->others, "%s%s", mounts[i].remote,
                  goes_inside ? basename(mounts[i].local) : "");
    }
    for (size_t i = 0; i < config->file_mount_count; i++)
        if (copy_down(copy, mounts[i].local, copy->others.items[i], NULL, error) < 0)
            return -1;
    return 0;
}

/* A file that cannot be read is an error, since what it excludes would otherwise be copied. */
static int load_file(const char *path, struct config **config, struct error *error)
{
    struct config_report report = {0};
    if (!path || !file_exists(path))
        return 0;
    *config = config_load(path, NULL, &report);
    config_report_free(&report);
    return *config ? 0 : error_usage(error, "%s has errors; `raytop check` lists them", path);
}

static int copy_all(struct copy *copy, const struct config *config, bool is_up, struct error *error)
{
    char *const *args = copy->invocation->args.items;
    if (config) {
        strv_extend(&copy->excludes, &config->rsync_exclude);
        strv_extend(&copy->filters, &config->rsync_filter);
    }
    option_list(copy->invocation, "exclude", &copy->excludes);
    if (!copy->is_mount)
        return is_up ? copy_up(copy, args[0], args[1], error)
                     : copy_matches_down(copy, args[1], args[0], error);
    if (!config || !config->file_mount_count)
        return error_usage(error, "there are no file_mounts to copy; give a source and a target");
    return is_up ? copy_mounts_up(copy, config, error) : copy_mounts_down(copy, config, error);
}

static int run(struct invocation *invocation, bool is_up, struct error *error)
{
    const struct strv *args = &invocation->args;
    if (args->count == 1 || strv_has(args, ""))
        return error_usage(error, "give a source and a target, or neither for the file_mounts. If "
                                  "the source is a YAML file, put -- before it");
    if (option_given(invocation, "all-nodes"))
        json_set_bool(invocation->options, "all", true);
    struct copy copy = {.invocation = invocation,
                        .nodes = node_call_choose(invocation, error),
                        .is_mount = !args->count};
    struct config *config = NULL;
    int result = copy.nodes ? load_file(invocation->target.file, &config, error) : -1;
    if (result == 0)
        result = copy_all(&copy, config, is_up, error);
    config_free(config);
    json_decref(copy.nodes);
    strv_free(&copy.excludes);
    strv_free(&copy.filters);
    strv_free(&copy.others);
    return result;
}

static int run_up(struct invocation *invocation, struct error *error)
{
    return run(invocation, true, error);
}

static int run_down(struct invocation *invocation, struct error *error)
{
    return run(invocation, false, error);
}

#define EXCLUDE_OPTION                                                                             \
    {                                                                                              \
        "exclude", 0, "PATTERN", "leave this out, beside rsync_exclude", true                      \
    }

static const char details[] =
    "Without paths it copies the file_mounts. As with rsync, a directory goes inside the target, "
    "and with a slash at its end its contents do. Modes, times and links are kept, and nothing is "
    "deleted.";

const struct command command_sync_up = {
    .name = "sync-up",
    .alias = "rsync-up",
    .arguments = "[SOURCE TARGET]",
    .summary = "Copy files to a node",
    .details = details,
    .options =
        (const struct option_spec[]){NODE_OPTION,
                                     ALL_OPTION,
                                     {"all-nodes", 0, NULL, "Ray's spelling of --all", false},
                                     EXCLUDE_OPTION,
                                     {0}},
    .max_args = 2,
    .flags = COMMAND_MACHINES | COMMAND_RENAMES | COMMAND_RAY_LOGGING,
    .run = run_up,
};

const struct command command_sync_down = {
    .name = "sync-down",
    .alias = "rsync-down",
    .arguments = "[SOURCE TARGET]",
    .summary = "Copy files from a node",
    .details = details,
    .options = (const struct option_spec[]){NODE_OPTION, EXCLUDE_OPTION, {0}},
    .max_args = 2,
    .flags = COMMAND_MACHINES | COMMAND_RENAMES | COMMAND_RAY_LOGGING,
    .run = run_down,
};
