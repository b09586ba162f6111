#include "lib/placing.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "lib/clock.h"
#include "lib/files.h"

enum { FOLDER_FLAGS = O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC };

int placing_open_parent(int root, const char *path, bool makes, const char **name)
{
    int fd = fcntl(root, F_DUPFD_CLOEXEC, 0);
    for (const char *slash; fd >= 0 && (slash = strchr(path, '/')); path = slash + 1) {
        char *part = xstrndup(path, (size_t)(slash - path));
        int inner = openat(fd, part, FOLDER_FLAGS);
        if (inner < 0 && errno == ENOENT && makes &&
            (mkdirat(fd, part, 0777) == 0 || errno == EEXIST))
            inner = openat(fd, part, FOLDER_FLAGS);
        free(part);
        file_close(fd);
        fd = inner;
    }
    *name = path;
    return fd;
}

static bool has_content(int parent, const char *name, const struct entry *entry)
{
    int fd = openat(parent, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return false;
    bool has = entry_is_start_of(entry, fd);
    close(fd);
    return has;
}

bool placing_is_there(int parent, const char *name, const struct entry *entry)
{
    struct stat there;
    char target[PATH_MAX] = "";
    if (fstatat(parent, name, &there, AT_SYMLINK_NOFOLLOW) < 0)
        return entry->kind == ENTRY_DELETED;
    if (entry->kind == ENTRY_FILE)
        return S_ISREG(there.st_mode) && there.st_size == entry->size &&
               has_content(parent, name, entry);
    if (entry->kind == ENTRY_LINK)
        return readlinkat(parent, name, target, sizeof target - 1) > 0 &&
               strcmp(target, entry->target) == 0;
    return entry->kind == ENTRY_FOLDER && S_ISDIR(there.st_mode);
}

int placing_link(int parent, const char *name, const char *target)
{
    char temporary[32] = ".raytop-";
    random_hex(temporary + strlen(temporary), 17);
    if (symlinkat(target, parent, temporary) < 0)
        return -1;
    int result = renameat(parent, temporary, parent, name), problem = errno;
    if (result < 0)
        unlinkat(parent, temporary, 0);
    errno = problem;
    return result;
}

int placing_keep_aside(int parent, const char *name, const char *path, struct strv *kept)
{
    char when[32], unique[5];
    time_t now = time(NULL);
    strftime(when, sizeof when, "%Y%m%d-%H%M%S", gmtime_r(&now, &(struct tm){0}));
    random_hex(unique, sizeof unique);
    char *aside = xasprintf("%.200s" TREE_KEPT_MARK "%s-%s", name, when, unique);
    int result = renameat(parent, name, parent, aside);
    if (result == 0)
        strv_addf(kept, "%.*s%s", (int)(strlen(path) - strlen(name)), path, aside);
    free(aside);
    return result < 0 && errno != ENOENT ? -1 : 0;
}

int placing_stamp(int fd, const struct entry *entry)
{
    const struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, time_from_ns(entry->mtime_ns)};
    if (fchmod(fd, (mode_t)entry->mode) < 0)
        return -1;
    return entry->mtime_ns > 0 ? futimens(fd, times) : 0;
}
