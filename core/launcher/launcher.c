#include "core/launcher/launcher.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/client/notes.h"
#include "core/client/target.h"
#include "core/launcher/link/link.h"
#include "lib/ask.h"
#include "lib/files.h"
#include "lib/paths.h"
#include "lib/timer.h"
#include "providers/setup/keys.h"

enum { LISTED_JOBS = 20, RECONNECT_MS = 2000, WAKE_MS = 100 };

const struct provider_traits *launcher_traits(const struct launcher *launcher)
{
    static const struct provider_traits none;
    return launcher->config ? provider_traits(launcher->config) : &none;
}

bool launcher_flag(const struct launcher *launcher, const char *name)
{
    return json_object_get(launcher->flags, name);
}

static int override_of(const struct launcher *launcher, const char *flag)
{
    int64_t count;
    return text_parse_int(json_get_text(launcher->flags, flag, ""), &count) ? (int)count : -1;
}

struct config_overrides launcher_overrides(const struct launcher *launcher)
{
    return (struct config_overrides){
        .min_workers = override_of(launcher, "min-workers"),
        .max_workers = override_of(launcher, "max-workers"),
        .cluster_name = launcher_flag(launcher, "renamed") ? launcher->name : NULL,
    };
}

static int take_lock(const char *cluster, const char *leaf, bool waits, struct error *error)
{
    char *path = paths_runtime(cluster, leaf, error);
    int lock = path ? file_lock(path, waits, error) : -1, problem = errno;
    free(path);
    errno = problem;
    return lock;
}

int launcher_lock(const char *cluster, const char *leaf, struct error *error)
{
    return take_lock(cluster, leaf, true, error);
}

static int read_record(struct cluster_record *record, const char *cluster, struct error *error)
{
    if (cluster_record_read(record, cluster, error) < 0)
        return -1;
    if (record->spec.id || !record->id)
        return 0;
    /* On the head itself, the core's spec may be all there is. */
    if (cluster_spec_read(&record->spec, cluster, error) < 0)
        return -1;
    if (!text_equal(record->spec.id, record->id))
        cluster_spec_clear(&record->spec);
    return 0;
}

int launcher_take_turn(struct launcher *launcher, struct error *error)
{
    launcher->lock = take_lock(launcher->name, LAUNCHER_UP_LOCK, false, error);
    if (launcher->lock < 0 && errno == EWOULDBLOCK) {
        progress_say(&launcher->progress, "Waiting for another `up` or `down` of %s",
                     launcher->name);
        launcher->lock = launcher_lock(launcher->name, LAUNCHER_UP_LOCK, error);
    }
    return launcher->lock < 0 ? -1 : read_record(&launcher->record, launcher->name, error);
}

int launcher_try_turn(struct launcher *launcher)
{
    struct cluster_record record;
    struct error ignored;
    launcher->lock = take_lock(launcher->name, LAUNCHER_UP_LOCK, false, &ignored);
    if (launcher->lock < 0 || read_record(&record, launcher->name, &ignored) < 0)
        return -1;
    cluster_record_clear(&launcher->record);
    launcher->record = record;
    return 0;
}

void launcher_end_turn(struct launcher *launcher)
{
    file_close(launcher->lock);
    launcher->lock = -1;
}

int launcher_check_not_overruled(const struct launcher *launcher, struct error *error)
{
    int lock = launcher->lock < 0 ? 0 : take_lock(launcher->name, LAUNCHER_DOWN_LOCK, false, error);
    if (lock < 0 && errno == EWOULDBLOCK)
        return error_set(error, "%s was torn down while it was coming up", launcher->name);
    if (lock > 0)
        close(lock);
    return 0;
}

int launcher_save_record(struct launcher *launcher, struct error *error)
{
    struct cluster_record record = launcher->record;
    /* A spec holds secrets. For a cluster all on this machine, the core's copy is enough. */
    if (record.head.is_here && !record.spec.uses_ssh && !record.head.login.machine)
        record.spec = (struct cluster_spec){0};
    return cluster_record_write(&record, error);
}

bool launcher_note_login(struct launcher *launcher, const char *id)
{
    struct cluster_host *host = cluster_record_host(&launcher->record, id);
    if (!host)
        host = cluster_record_add_host(&launcher->record, id);
    struct ssh_target before = host->login;
    login_of_listed(launcher, id, &host->login);
    bool has_changed = !ssh_target_equal(&before, &host->login);
    ssh_target_clear(&before);
    return has_changed;
}

size_t launcher_note_hosts(struct launcher *launcher)
{
    const struct config *config = launcher->config;
    struct cluster_record *record = &launcher->record;
    record->knows_hosts = true;
    for (size_t t = 0; t < config->type_count; t++) {
        for (size_t h = 0; h < config->types[t].host_count; h++) {
            char *id = provider_host_id(&config->types[t].hosts[h]);
            bool is_new = !cluster_record_host(record, id);
            if (is_new)
                launcher_note_login(launcher, id);
            cluster_record_host(record, id)->is_new = is_new;
            free(id);
        }
    }
    return record->host_count;
}

void launcher_set_held(struct launcher *launcher, json_t *held)
{
    json_decref(launcher->record.held);
    launcher->record.held = held;
}

void launcher_note_failed_login(struct launcher *launcher, const struct error *error)
{
    if (error_is(error, ERROR_NEEDS_TERMINAL))
        launcher->progress.code = ERROR_NEEDS_TERMINAL;
}

void launcher_note_last_job(struct launcher *launcher, int64_t number)
{
    if (number > launcher->record.last_job)
        launcher->record.last_job = number;
}

bool launcher_asks(const struct launcher *launcher)
{
    return launcher_flag(launcher, "ask") && !launcher_flag(launcher, "yes");
}

int launcher_confirm(struct launcher *launcher, const char *question, struct error *error)
{
    launcher->was_declined = !ask_yes(question);
    return launcher->was_declined ? error_set(error, "nothing was changed") : 0;
}

bool launcher_abandons(const struct launcher *launcher)
{
    return launcher_flag(launcher, "abandon") || launcher_flag(launcher, "purge");
}

static const char *interrupt_note;

static void on_interrupt(int number)
{
    (void)!write(STDERR_FILENO, interrupt_note, strlen(interrupt_note));
    _exit(128 + number);
}

void launcher_on_interrupt(const char *note)
{
    interrupt_note = note;
    signal(SIGINT, on_interrupt);
}

char *launcher_owner(void)
{
    char host[256] = "", *user = client_login_name(), *home = paths_home();
    gethostname(host, sizeof host - 1);
    char *owner = xasprintf("%s@%s (%s)", user, host, home);
    free(home);
    free(user);
    return owner;
}

struct label launcher_owner_mark(const char *owner)
{
    if (!owner)
        owner = "";
    struct label mark;
    snprintf(mark.text, sizeof mark.text, "owner-%.12s", hash_bytes(owner, strlen(owner)).text);
    return mark;
}

void launcher_add_stranger_test(const struct launcher *launcher, struct buf *line)
{
    const struct cluster_spec *spec = &launcher->record.spec;
    char *prefix = keys_mark(launcher->name, "");
    text_quotef(line, "mark=%s", prefix);
    buf_printf(line,
               "; grep -F \" $mark\" \"$HOME/.ssh/authorized_keys\" 2>/dev/null |\n"
               "  grep -F ' owner-' | grep -vF -e ' %s' | grep -qvF -e \"$mark\"%s",
               launcher_owner_mark(spec->owner).text, spec->id);
    free(prefix);
}

static bool does_link_answer(const struct launcher *launcher)
{
    struct error ignored;
    char *path = paths_runtime(launcher->name, PATHS_CORE_SOCKET, &ignored);
    struct client *client = path ? client_open(path, &ignored) : NULL;
    struct resp_message answer;
    if (client)
        client_send(client, "HELLO", NULL, NULL, 0);
    bool does = client && client_next(client, RECONNECT_MS, &answer, &ignored) > 0 &&
                answer.kind == RESP_STRING;
    client_close(client);
    free(path);
    return does;
}

int launcher_connect(struct launcher *launcher, bool renews_link, struct error *error)
{
    /* A link that works is left alone: consoles and attached jobs are using it. */
    if (host_shell_is_open(&launcher->head) && (renews_link || !does_link_answer(launcher)) &&
        link_start(launcher->name, launcher->head.prompter, error) < 0)
        return -1;
    struct target target = {.name = xstrdup(launcher->name), .file = xstrdup(launcher->file)};
    client_close(launcher->client);
    launcher->client = target_reconnect(&target, RECONNECT_MS, error);
    target_free(&target);
    return launcher->client ? 0 : -1;
}

static char *list_jobs(json_t *jobs)
{
    struct buf text = {0};
    size_t count = json_object_size(jobs), listed = 0;
    const char *id;
    json_t *name;
    buf_printf(&text, "this would end %zu running job%s:", count, text_plural((int64_t)count));
    json_object_foreach (jobs, id, name)
        if (listed++ < LISTED_JOBS)
            buf_printf(&text, "\n  %s %s", id, json_is_string(name) ? json_string_value(name) : "");
    if (count > LISTED_JOBS)
        buf_printf(&text, "\n  and %zu more", count - LISTED_JOBS);
    return buf_take(&text);
}

static int show_frame(void *data, const struct resp_message *frame, struct error *error)
{
    json_t *body = resp_is(frame, "progress") ? resp_json(frame, 1) : NULL;
    if (body)
        progress_wait(data, json_get_text(body, "text", ""));
    json_decref(body);
    return 0;
}

static json_t *call(struct launcher *launcher, const char *verb, json_t *body, struct error *error)
{
    json_t *answer = client_stream(launcher->client, verb, json_incref(body), show_frame,
                                   &launcher->progress, error);
    progress_end_wait(&launcher->progress);
    return answer;
}

json_t *launcher_call_forcing(struct launcher *launcher, const char *verb, json_t *body,
                              struct error *error)
{
    json_set_bool(body, "force", launcher_flag(launcher, "force"));
    json_t *answer = call(launcher, verb, body, error);
    json_t *jobs = json_object_get(answer, "jobs");
    if (jobs) {
        char *list = list_jobs(jobs);
        bool asks = launcher_flag(launcher, "ask");
        json_decref(answer);
        answer = NULL;
        if (asks)
            progress_say(&launcher->progress, "warning: %s", list);
        json_set_bool(body, "force", true);
        if (!asks)
            error_format(error, ERROR_FAILED, "%s\nWait for them, or add --force.", list);
        else if (launcher_confirm(launcher, "End them?", error) == 0)
            answer = call(launcher, verb, body, error);
        free(list);
    }
    json_decref(body);
    return answer;
}

static int read_arguments(struct launcher *launcher, int argc, char **argv, struct error *error)
{
    for (int i = 1; i < argc; i++) {
        char *value = strchr(argv[i], '=');
        if (i > 1 && text_starts_with(argv[i], "--")) {
            char *name = xstrndup(argv[i] + 2, strcspn(argv[i] + 2, "="));
            json_set(launcher->flags, name, value ? json_text(value + 1) : json_true());
            free(name);
        } else if (launcher->file) {
            return error_usage(error, "usage: raytopd %s NAME [FILE] [--FLAG...]", argv[0]);
        } else {
            *(launcher->name ? &launcher->file : &launcher->name) = argv[i];
        }
    }
    if (!launcher->name || !*launcher->name || strchr(launcher->name, '/'))
        return error_usage(error, "usage: raytopd %s NAME [FILE] [--FLAG...]", argv[0]);
    return 0;
}

static void before_asking(void *data)
{
    progress_erase(data);
}

/* One turn of the loop runs the timers that are due, and then waits. If one of those timers brought
 * what a step was waiting for, that wait could last for ever, so another timer ends it. */
static void on_wake(void *data)
{
}

static void close_launcher(struct launcher *launcher)
{
    client_close(launcher->client);
    host_shell_close(&launcher->head);
    provider_close(launcher->provider);
    uv_run(&launcher->loop, UV_RUN_DEFAULT);
    uv_loop_close(&launcher->loop);
    launcher_end_turn(launcher);
    ssh_prompter_free(launcher->head.prompter);
    probe_clear(&launcher->head_probe);
    progress_free(&launcher->progress);
    config_free(launcher->config);
    cluster_record_clear(&launcher->record);
    json_decref(launcher->flags);
}

int launcher_main(int argc, char **argv, int (*run)(struct launcher *launcher, struct error *error))
{
    struct launcher launcher = {.flags = json_object(), .lock = -1};
    struct error error = {0};
    notes_open();
    signal(SIGPIPE, SIG_IGN);
    uv_loop_init(&launcher.loop);
    int status = read_arguments(&launcher, argc, argv, &error);
    launcher.progress.is_live = launcher_flag(&launcher, "ask") && isatty(STDERR_FILENO) &&
                                !text_equal(getenv("TERM"), "dumb") &&
                                !launcher_flag(&launcher, "plain");
    launcher.head.loop = &launcher.loop;
    launcher.head.prompter = ssh_prompter_new(launcher_flag(&launcher, "ask"));
    ssh_prompter_before_asking(launcher.head.prompter, before_asking, &launcher.progress);
    struct timer *wake = timer_new(&launcher.loop, on_wake, NULL);
    timer_repeat(wake, WAKE_MS);
    if (status == 0)
        status = run(&launcher, &error);
    timer_free(wake);
    if (status < 0) {
        progress_fail(&launcher.progress, "%s", error.text);
        status = (int)error.kind;
    }
    close_launcher(&launcher);
    return status;
}
