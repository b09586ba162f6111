#include "tui/batch/fetch_known.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "lib/clock.h"
#include "lib/files.h"
#include "lib/json.h"
#include "lib/paths.h"

static struct hash stamp_of(const char *path, int64_t size, int64_t mtime_ns)
{
    char *text = xasprintf("%" PRId64 " %" PRId64 " %s", size, mtime_ns, path);
    struct hash stamp = hash_bytes(text, strlen(text));
    free(text);
    return stamp;
}

static struct hash stamp_of_file(const char *path, const struct stat *file)
{
    return stamp_of(path, file->st_size, time_to_ns(file->st_mtim));
}

void known_files_open(struct known_files *known, const char *cluster, const struct result_set *set)
{
    struct hash job = stamp_of(json_get_text(set->answer, "job", ""), 0,
                               json_get_int(set->answer, "submitted_ms", 0));
    char *leaf = xasprintf("fetched/%s", job.text);
    *known = (struct known_files){.record = paths_cluster(cluster, leaf), .stamps = json_object()};
    free(leaf);
}

/* What cannot be read is not known, and so is kept. */
void known_files_load(struct known_files *known, const struct result_set *set)
{
    if (known->is_loaded)
        return;
    known->is_loaded = true;
    struct error ignored;
    struct buf text = {0};
    file_read(known->record, SIZE_MAX / 2, &text, &ignored);
    for (char *rest = text.data; rest;)
        json_object_set_new(known->stamps, strsep(&rest, "\n"), json_true());
    buf_free(&text);

    struct tree sent = {0};
    const char *snapshot = json_get_text(set->answer, "snapshot", NULL);
    if (snapshot)
        transfer_list(set->client, snapshot, &sent, &ignored);
    for (const struct tree_entry *each = sent.entries; each && each < sent.entries + sent.count;
         each++)
        json_set_bool(known->stamps, stamp_of(each->path, each->size, each->mtime_ns).text, true);
    tree_free(&sent);
}

bool known_files_have(const struct known_files *known, const char *path, const struct stat *file)
{
    return json_object_get(known->stamps, stamp_of_file(path, file).text) != NULL;
}

void known_files_add(struct known_files *known, const char *path, const struct stat *file)
{
    buf_printf(&known->fetched, "%s\n", stamp_of_file(path, file).text);
}

void known_files_close(struct known_files *known)
{
    char *parent = path_parent(known->record);
    int fd = known->fetched.length && folder_make(parent, &(struct error){0}) == 0
                 ? open(known->record, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600)
                 : -1;
    if (fd >= 0)
        file_write_all(fd, known->fetched.data, known->fetched.length);
    file_close(fd);
    free(parent);
    free(known->record);
    json_decref(known->stamps);
    buf_free(&known->fetched);
}
