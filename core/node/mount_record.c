/* A record is {PATH: [CONTENT, MODE, SIZE, MTIME, CTIME]}. */
#include "core/node/mount_record.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/node/in_container.h"
#include "lib/files.h"
#include "lib/paths.h"

enum { CONTENT, MODE, SIZE, MTIME, CTIME };

struct mount_record {
    char *root;
    char *file;
    json_t *rows;
    json_t *changed; /* the rows that are yet to be stored */
};

/* Hosts that share a home share its mounts, and so their record. Other paths are each host's own.
 */
static char *file_for(const char *root)
{
    char host[HOST_NAME_MAX + 1] = "";
    const char *home = getenv("HOME");
    if (in_container_is_on_volume(root))
        return xstrdup(CONTAINER_STORE "/mounts.json");
    if (!home || !path_is_within(root, home))
        gethostname(host, sizeof host - 1);
    char *state = paths_home();
    char *file = xasprintf("%s/mounts/%s%s.json", state, *host ? "host-" : "home", host);
    free(state);
    return file;
}

static json_t *read_rows(const char *file)
{
    json_t *rows = json_load_file(file, 0, NULL);
    if (json_is_object(rows))
        return rows;
    json_decref(rows);
    return json_object();
}

struct mount_record *mount_record_open(const char *root)
{
    struct mount_record *record = xmalloc(sizeof *record);
    *record = (struct mount_record){xstrdup(root), file_for(root), NULL, json_object()};
    record->rows = read_rows(record->file);
    return record;
}

void mount_record_close(struct mount_record *record)
{
    json_decref(record->changed);
    json_decref(record->rows);
    free(record->file);
    free(record->root);
    free(record);
}

static json_t *row_of(const struct mount_record *record, const char *path)
{
    json_t *key = json_text(path), *row = json_object_get(record->rows, json_string_value(key));
    json_decref(key);
    return row;
}

static void put_row(struct mount_record *record, const char *path, json_t *row)
{
    json_t *key = json_text(path);
    if (!json_equal(row, json_object_get(record->rows, json_string_value(key))))
        json_object_set(record->changed, json_string_value(key), row);
    json_object_set_new(record->rows, json_string_value(key), row);
    json_decref(key);
}

struct mounted mount_record_get(const struct mount_record *record, const char *path)
{
    const json_t *row = row_of(record, path);
    return (struct mounted){json_string_value(json_array_get(row, CONTENT)),
                            (int)json_integer_value(json_array_get(row, MODE)),
                            json_integer_value(json_array_get(row, SIZE)),
                            json_integer_value(json_array_get(row, MTIME)),
                            json_integer_value(json_array_get(row, CTIME))};
}

void mount_record_set(struct mount_record *record, const char *path, const struct tree_entry *entry,
                      int64_t ctime_ns)
{
    char *content = mount_content(entry);
    put_row(record, path,
            json_pack("[siIII]", content, entry->mode, (json_int_t)entry->size,
                      (json_int_t)entry->mtime_ns, (json_int_t)ctime_ns));
    free(content);
}

void mount_record_doubt(struct mount_record *record, const char *path)
{
    json_t *row = json_copy(row_of(record, path));
    if (!row)
        return;
    json_array_set_new(row, CTIME, json_integer(INT64_MAX));
    put_row(record, path, row);
}

static void forget_what_is_gone(json_t *rows, const char *root)
{
    const char *path;
    json_t *row;
    void *next;
    json_object_foreach_safe (rows, next, path, row) {
        json_t *key = json_string(path);
        char *bytes = json_bytes(key);
        struct stat file;
        if (path_is_within(bytes, root) && lstat(bytes, &file) < 0 && errno == ENOENT)
            json_object_del(rows, path);
        free(bytes);
        json_decref(key);
    }
}

int mount_record_save(struct mount_record *record, struct error *error)
{
    if (!json_object_size(record->changed))
        return 0;
    char *folder = path_parent(record->file), *lock_path = xasprintf("%s.lock", record->file);
    struct error ignored; /* a home may not support locks, and a lost row only keeps a file aside */
    int result = folder_make(folder, error), lock = file_lock(lock_path, true, &ignored);
    json_t *rows = read_rows(record->file);
    forget_what_is_gone(rows, record->root);
    json_object_update(rows, record->changed);
    json_object_clear(record->changed);
    if (result == 0)
        result = json_write_file(record->file, rows, error);
    file_close(lock);
    json_decref(rows);
    free(lock_path);
    free(folder);
    return result;
}

char *mount_content(const struct tree_entry *entry)
{
    struct hash hash =
        entry->target ? hash_bytes(entry->target, strlen(entry->target)) : entry->hash;
    return xasprintf("%c%s", (char)entry->kind, hash.text);
}
