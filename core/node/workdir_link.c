/* On Ray a job's folder is the one that Ray has unpacked, and BASE/work is a link to it. It must
 * stay where it is while the job runs: Ray gives it the same path on every node, and programs pass
 * such paths to their tasks. */
#include "core/node/workdir.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/files.h"
#include "lib/json.h"
#include "lib/placing.h"
#include "lib/text.h"

/* Ray deletes the archive once it has unpacked it. */
static bool is_unpacked(const char *link)
{
    char *archive = xasprintf("%s.zip", link);
    bool is = file_exists(link) && !file_exists(archive);
    free(archive);
    return is;
}

/* After Ray has been started again, a job has a new folder. The old one must be collected first. */
bool workdir_adopt(const char *base, const char *link)
{
    char *work = xasprintf("%s/work", base), target[PATH_MAX] = "";
    struct error ignored;
    bool is_adopted = readlink(work, target, sizeof target - 1) > 0 && text_equal(target, link);
    if (!is_adopted && is_unpacked(link) && workdir_release(base))
        is_adopted = folder_make(base, &ignored) == 0 && symlink(link, work) == 0;
    free(work);
    return is_adopted;
}

/* Ray deletes the folders of ended jobs when its cache is full, and a restart may empty /tmp. */
void workdir_shelter(const struct workdir *workdir)
{
    char *work = xasprintf("%s/work", workdir->base), *fresh = xasprintf("%s.part", work);
    char *beside = xasprintf("%s.raytop", workdir->root), target[PATH_MAX] = "";
    if (readlink(work, target, sizeof target - 1) > 0 && !text_ends_with(target, ".raytop")) {
        if (rename(workdir->root, fresh) == 0)
            (void)(unlink(work) < 0 || rename(fresh, work) < 0);
        else if (symlink(beside, fresh) == 0) /* it is on another disk */
            (void)(rename(workdir->root, beside) < 0 ? unlink(fresh) : rename(fresh, work));
    }
    free(beside);
    free(fresh);
    free(work);
}

/* An object whose keys are the hashes of the files. */
static json_t *list_contents(const struct listing *snapshot)
{
    json_t *contents = json_object();
    for (size_t i = 0; i < snapshot->count; i++)
        if (snapshot->entries[i].kind == ENTRY_FILE)
            json_set_bool(contents, snapshot->entries[i].chunks, true);
    return contents;
}

static bool is_copy(const json_t *contents, int parent, const char *name)
{
    struct hash hash;
    int64_t size;
    int fd = openat(parent, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    bool is_read = fd >= 0 && hash_copy(fd, -1, &hash, &size) == 0;
    file_close(fd);
    return is_read && json_object_get(contents, size ? hash.text : "");
}

void workdir_make_links(int root, const struct listing *snapshot)
{
    json_t *contents = NULL;
    for (size_t i = 0; i < snapshot->count; i++) {
        const struct entry *given = &snapshot->entries[i];
        const char *name;
        int parent =
            given->kind == ENTRY_LINK ? placing_open_parent(root, given->path, false, &name) : -1;
        struct stat there;
        if (parent < 0)
            continue;
        if (!contents)
            contents = list_contents(snapshot);
        if (fstatat(parent, name, &there, AT_SYMLINK_NOFOLLOW) < 0 ||
            (S_ISREG(there.st_mode) && is_copy(contents, parent, name)))
            (void)placing_link(parent, name, given->target);
        close(parent);
    }
    json_decref(contents);
}
