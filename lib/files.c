#include "lib/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/text.h"

enum { PEEK_MAX_BYTES = 4 << 20 };

void file_close(int fd)
{
    int saved = errno;
    if (fd >= 0)
        close(fd);
    errno = saved;
}

void file_raise_limit(void)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0 && files.rlim_cur < files.rlim_max)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
}

int file_read(const char *path, size_t limit, struct buf *out, struct error *error)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_errno(error, "cannot read %s", path);
    size_t total = 0;
    ssize_t count;
    do {
        size_t chunk = total < 4096 ? 4096 : 65536;
        count = read(fd, buf_reserve(out, chunk), chunk);
        if (count > 0) {
            buf_commit(out, (size_t)count);
            total += (size_t)count;
        }
    } while (total <= limit && (count > 0 || (count < 0 && errno == EINTR)));
    file_close(fd);
    if (total > limit) {
        errno = EFBIG;
        return error_set(error, "%s is larger than %s", path, text_bytes((int64_t)limit).text);
    }
    return count < 0 ? error_errno(error, "cannot read %s", path) : 0;
}

int file_read_from(int fd, int64_t offset, size_t limit, struct buf *out)
{
    ssize_t count = 1;
    for (size_t total = 0; count > 0 && total < limit; total += (size_t)count) {
        size_t room = out->capacity ? out->capacity - out->length - 1 : 0;
        size_t chunk = MIN(limit - total, MAX(total ? 65536U : 4096U, room));
        count =
            TEMP_FAILURE_RETRY(pread(fd, buf_reserve(out, chunk), chunk, offset + (int64_t)total));
        buf_commit(out, (size_t)MAX(count, 0));
    }
    return count < 0 ? -1 : 0;
}

char *file_peek(const char *path_format, ...)
{
    va_list args;
    va_start(args, path_format);
    char *path = xvasprintf(path_format, args);
    va_end(args);
    struct buf text = {0};
    struct error ignored;
    file_read(path, PEEK_MAX_BYTES, &text, &ignored);
    free(path);
    return buf_take(&text);
}

int file_write_all(int fd, const void *data, size_t length)
{
    for (const char *at = data; length;) {
        ssize_t count = write(fd, at, length);
        if (count < 0 && errno != EINTR)
            return -1;
        if (count > 0) {
            at += count;
            length -= (size_t)count;
        }
    }
    return 0;
}

void file_sync_name(const char *path)
{
    char *parent = path_parent(path);
    int fd = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0) {
        fsync(fd);
        close(fd);
    }
    free(parent);
}

static int replace(const char *path, const void *data, size_t length, mode_t mode, bool syncs,
                   struct error *error)
{
    char *temporary = xasprintf("%s.XXXXXX", path);
    int fd = mkostemp(temporary, O_CLOEXEC), result = 0;
    if (fd < 0 || fchmod(fd, mode) < 0 || file_write_all(fd, data, length) < 0 ||
        (syncs && fsync(fd) < 0) || rename(temporary, path) < 0)
        result = error_errno(error, "cannot write %s", path);
    if (fd >= 0) {
        file_close(fd);
        if (result < 0)
            unlink(temporary);
        else if (syncs)
            file_sync_name(path);
    }
    free(temporary);
    return result;
}

int file_replace(const char *path, const void *data, size_t length, mode_t mode,
                 struct error *error)
{
    return replace(path, data, length, mode, true, error);
}

int file_replace_unsynced(const char *path, const void *data, size_t length, mode_t mode,
                          struct error *error)
{
    return replace(path, data, length, mode, false, error);
}

/* The kernel grants a read lease only if there is none. A writer that comes meanwhile sends a
 * signal, and SIGURG is one that does no harm. */
int file_has_writer(int fd)
{
    if (fcntl(fd, F_SETSIG, SIGURG) < 0 || fcntl(fd, F_SETLEASE, F_RDLCK) < 0)
        return errno == EAGAIN ? 1 : -1;
    fcntl(fd, F_SETLEASE, F_UNLCK);
    return 0;
}

bool file_exists(const char *path)
{
    return access(path, F_OK) == 0;
}

bool file_is_regular(const char *path)
{
    struct stat file;
    return stat(path, &file) == 0 && S_ISREG(file.st_mode);
}

void file_fill_standard(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0) /* it takes the lowest */
            return;
}

int file_lock(const char *path, bool wait, struct error *error)
{
    for (;;) {
        int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
        if (fd < 0)
            return error_errno(error, "cannot open %s", path);
        int locked = flock(fd, LOCK_EX | (wait ? 0 : LOCK_NB));
        /* The last holder may have removed the file, and a lock on that one excludes nobody. */
        struct stat held;
        if (locked == 0 && fstat(fd, &held) == 0 && held.st_nlink > 0)
            return fd;
        file_close(fd);
        if (locked < 0 && errno != EINTR)
            return error_errno(error, "cannot lock %s", path);
    }
}

int folder_make(const char *path, struct error *error)
{
    if (mkdir(path, 0700) == 0 || errno == EEXIST)
        return 0;
    char *partial = xstrdup(path);
    int result = 0;
    for (char *slash = partial; *partial && !result && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (mkdir(partial, 0700) < 0 && errno != EEXIST && !file_exists(partial))
            result = error_errno(error, "cannot make the directory %s", partial);
        *slash = '/';
    }
    free(partial);
    if (result == 0 && mkdir(path, 0700) < 0 && errno != EEXIST)
        return error_errno(error, "cannot make the directory %s", path);
    return result;
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as the tree, and each level holds a descriptor
static int remove_at(int parent, const char *name)
{
    if (unlinkat(parent, name, 0) == 0 || errno == ENOENT)
        return 0;
    if (errno != EISDIR)
        return -1;
    fchmodat(parent, name, 0700, 0); /* jobs leave read-only folders behind */
    int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    if (!folder)
        return errno == ENOENT ? 0 : -1;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            remove_at(fd, entry->d_name);
    closedir(folder);
    return unlinkat(parent, name, AT_REMOVEDIR) == 0 || errno == ENOENT ? 0 : -1;
}

int folder_remove(const char *path, struct error *error)
{
    return remove_at(AT_FDCWD, path) < 0 ? error_errno(error, "cannot remove %s", path) : 0;
}

int folder_list(const char *path, struct strv *names, struct error *error)
{
    DIR *folder = opendir(path);
    if (!folder)
        return error_errno(error, "cannot list %s", path);
    size_t before = names->count;
    for (const struct dirent *entry; errno = 0, (entry = readdir(folder));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            strv_add(names, entry->d_name);
    int problem = errno;
    closedir(folder);
    if (problem) { /* a part must not pass for the whole */
        while (names->count > before)
            xstrset(&names->items[--names->count], NULL);
        errno = problem;
        return error_errno(error, "cannot list %s", path);
    }
    strv_sort(names);
    return 0;
}

struct strv folder_paths(const char *path)
{
    struct strv names = {0}, paths = {0};
    folder_list(path, &names, &(struct error){0});
    for (size_t i = 0; i < names.count; i++)
        strv_addf(&paths, "%s/%s", path, names.items[i]);
    strv_free(&names);
    return paths;
}

bool path_is_within(const char *path, const char *folder)
{
    size_t length = strlen(folder) - text_ends_with(folder, "/");
    return strncmp(path, folder, length) == 0 && (!path[length] || path[length] == '/');
}

char *path_tidy(const char *path)
{
    struct buf tidy = {0};
    bool is_absolute = *path == '/';
    for (size_t length; *path; path += length + (path[length] == '/')) {
        length = strcspn(path, "/");
        if (length > 1 || (length && *path != '.'))
            buf_printf(&tidy, "%s%.*s", is_absolute || tidy.length ? "/" : "", (int)length, path);
    }
    if (!tidy.length)
        buf_add_text(&tidy, is_absolute ? "/" : ".");
    return buf_take(&tidy);
}

char *path_parent(const char *path)
{
    const char *slash = strrchr(path, '/');
    if (!slash)
        return xstrdup(".");
    return xstrndup(path, slash == path ? 1 : (size_t)(slash - path));
}

char *path_expand(const char *path, const char *base)
{
    const char *home = getenv("HOME");
    if (home && path[0] == '~' && (path[1] == '/' || !path[1]))
        return xasprintf("%s%s", home, path + 1);
    if (path[0] == '/')
        return xstrdup(path);
    while (text_starts_with(path, "./"))
        path += 2 + strspn(path + 2, "/");
    char *cwd = base ? NULL : getcwd(NULL, 0);
    const char *from = base ? base : cwd ? cwd : ".";
    char *full = strcmp(path, ".") == 0
                     ? xstrdup(from)
                     : xasprintf("%s%s%s", from, text_ends_with(from, "/") ? "" : "/", path);
    free(cwd);
    return full;
}
