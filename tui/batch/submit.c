#include "tui/batch/submit.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/model/state/job.h"
#include "lib/clock.h"
#include "lib/files.h"
#include "lib/latency.h"
#include "lib/local_files.h"
#include "lib/moment.h"
#include "lib/text.h"
#include "tui/batch/follow.h"
#include "tui/batch/launch.h"
#include "tui/batch/node_call.h"
#include "tui/batch/placement.h"
#include "tui/batch/pty.h"
#include "tui/batch/script.h"
#include "tui/batch/session.h"
#include "tui/batch/submit_array.h"
#include "tui/batch/submit_env.h"
#include "tui/batch/submit_export.h"
#include "tui/command/print.h"
#include "tui/command/words.h"

enum { MAX_WAKES = 2 };

/* A bare NAME is taken from our own environment, which keeps a secret out of the argument list. */
static int add_env(json_t *body, const struct invocation *invocation, struct error *error)
{
    struct strv given = {0}, env = {0};
    option_list(invocation, "env", &given);
    int result = 0;
    for (size_t i = 0; i < given.count && result == 0; i++) {
        char *name = given.items[i], *equals = strchr(name, '=');
        const char *value = equals ? equals + 1 : getenv(name);
        if (equals)
            *equals = '\0';
        if (!*name || !value)
            result = error_usage(
                error, "--env takes NAME=VALUE, or the name of a variable that is set here");
        else
            strv_set_env(&env, name, value);
    }
    json_set(body, "env", json_from_strv(&env));
    strv_free(&env);
    strv_free(&given);
    return result;
}

static void add_after(json_t *body, const char *key, const struct invocation *invocation,
                      const char *option)
{
    struct strv given = {0}, ids = {0};
    option_list(invocation, option, &given);
    for (size_t i = 0; i < given.count; i++)
        for (char *rest = given.items[i]; rest;)
            strv_add(&ids, strsep(&rest, ","));
    if (ids.count == 1 && text_equal(ids.items[0], "none"))
        strv_free(&ids);
    json_set(body, key, json_from_strv(&ids));
    strv_free(&ids);
    strv_free(&given);
}

static int add_begin(json_t *body, const struct invocation *invocation, struct error *error)
{
    const char *text = option_text(invocation, "begin");
    int64_t begin_ms = 0, now_ms = clock_now_ms();
    if (text && moment_parse(text, MOMENT_FUTURE, now_ms, &begin_ms, error) < 0)
        return error_prefix(error, "--begin");
    if (text && begin_ms < now_ms)
        print_note("warning: --begin %s has passed", text_local_time(begin_ms).text);
    json_set_int(body, "begin_ms", begin_ms > now_ms ? begin_ms : 0);
    return 0;
}

/* To `edit` and `resubmit`, +1h is an hour more. */
static int add_time_limit(json_t *body, const struct invocation *invocation, struct error *error)
{
    const char *text = option_text(invocation, "time-limit");
    int64_t limit_ms = 0;
    if (text && *text == '+' && text_parse_duration(text + 1, &limit_ms)) {
        json_set_int(body, "more_time_ms", limit_ms);
        return 0;
    }
    if (option_duration(invocation, "time-limit", &limit_ms, error) < 0)
        return -1;
    json_set_int(body, "time_limit_ms", limit_ms);
    return 0;
}

/* Which cluster it goes to may decide who we are, so this comes last. */
static void add_origin(json_t *body, struct invocation *invocation)
{
    char *cwd = getcwd(NULL, 0);
    const char *label = option_text(invocation, "user");
    json_set(body, "user", label ? json_text(label) : invocation_user(invocation));
    json_set_text(body, "cwd", cwd);
    free(cwd);
}

static void add_lists(json_t *body, const struct invocation *invocation)
{
    static const char *const lists[][2] = {{"output", "outputs"}, {"discard", "discards"}};
    for (size_t i = 0; i < ARRAY_COUNT(lists); i++) {
        struct strv values = {0};
        option_list(invocation, lists[i][0], &values);
        json_set(body, lists[i][1], json_from_strv(&values));
        strv_free(&values);
    }
}

static int add_object(json_t *body, const char *key, const struct invocation *invocation,
                      const char *option, struct error *error)
{
    return json_object_set_new(body, key, option_object(invocation, option, error));
}

static int add_sync(json_t *body, const struct invocation *invocation, struct error *error)
{
    const char *text = option_text(invocation, "sync-every");
    int64_t period_ms = 0;
    if (!text_equal(text, "never") &&
        option_duration(invocation, "sync-every", &period_ms, error) < 0)
        return -1;
    if (text)
        json_set_int(body, "sync_every_ms", period_ms ? period_ms : JOB_SYNC_NEVER);
    return 0;
}

static int add_grace(json_t *body, const struct invocation *invocation, struct error *error)
{
    int64_t grace_ms = -1;
    if (option_duration(invocation, "grace", &grace_ms, error) < 0)
        return -1;
    if (grace_ms > JOB_MAX_GRACE_MS)
        return error_usage(error, "--grace is at most %s", text_duration(JOB_MAX_GRACE_MS).text);
    if (grace_ms >= 0)
        json_set_int(body, "grace_ms", grace_ms);
    return 0;
}

/* A folder that starts with . or .. means this machine's, and so must not fall back on the home
 * folder of a node that lacks it. */
static int add_directory(json_t *body, const struct invocation *invocation, const json_t *env,
                         struct error *error)
{
    const char *folder = option_text(invocation, "chdir");
    if (folder && !*folder)
        return error_usage(error, "--chdir takes a directory of the node's, such as '~/project'");
    if (folder) {
        size_t length = strcspn(folder, "/");
        bool is_from_here = length && length <= 2 && strspn(folder, ".") == length;
        char *path = is_from_here ? path_expand(folder, NULL) : xstrdup(folder);
        json_set_text(body, "chdir", path);
        free(path);
    } else if (!json_object_get(env, "working_dir") && !invocation_has_script(invocation)) {
        json_set(body, "local_files", local_files_note(&invocation->args));
    }
    return 0;
}

static int add_numbers(json_t *body, const struct invocation *invocation, struct error *error)
{
    int64_t priority = 0;
    if (option_int(invocation, "priority", -JOB_MAX_PRIORITY, JOB_MAX_PRIORITY, &priority, error) <
        0)
        return -1;
    json_set_int(body, "priority", priority);
    return add_grace(body, invocation, error) < 0 ? -1 : add_sync(body, invocation, error);
}

int submit_check(const struct invocation *invocation, struct error *error)
{
    json_t *body = json_object();
    int result =
        add_numbers(body, invocation, error) < 0 ? -1 : add_time_limit(body, invocation, error);
    json_decref(body);
    if (result < 0 || !option_given(invocation, "runtime-env-json"))
        return result;
    struct strv warnings = {0};
    json_t *env = submit_env_read(invocation, &warnings, error);
    result = env ? 0 : -1;
    json_decref(env);
    strv_free(&warnings);
    return result;
}

/* All that is known of a job before the cluster is asked, or woken. */
struct draft {
    json_t *body;
    json_t *env;
};

static int add_files(struct draft *draft, const struct invocation *invocation, struct error *error)
{
    struct strv warnings = {0};
    json_t *env = draft->env = submit_env_read(invocation, &warnings, error);
    for (size_t i = 0; env && i < warnings.count; i++)
        print_note("warning: %s", warnings.items[i]);
    strv_free(&warnings);
    if (!env || add_directory(draft->body, invocation, env, error) < 0 ||
        submit_env_prepare(env, invocation, error) < 0)
        return -1;
    bool sends_script = invocation_has_script(invocation) && !json_object_get(env, "working_dir");
    return sends_script ? script_check(invocation->args.items[0], error) : 0;
}

static void clear_draft(struct draft *draft)
{
    json_decref(draft->body);
    json_decref(draft->env);
}

static int describe_job(struct draft *draft, const struct invocation *invocation,
                        struct error *error)
{
    json_t *body = draft->body = json_object();
    struct resources resources = {0};
    int64_t retries = 0, gang = 0;
    const char *name = option_text(invocation, "name");
    if (option_resources(invocation, &resources, error) < 0 ||
        add_numbers(body, invocation, error) < 0 ||
        option_int(invocation, "retries", 0, JOB_MAX_RETRIES, &retries, error) < 0 ||
        option_int(invocation, "gang", 1, JOB_MAX_GANG, &gang, error) < 0 ||
        add_time_limit(body, invocation, error) < 0 || add_begin(body, invocation, error) < 0 ||
        submit_array_add(body, invocation, error) < 0 || add_env(body, invocation, error) < 0 ||
        add_object(body, "metadata", invocation, "metadata-json", error) < 0 ||
        placement_add_options(body, invocation, error) < 0 ||
        add_object(body, "label_selector", invocation, "label-selector", error) < 0)
        return -1;
    json_set(body, "command", json_from_strv(&invocation->args));
    json_set_text(body, "name", name ? name : submit_array_name(invocation));
    json_set(body, "resources", resources_to_json(&resources));
    json_set_int(body, "retries", retries);
    json_set_bool(body, "preemptible", option_given(invocation, "preemptible"));
    json_set_int(body, "gang", gang);
    json_set_bool(body, "hold", option_given(invocation, "hold"));
    json_set_text(body, "submission_id", option_text(invocation, "submission-id"));
    add_lists(body, invocation);
    add_after(body, "after", invocation, "after");
    add_after(body, "after_any", invocation, "after-any");
    if (pty_describe(body, invocation, error) < 0 || add_files(draft, invocation, error) < 0)
        return -1;
    submit_export_add(body, draft->env, invocation);
    return 0;
}

static json_t *send_job(const struct draft *draft, struct invocation *invocation,
                        struct error *error)
{
    json_t *body = json_deep_copy(draft->body), *env = json_deep_copy(draft->env), *answer = NULL;
    if (submit_env_send(body, env, invocation, error) == 0 &&
        (!invocation_has_script(invocation) || script_describe(body, invocation, error) == 0))
        answer = invocation_follow(invocation, "SUBMIT", json_incref(body), NULL, NULL, error);
    json_decref(env);
    json_decref(body);
    return answer;
}

void submit_print_warnings(const json_t *answer)
{
    const json_t *warnings = json_object_get(answer, "warnings");
    for (size_t i = 0; i < json_array_size(warnings); i++)
        print_note("warning: %s", json_string_value(json_array_get(warnings, i)));
}

static json_t *submit_draft(struct draft *draft, struct invocation *invocation, struct error *error)
{
    if (json_object_get(draft->body, "more_time_ms")) {
        error_format(error, ERROR_USAGE, "a new job has no time limit to add to; leave out the +");
        return NULL;
    }
    char token[33]; /* makes it safe to ask again when the connection breaks before the answer */
    random_hex(token, sizeof token);
    json_set_text(draft->body, "token", token);
    add_origin(draft->body, invocation);
    json_t *answer = send_job(draft, invocation, error);
    for (int wakes = 0; !answer && wakes < MAX_WAKES && launch_wake(invocation, error); wakes++)
        answer = send_job(draft, invocation, error);
    if (answer) {
        invocation->has_woken = false;
        submit_export_note(draft->body, draft->env, invocation);
    }
    submit_print_warnings(answer);
    return answer;
}

json_t *submit_job(struct invocation *invocation, struct error *error)
{
    struct draft draft = {0};
    json_t *answer = describe_job(&draft, invocation, error) < 0
                         ? NULL
                         : submit_draft(&draft, invocation, error);
    clear_draft(&draft);
    return answer;
}

static bool says_nothing(const json_t *value)
{
    return !json_is_true(value) && !json_is_string(value) && !json_integer_value(value) &&
           !json_array_size(value) && !json_object_size(value);
}

/* As time_limit_ms is --time-limit's. */
static bool was_typed(const struct invocation *invocation, const char *key)
{
    char *option = xstrndup(key, strlen(key) - (text_ends_with(key, "_ms") ? strlen("_ms") : 0));
    for (char *at = option; (at = strchr(at, '_'));)
        *at = '-';
    bool is_given = option_given(invocation, option);
    free(option);
    return is_given;
}

static void keep_changes(json_t *body, const struct invocation *invocation)
{
    const char *key;
    json_t *value;
    void *spare;
    json_object_del(body, "hold");
    json_object_del(body, "local_files");
    if (!option_given(invocation, "name"))
        json_object_del(body, "name");
    json_object_foreach_safe (body, spare, key, value)
        if (says_nothing(value) && !was_typed(invocation, key))
            json_object_del(body, key);
    /* What was noted of the files that the old command named no longer applies. */
    if (json_object_get(body, "command") || json_object_get(body, "snapshot") ||
        json_object_get(body, "chdir"))
        json_set(body, "local_files", NULL);
}

json_t *submit_changes(struct invocation *invocation, struct error *error)
{
    struct invocation rest = *invocation; /* for reading only */
    rest.args = (struct strv){invocation->args.items + 1, invocation->args.count - 1, 0};
    struct draft draft = {0};
    json_t *changes = NULL;
    if (describe_job(&draft, &rest, error) == 0 &&
        submit_env_send(draft.body, draft.env, invocation, error) == 0) {
        keep_changes(draft.body, invocation);
        changes = json_incref(draft.body);
    }
    clear_draft(&draft);
    return changes;
}

static int take_args_option(struct invocation *invocation, struct error *error)
{
    const char *line = option_text(invocation, "args");
    if (line && invocation->args.count > 1)
        return error_usage(error, "give the script's arguments in --args or after it, not both");
    return line && words_split(line, &invocation->args, NULL, error) < 0
               ? error_prefix(error, "--args")
               : 0;
}

/* The job does not depend on the session that shows it, so a failure here is only a warning. */
static void follow_on_head(const struct invocation *invocation, const char *id)
{
    struct buf line = {0};
    text_quotef(&line, "raytop attach %s", id);
    char *script = session_detach(invocation, line.data);
    struct error error = {0};
    int status = node_call_run(&invocation->target, "head",
                               json_pack("{sbso}", "login", true, "script", json_text(script)),
                               false, &error);
    if (status == 0)
        session_say_detached(invocation);
    else
        print_note("warning: %s did not start%s%s; the job goes on, and `%s` follows it",
                   session_multiplexer(invocation), status < 0 ? ": " : "",
                   status < 0 ? error.text : "", line.data);
    free(script);
    buf_free(&line);
}

static int run(struct invocation *invocation, struct error *error)
{
    latency_prefer_low();
    struct draft draft = {0};
    bool attaches = option_given(invocation, "pty") && !invocation->json;
    if (attaches && !pty_has_terminal())
        return error_usage(error,
                           "--pty needs a terminal on standard input and output. With --json "
                           "it only queues the job, for a later `raytop attach`");
    int status =
        take_args_option(invocation, error) < 0 || describe_job(&draft, invocation, error) < 0
            ? -1
            : session_begin(invocation, "head", error);
    json_t *answer = status == 0 ? submit_draft(&draft, invocation, error) : NULL;
    clear_draft(&draft);
    if (!answer)
        return status ? status : -1;
    const char *id = json_get_text(answer, "id", "");
    if (session_stop_when_idle(invocation, error) < 0) {
        error_format_prefix(error, "job %s was accepted, but the cluster will not stop after it",
                            id);
        json_decref(answer);
        return -1;
    }
    bool is_detached = session_multiplexer(invocation) != NULL;
    if (is_detached)
        follow_on_head(invocation, id);
    if (attaches)
        status = pty_attach(invocation, id, true, error);
    else if (option_given(invocation, "wait") ||
             (invocation_has_script(invocation) && !invocation->json && !is_detached))
        status = follow_attach(invocation, id, error);
    else if (invocation->json)
        print_json(answer);
    else
        puts(id);
    json_decref(answer);
    return status;
}

const struct option_spec submit_options[] = {
    {"wait", 'w', NULL, "print its output instead of its id, and exit with its status", false},
    {"pty", 0, NULL, "run it on this terminal once it starts; by default, a shell", false},
    {"name", 0, "NAME", "what to call it; by default, after its command", false},
    {"user", 0, "NAME", "whose share it counts toward; by default, the login name", false},
    {"env", 'e', "NAME=VALUE", "set a variable; NAME alone passes on its value here", true},
    {"export-all", 0, NULL, "pass on your variables, but for those of this machine or login",
     false},
    {"working-dir", 0, "DIR", "run it in a copy of this directory, and keep what it writes there",
     false},
    {"runtime-env", 0, "FILE", "a runtime environment in YAML, as in Ray: pip, env_vars and more",
     false},
    {"runtime-env-json", 0, "JSON", "the same, given here", false},
    {"chdir", 0, "DIR", "run it in this directory of the node's", false},
    {"exclude", 0, "PATTERN", "leave this out of the copy, as rsync would", true},
    {"output", 0, "PATH", "a result that matters most: `raytop fetch` brings just these", true},
    {"discard", 0, "PATTERN", "scratch in the job's directory, not to be kept", true},
    {"sync-every", 0, "TIME", "copy results to the head this often while it runs, or never", false},
    {"priority", 0, "N", "higher goes first; 0 by default", false},
    {"preemptible", 0, NULL, "may run past your limit, until another user needs the room", false},
    {"time-limit", 0, "TIME", "stop an attempt that runs longer, as in 2h or 2:00:00", false},
    {"grace", 0, "TIME", "from SIGTERM to SIGKILL; 30s at a time limit, else 3s", false},
    {"retries", 0, "N", "run it again up to N times if it fails", false},
    {"after", 0, "JOB", "start only when this job has succeeded", true},
    {"after-any", 0, "JOB", "start only when this job has ended, however it did", true},
    {"begin", 0, "TIME", "start no sooner than this, as in 2h, 22:00 or 2026-03-01", false},
    {"hold", 0, NULL, "start only after `raytop release`", false},
    {"array", 0, "INDICES", "run it once for each RAYTOP_ARRAY_INDEX, as in 1-100 or 3,10-90:10%4",
     false},
    {"each-line", 0, "FILE",
     "run each line of the file in a shell, after any COMMAND; - is standard input", false},
    {"max-running", 0, "N", "run at most N of the array's elements at once", false},
    {"gang", 0, "N", "run N copies that start together or not at all", false},
    PLACEMENT_OPTIONS,
    {"label-selector", 0, "JSON", "labels that its node must have, as in '{\"zone\": \"a\"}'",
     false},
    {"submission-id", 0, "ID", "a name that no other job may have, and Ray's id for it", false},
    {"metadata-json", 0, "JSON", "texts to keep with it, as in '{\"team\": \"vision\"}'", false},
    {0},
};

static const struct option_spec ray_options[] = {
    {"start", 0, NULL, "first run `raytop up -y`", false},
    {"tmux", 0, NULL, "follow it in a new tmux session on the head, and return", false},
    {"screen", 0, NULL, "the same with screen", false},
    {"extra-screen-args", 0, "TEXT", "more arguments for screen", false},
    {"args", 0, "TEXT", "the script's arguments, as one text", false},
    STOP_OPTION,
    PORT_FORWARD_OPTION,
    NO_CACHE_OPTION,
    NO_USAGE_STATS_OPTION,
    {0},
};

const struct command command_submit = {
    .name = "submit",
    .arguments = "-- COMMAND...",
    .summary = "Queue a job and print its id",
    .details =
        "COMMAND reaches the process unchanged, and no shell reads it; for pipes and "
        "variables write: -- sh -c 'LINE'. A job holds 1 CPU by default, and nothing on Ray. "
        "In place of -- COMMAND, `SCRIPT.py ARGS` sends that file, runs it with Python and follows "
        "it, as `ray submit` does.",
    .options = submit_options,
    .args_options = (const char *const[]){"each-line", "pty", NULL},
    .ray_options = ray_options,
    .min_args = 1,
    .max_args = COMMAND_ANY_COUNT,
    .flags = COMMAND_RESOURCES | COMMAND_RUNS_ARGS | COMMAND_RUNS_SCRIPT | COMMAND_JSON |
             COMMAND_RENAMES | COMMAND_RAY_LOGGING,
    .run = run,
};
