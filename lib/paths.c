#include "lib/paths.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "lib/files.h"

const char *env_value(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

char *paths_home(void)
{
    if (env_value("RAYTOP_HOME"))
        return path_expand(env_value("RAYTOP_HOME"), NULL);
    if (env_value("XDG_STATE_HOME"))
        return xasprintf("%s/raytop", env_value("XDG_STATE_HOME"));
    if (env_value("HOME"))
        return xasprintf("%s/.local/state/raytop", env_value("HOME"));
    fatal("HOME is not set; set it, or RAYTOP_HOME, to a directory for raytop's state");
}

char *paths_cluster(const char *cluster, const char *leaf)
{
    char *home = paths_home();
    char *path = xasprintf("%s/clusters/%s%s%s", home, cluster, leaf ? "/" : "", leaf ? leaf : "");
    free(home);
    return path;
}

static int make_private(const char *path, struct error *error)
{
    struct stat folder;
    if ((mkdir(path, 0700) < 0 && errno != EEXIST) || lstat(path, &folder) < 0)
        return error_errno(error, "cannot make the directory %s", path);
    if (!S_ISDIR(folder.st_mode) || folder.st_uid != geteuid() || folder.st_mode & 077)
        return error_set(
            error,
            "%s must be a directory that only you can enter, since raytop's sockets go "
            "there; remove it, or have its owner do so",
            path);
    return 0;
}

static char *within_private(const char *folder, const char *leaf, struct error *error)
{
    return make_private(folder, error) == 0 ? xasprintf("%s/%s", folder, leaf) : NULL;
}

/* Not $XDG_RUNTIME_DIR, which goes away at logout, nor $TMPDIR, which differs between logins. */
char *paths_account(const char *leaf, struct error *error)
{
    char *ours = xasprintf("/tmp/raytop-%u", (unsigned)geteuid());
    char *path = within_private(ours, leaf, error);
    free(ours);
    return path;
}

static char *within_runtime(const char *leaf, struct error *error)
{
    const char *own = env_value(PATHS_RUNTIME_VARIABLE);
    return own ? within_private(own, leaf, error) : paths_account(leaf, error);
}

char *paths_runtime(const char *cluster, const char *leaf, struct error *error)
{
    char *state = paths_cluster(cluster, NULL);
    char *key = xasprintf("%016" PRIx64, XXH3_64bits(state, strlen(state)));
    char *folder = within_runtime(key, error), *path = NULL;
    if (folder && make_private(folder, error) == 0)
        path = leaf ? xasprintf("%s/%s", folder, leaf) : xstrdup(folder);
    free(folder);
    free(key);
    free(state);
    return path;
}

/* Another account's is left to that account, which could not enter one that root had made. */
int paths_make_room(const char *path, struct error *error)
{
    char *ours = within_runtime("", error), *folder = path_parent(path);
    int result = !ours ? -1 : path_is_within(path, ours) ? folder_make(folder, error) : 0;
    free(folder);
    free(ours);
    return result;
}

static const char *programs;

void paths_set_programs(const char *folder)
{
    programs = folder;
}

char *paths_program(const char *name, struct error *error)
{
    char *folder = xstrdup(env_value("RAYTOP_PROGRAMS") ? env_value("RAYTOP_PROGRAMS") : programs);
    if (!folder) {
        char self[4096] = "";
        if (readlink("/proc/self/exe", self, sizeof self - 1) < 0) {
            error_format_errno(error, "cannot tell where raytop is installed: /proc/self/exe");
            return NULL;
        }
        folder = path_parent(self);
    }
    char *path = xasprintf("%s/%s", folder, name);
    free(folder);
    if (access(path, X_OK) == 0)
        return path;
    error_format(error, ERROR_FAILED, "%s is missing; `make install` puts it beside raytop", path);
    free(path);
    return NULL;
}
