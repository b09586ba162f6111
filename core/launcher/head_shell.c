/* The head, from the user's machine: logging in, uploading raytop, and running it. */
#include <stdlib.h>

#include "core/launcher/launcher.h"
#include "core/protocol/sleep_note.h"
#include "lib/clock.h"
#include "lib/files.h"

enum { CLOUD_BOOT_MS = 600000, LOGIN_NEWS_MS = 20000 };

struct waiting {
    struct launcher *launcher;
    int64_t said_ms;
    struct error error; /* why it was called off */
};

static void on_waiting(void *data, const struct error *cause)
{
    struct waiting *waiting = data;
    struct launcher *launcher = waiting->launcher;
    if (launcher_check_not_overruled(launcher, &waiting->error) < 0) {
        launcher->head.is_called_off = true;
    } else if (clock_monotonic_ms() - waiting->said_ms >= LOGIN_NEWS_MS) {
        progress_say(&launcher->progress, "Still waiting: %s", cause->text);
        waiting->said_ms = clock_monotonic_ms();
    }
}

/* That the login works does not show that the one machine behind it, which we need, is there. */
static int reach_machine(struct launcher *launcher, struct error *error)
{
    if (host_shell_run(&launcher->head, &(struct shell_script){.line = ":"}, NULL, error) == 0)
        return 0;
    host_shell_close(&launcher->head);
    error->kind = ERROR_UNREACHABLE;
    return error_prefix(error, "its login node does not answer");
}

/* Only a head that does not answer is ERROR_UNREACHABLE; one that turns us away is alive. */
static int log_in(struct launcher *launcher, const struct ssh_target *login, int64_t patience_ms,
                  struct error *error)
{
    struct waiting waiting = {.launcher = launcher, .said_ms = clock_monotonic_ms()};
    launcher->is_head_elsewhere = true;
    launcher->head.on_waiting = on_waiting;
    launcher->head.data = &waiting;
    int result = host_shell_open(&launcher->head, login, patience_ms, error);
    launcher->head.on_waiting = NULL;
    launcher->head.data = NULL;
    if (result == 0)
        return login->machine ? reach_machine(launcher, error) : 0;
    if (waiting.error.kind)
        *error = waiting.error;
    if (!error_is(error, ERROR_HOST_UNREACHABLE) && !error_is(error, ERROR_CONNECTION_BROKE))
        error->kind = ERROR_FAILED;
    launcher_note_failed_login(launcher, error);
    return -1;
}

/* Takes over `line`. */
static int feed(struct launcher *launcher, char *line, const struct buf *input, struct buf *output,
                struct error *error)
{
    struct shell_script script = {
        .line = line, .input = input->data, .input_length = input->length};
    int result = host_shell_run(&launcher->head, &script, output, error);
    free(line);
    return result;
}

static int upload(struct launcher *launcher, const struct programs *programs, struct error *error)
{
    const char *folder = launcher->head_probe.programs;
    char token[17];
    random_hex(token, sizeof token);
    progress_say(&launcher->progress, "Uploading raytop to the head (%s)",
                 text_bytes((int64_t)(programs->node.length + programs->core.length)).text);
    if (feed(launcher, programs_node_line(programs, folder, token), &programs->node, NULL, error) <
            0 ||
        feed(launcher, programs_core_line(folder, token), &programs->core, NULL, error) < 0)
        return error_prefix(error, "uploading raytop failed");
    return 0;
}

int head_shell_install(struct launcher *launcher, struct error *error)
{
    struct programs programs = {0};
    struct buf output = {0};
    int result = programs_load_head(&programs, error);
    if (result == 0)
        result = feed(launcher, probe_line(launcher->name, programs.build.text, false),
                      &(struct buf){0}, &output, error);
    if (result == 0)
        result = probe_parse(&launcher->head_probe, buf_text(&output), error);
    if (result == 0 && !launcher->head_probe.is_installed)
        result = upload(launcher, &programs, error);
    buf_free(&output);
    programs_free(&programs);
    return result;
}

int head_shell_call(struct launcher *launcher, const char *verb, const char *argument,
                    const struct shell_script *script, struct buf *output, struct error *error)
{
    struct buf line = {0};
    probe_add_program(&line, &launcher->head_probe, "raytopd");
    text_quotef(&line, " head %s %s", verb, launcher->name);
    if (argument)
        text_quotef(&line, " %s", argument);
    struct shell_script ours = *script;
    ours.line = line.data;
    int result = host_shell_run(&launcher->head, &ours, output, error);
    buf_free(&line);
    return result;
}

json_t *head_shell_ask(struct launcher *launcher, const char *verb, const json_t *question,
                       int64_t timeout_ms, struct error *error)
{
    struct buf input = {0}, output = {0};
    if (question)
        json_write(&input, question);
    struct shell_script script = {
        .input = input.data, .input_length = input.length, .timeout_ms = timeout_ms};
    json_t *answer = NULL;
    if (head_shell_call(launcher, verb, NULL, &script, &output, error) == 0 &&
        !(answer = json_loads(buf_text(&output), 0, NULL)))
        error_format(error, ERROR_FAILED, "the head's answer makes no sense");
    buf_free(&output);
    buf_free(&input);
    return answer;
}

int head_shell_open(struct launcher *launcher, struct cluster_head *head, struct error *error)
{
    progress_say(&launcher->progress, "Logging in to the head, %s", head->address);
    if (log_in(launcher, &head->login, head->login.instance_id ? CLOUD_BOOT_MS : 0, error) < 0 ||
        head_shell_install(launcher, error) < 0)
        return error_prefix(error, "the head, %s, is not ready", head->address);
    sleep_note_remove(launcher->name);
    head->program = xasprintf("%s/raytop-node", launcher->head_probe.programs);
    head->home = xstrdup(launcher->head_probe.home);
    return 0;
}

int head_shell_reopen(struct launcher *launcher, int64_t patience_ms, struct error *error)
{
    const struct cluster_head *head = &launcher->record.head;
    if (head->is_here)
        return 0;
    launcher->is_head_elsewhere = true;
    if (!head->program || !head->home || !head->login.host)
        return error_unreachable(error, "raytop never ran there");
    probe_clear(&launcher->head_probe);
    launcher->head_probe.home = xstrdup(head->home);
    launcher->head_probe.programs = path_parent(head->program);
    return log_in(launcher, &head->login, patience_ms, error);
}

/* NULL if nothing shows that this is another machine. Release 0.1.0 does not know `locate`. */
static const char *find_sign_of_another(struct launcher *launcher)
{
    const struct cluster_head *head = &launcher->record.head;
    struct buf line = {0}, output = {0};
    text_quotef(&line, "[ -e %s ] || [ -e %s/clusters/%s/core ] || echo absent", head->program,
                head->home, launcher->name);
    feed(launcher, buf_take(&line), &(struct buf){0}, &output, &(struct error){0});
    bool is_absent = text_starts_with(buf_text(&output), "absent");
    buf_free(&output);
    if (is_absent)
        return "it has neither the cluster's programs nor its directory";
    json_t *answer = head_shell_ask(launcher, "locate", NULL, 0, &(struct error){0});
    bool is_elsewhere = json_get_bool(answer, "elsewhere");
    json_decref(answer);
    return is_elsewhere ? "it shares the head's home, but the core runs elsewhere" : NULL;
}

/* A cloud's head is known by its id and its host key, whatever its address. */
int head_shell_check_place(struct launcher *launcher, struct error *error)
{
    const struct cluster_head *head = &launcher->record.head;
    bool may_differ = host_shell_is_open(&launcher->head) && !head->login.instance_id;
    const char *sign = may_differ ? find_sign_of_another(launcher) : NULL;
    if (!sign)
        return 0;
    return error_set(
        error,
        "%s now leads to another machine than the head: %s. The head was at %s when it was "
        "launched, and the cluster may still run there; make the name lead to that machine again, "
        "as with HostName in ~/.ssh/config",
        head->login.host, sign, head->address);
}

void head_shell_close(struct launcher *launcher)
{
    host_shell_close(&launcher->head);
    launcher->is_head_elsewhere = false;
    probe_clear(&launcher->head_probe);
}
