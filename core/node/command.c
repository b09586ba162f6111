#include "core/node/command.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "core/node/in_container.h"
#include "lib/files.h"
#include "lib/json.h"
#include "lib/pty.h"
#include "lib/spawn.h"
#include "providers/setup/login_shell.h"

/* The profile runs with nothing to read or write, so that it can neither eat the command's input
 * nor add to its output. The command's own three wait at 3, 4 and 5. */
#define RESTORE_STREAMS "echo >&6; exec <&3 >&4 2>&5 3<&- 4>&- 5>&- 6>&-; "
/* A profile need not read ~/.bashrc. */
#define READ_BASHRC "[ -z \"$BASH_VERSION\" ] || [ ! -f ~/.bashrc ] || . ~/.bashrc; "
#define RESTORE_CLIENT "PATH=$RAYTOP_BIN:$PATH; "
/* The script travels in the environment, since it may hold a secret. In a subshell it keeps the
 * profile's functions, and `exit` does not print "logout". */
#define TAKE_SCRIPT "set -- \"$RAYTOP_SCRIPT\"; unset RAYTOP_SCRIPT; "
#define RUN_SCRIPT "eval \"set --; $1\""

void terminal_resize(int fd, const json_t *size)
{
    struct winsize window = {.ws_row = (unsigned short)json_get_int(size, "rows", 24),
                             .ws_col = (unsigned short)json_get_int(size, "columns", 80)};
    ioctl(fd, TIOCSWINSZ, &window);
}

void command_override_env(struct strv *env, const json_t *message)
{
    struct strv given = {0};
    json_to_strv(json_object_get(message, "env"), &given);
    env_override(env, &given);
    strv_free(&given);
}

static const char *find_shell(void)
{
    static const char *const shells[] = {"/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash"};
    for (size_t i = 0; i < ARRAY_COUNT(shells); i++)
        if (access(shells[i], X_OK) == 0)
            return shells[i];
    return "/bin/sh";
}

const char *command_user_shell(char *const *env)
{
    const char *shell = env_get(env, "SHELL");
    return shell && access(shell, X_OK) == 0 ? shell : find_shell();
}

/* Returns whether the command's streams must be parked for RESTORE_STREAMS. */
static bool build_command(const json_t *request, bool has_terminal, struct strv *argv,
                          struct strv *env)
{
    const json_t *words = json_object_get(request, "argv");
    char *script = json_bytes(json_object_get(request, "script"));
    bool is_login = json_get_bool(request, "login"), parks = is_login && !has_terminal;
    if (!script && !json_array_size(words)) {
        strv_add(argv, command_user_shell(env->items));
        /* A profile would replace a job's PATH. An image need have none, since `docker exec -it
         * bash` reads only ~/.bashrc. */
        if (!json_object_get(request, "job"))
            strv_add(argv, has_terminal && in_container() ? "-i" : "-l");
        return false;
    }
    if (script || is_login) {
        const char *login_script = TAKE_SCRIPT "(" RUN_SCRIPT ")";
        const char *body = !script    ? "exec \"$@\""
                           : is_login ? login_script
                                      : TAKE_SCRIPT RUN_SCRIPT;
        strv_add(argv, find_shell());
        strv_add(argv, is_login ? "-lic" : "-c");
        strv_addf(argv, "%s%s%s%s", is_login ? READ_BASHRC : "", parks ? RESTORE_STREAMS : "",
                  is_login && json_get_bool(request, "with_client") ? RESTORE_CLIENT : "", body);
        strv_add(argv, "sh");
    }
    if (script)
        strv_set_env(env, "RAYTOP_SCRIPT", script);
    else
        json_to_strv(words, argv);
    free(script);
    return parks;
}

static void expand_home_in(struct strv *env, const char *name)
{
    const char *line = env_get(env->items, name);
    char *expanded = line ? in_container_expand_home(line) : NULL;
    if (expanded)
        strv_set_env(env, name, expanded);
    free(expanded);
}

/* Keeps one end of a new pipe, and returns the child's. */
static int open_pipe(int *ours, bool we_write, int *problem)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0) {
        *problem = -1;
        return -1;
    }
    *ours = ends[we_write];
    return ends[!we_write];
}

static int open_pipes(struct command_process *process, const json_t *request, bool parks,
                      struct spawn *spawn)
{
    int problem = 0, first = parks ? 3 : 0, *fds = spawn->fds + first;
    if (json_get_bool(request, "has_input"))
        fds[0] = open_pipe(&process->input, true, &problem);
    fds[1] = open_pipe(&process->outputs[0], false, &problem);
    fds[2] = json_get_bool(request, "merge_output")
                 ? fcntl(fds[1], F_DUPFD_CLOEXEC, 0)
                 : open_pipe(&process->outputs[1], false, &problem);
    if (parks)
        fds[3] = open_pipe(&process->began, false, &problem);
    spawn->fd_count = parks ? 7 : 3;
    return problem;
}

static int open_terminal(struct command_process *process, const json_t *request,
                         struct pty_name *name)
{
    int master = process->outputs[0] = pty_open(name);
    if (master < 0)
        return -1;
    terminal_resize(master, request);
    process->input = fcntl(master, F_DUPFD_CLOEXEC, 0);
    return process->input;
}

/* /etc/profile may replace PATH. A command mends it afterwards; a person's bash has the function.
 */
static void offer_client(const struct this_node *self, struct strv *env)
{
    const char *before = env_get(env->items, "PATH");
    char *bin = this_node_path(self, "bin"),
         *path = xasprintf("%s:%s", bin, before ? before : "/usr/bin:/bin");
    strv_set_env(env, "RAYTOP_NODE_ID", self->node);
    strv_set_env(env, "RAYTOP_NODE_NAME", self->name);
    strv_set_env(env, "RAYTOP_CLUSTER", self->cluster);
    strv_set_env(env, "RAYTOP_SOCKET", self->socket);
    strv_set_env(env, "RAYTOP_BIN", bin);
    strv_set_env(env, "PATH", path);
    strv_set_env(env, "BASH_FUNC_raytop%%", "() { \"$RAYTOP_BIN/raytop\" \"$@\"; }");
    free(path);
    free(bin);
}

int command_start(struct command_process *process, const struct this_node *self,
                  const json_t *request, const struct job_entry *job, struct error *error)
{
    *process = (struct command_process){.input = -1,
                                        .outputs = {-1, -1},
                                        .began = -1,
                                        .has_terminal = json_get_int(request, "rows", 0) > 0};
    struct strv argv = {0}, env = {0};
    struct pty_name terminal;
    const char *first = in_container_workdir() ? in_container_workdir() : getenv("HOME");
    const char *folder = job ? job->folder : first && access(first, X_OK) == 0 ? first : "/";
    strv_add_all(&env, job ? job->env.items : environ);
    command_override_env(&env, request);
    strv_set_env(&env, "PWD", folder);
    if (json_get_bool(request, "with_client"))
        offer_client(self, &env);
    bool parks = build_command(request, process->has_terminal, &argv, &env);
    expand_home_in(&env, LOGIN_SHELL_COMMAND);
    if (json_get_bool(request, "with_client")) /* other scripts are raytop's own */
        expand_home_in(&env, "RAYTOP_SCRIPT");

    struct spawn spawn = {.argv = argv.items,
                          .env = env.items,
                          .folder = folder,
                          .terminal = process->has_terminal ? terminal.path : NULL,
                          .fds = {-1, -1, -1, -1, -1, -1, -1}};
    if (process->has_terminal ? open_terminal(process, request, &terminal) < 0
                              : open_pipes(process, request, parks, &spawn) < 0) {
        error_format_errno(error, "cannot open a %s", process->has_terminal ? "terminal" : "pipe");
        process->pid = -STATUS_CANNOT_RUN;
    } else {
        process->pid = spawn_start(&spawn, error);
    }
    for (size_t i = 0; i < SPAWN_MAX_FDS; i++)
        file_close(spawn.fds[i]);
    strv_free(&argv);
    strv_free(&env);
    return process->pid < 0 ? process->pid : 0;
}
