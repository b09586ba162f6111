#include "tui/batch/launch.h"

#include <unistd.h>

#include "core/protocol/sleep_note.h"
#include "lib/paths.h"
#include "lib/spawn.h"
#include "lib/text.h"

void launch_add_cluster(struct strv *argv, const struct target *target)
{
    strv_add(argv, target->name);
    if (target->file)
        strv_add(argv, target->file);
    if (target->is_renamed)
        strv_add(argv, "--renamed");
}

static int start_line(struct strv *argv, const struct invocation *invocation, const char *mode,
                      struct error *error)
{
    char *program = paths_program("raytopd", error);
    if (!program)
        return -1;
    strv_add_owned(argv, program);
    strv_add(argv, mode);
    launch_add_cluster(argv, &invocation->target);
    if (invocation_may_ask(invocation))
        strv_add(argv, "--ask");
    if (text_equal(option_text(invocation, "log-style"), "record"))
        strv_add(argv, "--plain");
    return 0;
}

int launch_hand_over(struct invocation *invocation, const char *question, struct error *error)
{
    if (question && invocation_may_ask(invocation) && !option_given(invocation, "yes") &&
        !invocation_confirm("%s %s?", question, invocation->target.name))
        return error_set(error, "nothing was changed");
    struct strv argv = {0};
    if (start_line(&argv, invocation, invocation->command->name, error) < 0)
        return -1;
    for (const struct option_spec *option = invocation->command->options; option->name; option++)
        if (option_given(invocation, option->name))
            strv_addf(&argv, "--%s%s%s", option->name, option->value ? "=" : "",
                      option->value ? option_text(invocation, option->name) : "");
    execv(argv.items[0], argv.items);
    error_format_errno(error, "cannot start %s", argv.items[0]);
    strv_free(&argv);
    return -1;
}

static int run_up(const struct invocation *invocation, const char *flag, struct error *error)
{
    struct strv argv = {0};
    if (start_line(&argv, invocation, "up", error) < 0)
        return -1;
    if (flag)
        strv_add(&argv, flag);
    /* Our input and output are the command's that follows. */
    int input = invocation_may_ask(invocation) ? STDIN_FILENO : -1;
    pid_t child = spawn_start(&(struct spawn){.argv = argv.items,
                                              .fds = {input, STDERR_FILENO, STDERR_FILENO},
                                              .fd_count = 3,
                                              .shares_session = true},
                              error);
    strv_free(&argv);
    return child < 0 ? -1 : spawn_wait(child);
}

static bool has_note(const struct invocation *invocation)
{
    return sleep_note_read(&(struct sleep_note){0}, invocation->target.name);
}

int launch_up(struct invocation *invocation, struct error *error)
{
    target_ask_clouds((const char *[]){invocation->target.name}, 1, &(bool){false});
    bool was_asleep = has_note(invocation);
    int status = run_up(invocation, NULL, error);
    invocation->has_woken |= was_asleep && !has_note(invocation);
    return status;
}

static int check_head(struct invocation *invocation, struct error *error)
{
    json_t *nodes = invocation_call(invocation, "NODES", NULL, error), *node;
    int result = nodes ? 0 : -1;
    size_t i;
    json_array_foreach (nodes, i, node)
        if (json_has_text(node, "role", "head") && json_has_text(node, "state", "failed"))
            result =
                error_set(error, "no job was submitted, since the head of %s failed as it woke: %s",
                          invocation->target.name, json_get_text(node, "failure", ""));
    json_decref(nodes);
    return result;
}

/* A worker that has failed to come up is no reason not to go on. */
bool launch_wake(struct invocation *invocation, struct error *error)
{
    if (invocation->target.socket || !invocation_is_asleep(invocation, error))
        return false;
    client_close(invocation->client);
    invocation->client = NULL;
    int status = run_up(invocation, "--wake", error);
    if (status < 0 || (status > 0 && has_note(invocation)))
        return false;
    invocation->has_woken = true;
    return status == 0 || check_head(invocation, error) == 0;
}
