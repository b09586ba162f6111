/* ACCESS: teammates' keys in the head's authorized_keys. A line reads
 *
 *     [OWNER] TYPE KEY raytop:CLUSTER:ID teammate COMMENT
 *
 * so `down` removes it with the cluster's own, and a line that was there before is never touched.
 */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "core/head/exec/exec.h"
#include "core/head/exec/key_owner.h"
#include "lib/base64.h"
#include "lib/daemon.h"
#include "lib/files.h"
#include "lib/json.h"
#include "lib/text.h"
#include "providers/setup/keys.h"
#include "providers/transport/ssh/target.h"
#include "providers/transport/wire.h"

enum { KEY_MAX_BYTES = 8192, KEY_MIN_BYTES = 32, FILE_MAX_BYTES = 16 << 20 };

struct edit {
    enum { EDIT_LIST, EDIT_ADD, EDIT_REMOVE } kind;
    char *suffix; /* what follows the key on each of our lines */
    char *given;
    struct strv lines;    /* ours: TYPE KEY COMMENT */
    struct strv owners;   /* of each of those; or "" */
    char *owner;          /* of the key that is added; or NULL */
    bool is_owner_chosen; /* by the user, and so it replaces an earlier one */
    char *changed;        /* the comment of the key concerned */
    char *key;            /* its TYPE KEY */
    bool is_admitted;     /* by a line that is not ours */
};

/* The length of "TYPE KEY" at the start of `text`, or 0 if that is not a whole public key. */
static size_t key_length(const char *text)
{
    size_t type = strcspn(text, " "), digits = text[type] ? strcspn(text + type + 1, " ") : 0;
    struct buf blob = {0};
    bool is_key = digits && base64_decode(&blob, text + type + 1, digits);
    struct wire wire = wire_of(blob.data, blob.length);
    is_key =
        is_key && wire_equal(wire_string(&wire), wire_of(text, type)) && wire.left >= KEY_MIN_BYTES;
    while (wire.left && !wire.is_broken)
        wire_string(&wire);
    buf_free(&blob);
    return is_key && !wire.is_broken ? type + 1 + digits : 0;
}

static const char *comment_of(const char *line)
{
    const char *rest = line + key_length(line);
    return rest + strspn(rest, " ");
}

static void read_lines(struct edit *edit)
{
    struct buf text = {0};
    struct error ignored;
    char *path = path_expand("~/.ssh/authorized_keys", NULL);
    file_read(path, FILE_MAX_BYTES, &text, &ignored);
    strv_free(&edit->lines);
    strv_free(&edit->owners);
    for (char *rest = text.data, *whole, *owner; (whole = strsep(&rest, "\n")); free(owner)) {
        const char *line = key_owner_read(whole, &owner);
        size_t length = key_length(line);
        if (length && text_starts_with(line + length, edit->suffix)) {
            strv_addf(&edit->lines, "%.*s%s", (int)length, line,
                      line + length + strlen(edit->suffix));
            strv_add(&edit->owners, owner ? owner : "");
        } else if (edit->key && line[strspn(line, " \t")] != '#' && strstr(line, edit->key)) {
            edit->is_admitted = true;
        }
    }
    buf_free(&text);
    free(path);
}

/* By its key or by its comment. Returns the count of lines if there is none. */
static size_t find_line(const struct edit *edit)
{
    size_t length = key_length(edit->given), i = 0;
    while (i < edit->lines.count &&
           (length ? strncmp(edit->lines.items[i], edit->given, length) != 0
                   : !text_equal(comment_of(edit->lines.items[i]), edit->given)))
        i++;
    return i;
}

static int change(struct edit *edit, const char *key, struct error *error)
{
    struct buf script = {0}, line = {0};
    edit->key = xstrndup(key, key_length(key));
    buf_printf(&line, "%s%s", edit->key, edit->suffix);
    edit->changed = xstrdup(*comment_of(key) ? comment_of(key) : "a key without a comment");
    keys_remove_line(&script, line.data);
    if (edit->kind == EDIT_ADD) {
        buf_truncate(&line, 0);
        if (edit->owner)
            key_owner_write(&line, edit->owner);
        buf_printf(&line, "%s%s %s", edit->key, edit->suffix, comment_of(key));
        buf_add_text(&script, " && ");
        keys_add_line(&script, line.data);
    }
    const char *argv[] = {"/bin/sh", "-c", script.data, NULL};
    int result = daemon_spawn((char *const *)argv, error);
    buf_free(&script);
    buf_free(&line);
    return result < 0 ? error_prefix(error, "cannot change ~/.ssh/authorized_keys on the head") : 0;
}

static int run(void *data, struct error *error)
{
    struct edit *edit = data;
    read_lines(edit);
    size_t place = find_line(edit);
    const char *found = place < edit->lines.count ? edit->lines.items[place] : NULL;
    if (found && *edit->owners.items[place] && !edit->is_owner_chosen)
        xstrset(&edit->owner, edit->owners.items[place]);
    if (edit->kind == EDIT_REMOVE && !found)
        return error_set(
            error, "that key was not let in by `raytop access add`; see `raytop access list`");
    bool must_change =
        edit->kind == EDIT_REMOVE ||
        (edit->kind == EDIT_ADD &&
         (!found || !text_equal(edit->owners.items[place], edit->owner ? edit->owner : "")));
    if (must_change && change(edit, found ? found : edit->given, error) < 0)
        return -1;
    read_lines(edit);
    return 0;
}

static void answer(void *data, struct request *request)
{
    const struct edit *edit = data;
    json_t *result = json_object(), *keys = json_array();
    for (size_t i = 0; i < edit->lines.count; i++) {
        const char *line = edit->lines.items[i];
        json_t *row = json_pack("{ss#}", "key", line, (int)key_length(line));
        json_set_text(row, "comment", comment_of(line));
        json_set_text(row, "owner", *edit->owners.items[i] ? edit->owners.items[i] : NULL);
        json_array_append_new(keys, row);
    }
    json_set(result, "keys", keys);
    json_set_text(result, "user", ssh_target_user(&(struct ssh_target){0}));
    if (edit->kind == EDIT_REMOVE)
        json_set_bool(result, "still_admitted", edit->is_admitted);
    if (edit->kind == EDIT_ADD) {
        json_set_text(result, "owner", edit->owner);
        json_set_bool(result, "was_admitted", edit->is_admitted);
    }
    if (edit->changed)
        core_event(request->core, EVENT_INFO, "access", NULL, NULL, "%s %s %s",
                   request_by(request->body),
                   edit->kind == EDIT_ADD ? "gave access to" : "took access from", edit->changed);
    request_reply(request, result);
}

static void edit_free(void *data)
{
    struct edit *edit = data;
    strv_free(&edit->lines);
    strv_free(&edit->owners);
    free(edit->owner);
    free(edit->suffix);
    free(edit->given);
    free(edit->changed);
    free(edit->key);
    free(edit);
}

static bool is_one_line(const char *text)
{
    for (const char *c = text; *c; c++)
        if (iscntrl((unsigned char)*c))
            return false;
    return strlen(text) <= KEY_MAX_BYTES;
}

void access_run(void *data, struct request *request)
{
    static const struct request_steps steps = {run, answer, edit_free};
    const char *added = json_get_text(request->body, "add", NULL);
    const char *removed = json_get_text(request->body, "remove", NULL);
    if (added && (!is_one_line(added) || !key_length(added))) {
        struct error error;
        error_format(&error, ERROR_USAGE,
                     "that is not one whole public key; give a .pub file, or its one line "
                     "\"ssh-ed25519 AAAA… NAME\" in quotes");
        request_fail(request, &error);
        return;
    }
    const char *owner = json_get_text(request->body, "owner", NULL);
    if (owner && !key_owner_is_valid(owner)) {
        request_failf(request, "--user takes a name of letters, digits, '.', '_' and '-'");
        return;
    }
    char *mark = keys_mark(request->core->name, request->core->cluster_id);
    struct edit *edit = xcalloc(1, sizeof *edit);
    edit->kind = added ? EDIT_ADD : removed ? EDIT_REMOVE : EDIT_LIST;
    edit->given = xstrdup(added ? added : removed ? removed : "");
    edit->suffix = xasprintf(" %s teammate", mark);
    edit->is_owner_chosen = owner != NULL;
    edit->owner = owner ? xstrdup(owner) : key_owner_from_comment(added ? comment_of(added) : "");
    free(mark);
    request_in_pool(request, &steps, edit);
}
