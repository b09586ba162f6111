#include "lib/spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lib/files.h"

const char *env_get(char *const *env, const char *name)
{
    size_t length = strlen(name);
    for (; env && *env; env++)
        if (strncmp(*env, name, length) == 0 && (*env)[length] == '=')
            return *env + length + 1;
    return NULL;
}

void env_override(struct strv *env, const struct strv *over)
{
    for (size_t i = 0; i < over->count; i++) {
        size_t length = strcspn(over->items[i], "=");
        char *name = xstrndup(over->items[i], length);
        if (over->items[i][length])
            strv_set_env(env, name, over->items[i] + length + 1);
        free(name);
    }
}

int status_exit_code(int status)
{
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

static char *within(const char *folder, const char *path)
{
    return folder && path[0] != '/' ? xasprintf("%s/%s", folder, path) : xstrdup(path);
}

static const char *search_path(const struct spawn *spawn)
{
    const char *path = env_get(spawn->env ? spawn->env : environ, "PATH");
    return path ? path : "/usr/local/bin:/usr/bin:/bin";
}

/* posix_spawnp() would search this process's PATH and not the child's. */
static char *find_program(const struct spawn *spawn)
{
    const char *name = spawn->argv[0];
    if (strchr(name, '/'))
        return xstrdup(name);
    for (const char *at = search_path(spawn);; at++) {
        int length = (int)strcspn(at, ":");
        char *candidate = xasprintf("%.*s/%s", length ? length : 1, length ? at : ".", name);
        char *full = within(spawn->folder, candidate);
        struct stat file;
        bool is_program =
            access(full, X_OK) == 0 && stat(full, &file) == 0 && S_ISREG(file.st_mode);
        free(full);
        if (is_program)
            return candidate;
        free(candidate);
        at += length;
        if (!*at)
            return NULL;
    }
}

static void explain_missing(const struct spawn *spawn, struct error *error)
{
    const char *name = spawn->argv[0];
    char *local = within(spawn->folder, name);
    if (strpbrk(name, " |;&<>$"))
        error_format(error, ERROR_FAILED,
                     "no program is called \"%s\". No shell reads the command; for one, use "
                     "sh -c '…'",
                     name);
    else if (*name && file_exists(local))
        error_format(error, ERROR_FAILED, "%s is not on PATH; for the file here, write ./%s", name,
                     name);
    else
        error_format(error, ERROR_FAILED, "%s is not on the node's PATH", name);
    free(local);
}

static void explain(const struct spawn *spawn, const char *program, int problem,
                    struct error *error)
{
    const char *name = spawn->argv[0];
    char *full = within(spawn->folder, program);
    struct stat file;
    bool is_file = stat(full, &file) == 0 && S_ISREG(file.st_mode);
    free(full);
    if (spawn->folder && access(spawn->folder, X_OK) < 0)
        error_format_errno(error, "cannot enter the directory %s", spawn->folder);
    else if (problem == ENOENT && is_file)
        error_format(error, ERROR_FAILED,
                     "the interpreter that %s names is missing; check its #! line, and that its "
                     "lines do not end in CRLF",
                     name);
    else if (problem == ENOENT && name[0] != '/' && spawn->folder)
        error_format(error, ERROR_FAILED, "there is no %s in %s", name, spawn->folder);
    else if (problem == EACCES && is_file)
        error_format(error, ERROR_FAILED, "%s may not be executed; try chmod +x", name);
    else if (problem == EAGAIN)
        error_format(error, ERROR_FAILED,
                     "%s: the account has as many processes as it may (ulimit -u, or its "
                     "cgroup's pids.max)",
                     name);
    else if (problem == ENOEXEC)
        error_format(error, ERROR_FAILED,
                     "%s is neither a program for this machine nor a script with a #! line", name);
    else
        error_format(error, ERROR_FAILED, "%s: %s", name, strerror(problem));
}

/* `copies` are beyond the child's numbers, so that placing one cannot overwrite another. Returns
 * 0 or an errno. */
static int place_descriptors(const struct spawn *spawn, posix_spawn_file_actions_t *actions,
                             int *copies)
{
    int problem = 0;
    for (int i = 0; i < spawn->fd_count; i++) {
        copies[i] = spawn->fds[i] < 0 ? -1 : fcntl(spawn->fds[i], F_DUPFD_CLOEXEC, SPAWN_MAX_FDS);
        if (spawn->fds[i] < 0)
            posix_spawn_file_actions_addopen(actions, i, "/dev/null", O_RDWR, 0);
        else if (copies[i] < 0)
            problem = errno;
        else
            posix_spawn_file_actions_adddup2(actions, copies[i], i);
    }
    if (spawn->terminal) {
        posix_spawn_file_actions_addopen(actions, STDIN_FILENO, spawn->terminal, O_RDWR, 0);
        posix_spawn_file_actions_adddup2(actions, STDIN_FILENO, STDOUT_FILENO);
        posix_spawn_file_actions_adddup2(actions, STDIN_FILENO, STDERR_FILENO);
    }
    return problem;
}

/* A child that shares our session goes on ignoring what we were told to, as under nohup. */
static void make_attributes(const struct spawn *spawn, posix_spawnattr_t *attributes)
{
    sigset_t none, reset;
    sigemptyset(&none);
    sigfillset(&reset);
    if (spawn->shares_session) {
        sigdelset(&reset, SIGHUP);
        sigdelset(&reset, SIGINT);
    }
    posix_spawnattr_init(attributes);
    posix_spawnattr_setsigmask(attributes, &none);
    posix_spawnattr_setsigdefault(attributes, &reset);
    posix_spawnattr_setflags(attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF |
                                             (spawn->shares_session ? 0 : POSIX_SPAWN_SETSID));
}

pid_t spawn_start(const struct spawn *spawn, struct error *error)
{
    char *program = spawn->program ? xstrdup(spawn->program) : find_program(spawn);
    if (!program) {
        explain_missing(spawn, error);
        return -STATUS_NOT_FOUND;
    }
    posix_spawnattr_t attributes;
    make_attributes(spawn, &attributes);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    if (spawn->folder)
        posix_spawn_file_actions_addchdir_np(&actions, spawn->folder);
    int copies[SPAWN_MAX_FDS] = {0};
    pid_t child = -1;
    int problem = place_descriptors(spawn, &actions, copies);
    if (!problem)
        problem = posix_spawn(&child, program, &actions, &attributes, spawn->argv,
                              spawn->env ? spawn->env : environ);
    for (int i = 0; i < spawn->fd_count; i++)
        file_close(copies[i]);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    if (problem) {
        explain(spawn, program, problem, error);
        child = problem == ENOENT ? -STATUS_NOT_FOUND : -STATUS_CANNOT_RUN;
    }
    free(program);
    return child;
}

int spawn_wait(pid_t pid)
{
    int status = 0;
    (void)TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
    return status_exit_code(status);
}

/* It prints to files in memory. A pipe would stay open for as long as anything that it left
 * running. */
int spawn_run(const struct spawn *spawn, struct buf *output, struct buf *errors,
              struct error *error)
{
    int out = output ? memfd_create("output", MFD_CLOEXEC) : -1;
    int err = errors == output ? out : errors ? memfd_create("errors", MFD_CLOEXEC) : -1;
    struct spawn redirected = *spawn;
    memcpy(redirected.fds, (int[]){-1, out, err}, 3 * sizeof(int));
    redirected.fd_count = 3;
    pid_t child = -STATUS_CANNOT_RUN;
    if ((output && out < 0) || (errors && err < 0))
        error_format_errno(error, "cannot start %s", spawn->argv[0]);
    else
        child = spawn_start(&redirected, error);
    int status = child > 0 ? spawn_wait(child) : child;
    if (out >= 0)
        file_read_from(out, 0, SIZE_MAX, output);
    if (err >= 0 && err != out) {
        file_read_from(err, 0, SIZE_MAX, errors);
        close(err);
    }
    file_close(out);
    return status;
}
