#include "tui/console/operations.h"

#include <stdlib.h>

#include "core/protocol/node_name.h"
#include "tui/console/changes.h"
#include "tui/console/cluster_actions.h"
#include "tui/console/dialog.h"
#include "tui/console/downloads.h"
#include "tui/console/panes.h"

enum { NAMES_TOLD = 6 };
enum needs { CHANGES = 1, NEEDS_LAUNCHER = 2, NEEDS_CORE = 4, TAKES_MARKS = 8 };

#define ON(table) (1U << (table))
#define ON_ANY (~0U)

struct operation {
    enum action action;
    unsigned needs;
    unsigned tables;                 /* those whose rows it is about; 0 for none */
    bool (*fits)(const json_t *row); /* optional */
    const char *wants;               /* "a running job" */
    void (*run)(struct console *console, const struct operation *operation);
    struct {
        const char *verb, *title, *yes, *effect, *done;
    } change;                                                      /* for confirm() */
    void (*steer)(struct console *console);                        /* in place of `run` */
    void (*open)(struct console *console, struct subject subject); /* likewise */
};

static bool is_failed_node(const json_t *node)
{
    return json_has_text(node, "state", "failed");
}

static bool is_drained(const json_t *node)
{
    return json_is_object(json_object_get(node, "drain"));
}

/* A listed host or the head, whose drain lasts. */
static bool stays_out(const json_t *node)
{
    return json_has_text(node, "role", "head") || !json_has_text(node, "id", row_own_name(node));
}

static bool may_be_drained(const json_t *node)
{
    return !is_drained(node) && (stays_out(node) || model_node_class(node) == NODES_HEALTHY);
}

static bool has_drain_to_change(const json_t *node)
{
    return is_drained(node) || may_be_drained(node);
}

static bool was_submitted(const json_t *job)
{
    return json_has_text(job, "kind", "submitted");
}

static bool has_processes(const json_t *row)
{
    static const char *const states[] = {"running", "blocked", "starting", "alive"};
    return text_is_among(json_get_text(row, "state", ""), states, ARRAY_COUNT(states));
}

static bool is_held(const json_t *job)
{
    return json_object_get(job, "held_by");
}

static bool can_be_held(const json_t *job)
{
    return model_job_is_live(job) && !is_held(job) &&
           (json_has_text(job, "state", "pending") || json_object_get(job, "array"));
}

static bool has_elements(const json_t *job)
{
    return json_object_get(job, "array") || json_object_get(job, "gang");
}

static bool is_not_over(const json_t *row)
{
    const char *state = json_get_text(row, "state", "");
    return !text_equal(state, "dead") && !text_equal(state, "removed");
}

/* Those that stayed on an earlier head may be in this machine's history. */
static bool may_have_results(const json_t *job)
{
    const char *state = json_get_text(json_object_get(job, "results"), "state", "");
    return model_job_has_results(job) || text_equal(state, "gone") ||
           json_has_text(job, "state", "running");
}

static bool has_left_results(const json_t *job)
{
    return model_job_has_results(job) && !model_job_is_live(job);
}

/* The job or node that a row is, or belongs to. */
static struct subject related(const struct console *console, enum table_id table)
{
    struct subject subject = console_subject(console);
    if (subject.table == table)
        return subject;
    const json_t *row = console_row(console, subject);
    const char *id = json_get_text(row, table_kinds[table].noun, NULL);
    if (!id && table == TABLE_NODES)
        id = json_string_value(json_array_get(json_object_get(row, "nodes"), 0));
    struct subject found = {table, id, false};
    found.id = console_row(console, found) ? id : NULL;
    return found;
}

static struct subject log_subject(const struct console *console)
{
    struct subject job = related(console, TABLE_JOBS);
    return job.id ? job : related(console, TABLE_NODES);
}

/* Calls `visit` for the rows that the operation is about, until it returns false. It goes from the
 * last row up: unsorted, that cancels waiting jobs before the running ones can make room for them.
 */
static size_t each_target(const struct console *console, const struct operation *operation,
                          bool (*visit)(void *data, const char *id, const json_t *row), void *data)
{
    struct subject subject = console_subject(console);
    const struct table *table = console_table(console, subject.table);
    if (!(operation->tables & ON(subject.table)))
        return 0;
    if (!(operation->needs & TAKES_MARKS) || !subject.with_marks || !table->marked) {
        const json_t *row = console_row(console, subject);
        if (!subject.id || (row && operation->fits && !operation->fits(row)))
            return 0;
        visit(data, subject.id, row);
        return 1;
    }
    size_t count = 0;
    for (size_t i = table->order.count; i-- > 0;) {
        struct row *row = table->order.items[i];
        if (!row->marked || (operation->fits && !operation->fits(table_row(table, row))))
            continue;
        count++;
        if (!visit(data, row->id, table_row(table, row)))
            break;
    }
    return count;
}

static bool stop_at_first(void *data, const char *id, const json_t *row)
{
    return false;
}

struct gathering {
    json_t *change;
    const char *noun;
    struct strv names;
};

static bool gather(void *data, const char *id, const json_t *row)
{
    struct gathering *gathering = data;
    bool is_node = row && text_equal(gathering->noun, "node");
    const char *name = json_get_text(row, is_node ? "type" : "name", NULL);
    id = is_node ? row_own_name(row) : id;
    change_add(gathering->change, gathering->noun, id);
    if (gathering->names.count < NAMES_TOLD)
        strv_addf(&gathering->names, "%s%s%s%s", id, name ? " (" : "", name ? name : "",
                  name ? ")" : "");
    return true;
}

/* A change for every target, with "what" saying which they are. */
static json_t *make_change(const struct console *console, const struct operation *operation)
{
    struct gathering gathering = {change_new(operation->change.verb, ""),
                                  table_kinds[console_subject(console).table].noun,
                                  {0}};
    size_t count = each_target(console, operation, gather, &gathering);
    char *names = strv_join(&gathering.names, ", ");
    char *what = count == 1 ? xasprintf("%s %s", gathering.noun, names)
                            : xasprintf("%zu %ss: %s%s", count, gathering.noun, names,
                                        count > NAMES_TOLD ? ", …" : "");
    char *done = xasprintf("%s %s", operation->change.done, what);
    json_set_text(gathering.change, "what", what);
    json_set_text(gathering.change, "done", done);
    json_set_bool(gathering.change, "selects", operation->action == ACTION_RESUBMIT);
    free(done);
    free(what);
    free(names);
    strv_free(&gathering.names);
    return gathering.change;
}

static bool count_owner(void *counts, const char *id, const json_t *row)
{
    const char *user = json_get_text(row, "user", NULL);
    if (user)
        json_set_int(counts, user, json_get_int(counts, user, 0) + 1);
    return true;
}

/* Whose they are, as a paragraph; empty for rows that have no owner. The caller frees it. */
static char *describe_owners(const struct console *console, const struct operation *operation)
{
    json_t *counts = json_object(), *me = invocation_user(&console->session->invocation), *count;
    size_t total = each_target(console, operation, count_owner, counts);
    int64_t own = json_get_int(counts, json_string_value(me), 0);
    json_object_del(counts, json_string_value(me));
    struct buf text = {0};
    const char *user;
    json_object_foreach (counts, user, count) {
        if (total == 1)
            buf_printf(&text, "\n\n▲ It is %s's", user);
        else
            buf_printf(&text, "%s%d of %s's", text.length ? ", " : "\n\n▲ They include ",
                       (int)json_integer_value(count), user);
    }
    if (text.length && own)
        buf_printf(&text, ", and %d of yours.", (int)own);
    else if (text.length)
        buf_add_text(&text, total == 1 ? ", not yours." : ", and none of yours.");
    else if (own > 1)
        buf_add_text(&text, "\n\nThey are all yours.");
    json_decref(counts);
    json_decref(me);
    char *paragraph = xstrdup(buf_text(&text));
    buf_free(&text);
    return paragraph;
}

static void confirm(struct console *console, const struct operation *operation)
{
    char *owners = describe_owners(console, operation);
    json_t *change = make_change(console, operation);
    char *text = xasprintf("%s %s?%s\n\n%s", operation->change.title,
                           json_get_text(change, "what", ""), owners, operation->change.effect);
    change_confirm(console, change, operation->change.title, text, operation->change.yes);
    free(owners);
    free(text);
}

struct losses {
    int64_t bytes;
    size_t unfetched;
    struct strv users;
};

static bool add_loss(void *data, const char *id, const json_t *job)
{
    struct losses *losses = data;
    const json_t *results = json_object_get(job, "results");
    const char *user = json_get_text(job, "user", "somebody");
    losses->bytes += json_get_int(results, "bytes", 0) + json_get_int(results, "held_bytes", 0);
    losses->unfetched += !json_get_bool(results, "fetched");
    if (losses->users.count < NAMES_TOLD && !strv_has(&losses->users, user))
        strv_add(&losses->users, user);
    return true;
}

static void confirm_deletion(struct console *console, const struct operation *operation)
{
    json_t *change = make_change(console, operation), *body;
    struct losses losses = {0};
    size_t count = each_target(console, operation, add_loss, &losses), i;
    json_array_foreach (json_object_get(change, "bodies"), i, body) {
        json_set(body, "jobs", json_pack("[O]", json_object_get(body, "job")));
        json_set_bool(body, "delete", true);
    }
    char *users = strv_join(&losses.users, ", ");
    struct buf text = {0};
    buf_printf(&text,
               "Delete the results and log%s of %s?\n\nThey belong to %s, and the results take %s.",
               text_plural((int64_t)count), json_get_text(change, "what", ""), users,
               text_bytes(losses.bytes).text);
    if (!losses.unfetched)
        buf_add_text(&text, "\n\nThey have been fetched.");
    else if (losses.unfetched == count)
        buf_add_text(&text, "\n\n▲ They were never fetched in full.");
    else
        buf_printf(&text, "\n\n▲ Those of %zu were never fetched in full.", losses.unfetched);
    change_confirm(console, change, "Delete results", buf_text(&text), "delete");
    buf_free(&text);
    free(users);
    strv_free(&losses.users);
}

static void send_at_once(struct console *console, const struct operation *operation)
{
    json_t *change = make_change(console, operation);
    change_send(console, change);
    json_decref(change);
}

static int on_priority(struct console *console, const json_t *change, const char *answer,
                       struct error *error)
{
    int64_t priority = 0;
    if (!text_parse_int(answer, &priority))
        return error_usage(error, "Type a whole number, such as 10 or -1.");
    const json_t *bodies = json_object_get(change, "bodies");
    for (size_t i = 0; i < json_array_size(bodies); i++)
        json_set_int(json_array_get(bodies, i), "priority", priority);
    change_send(console, change);
    return 0;
}

static void ask_priority(struct console *console, const struct operation *operation)
{
    json_t *change = make_change(console, operation);
    char *owners = describe_owners(console, operation);
    char *text = xasprintf("A new priority for %s. Higher goes first; 0 is the usual.%s",
                           json_get_text(change, "what", ""), owners);
    free(owners);
    dialog_ask(console, &(struct question){"Priority", text, "change", "Priority",
                                           .context = change, .on_yes = on_priority});
    free(text);
}

static int on_drain_reason(struct console *console, const json_t *change, const char *answer,
                           struct error *error)
{
    const json_t *bodies = json_object_get(change, "bodies");
    for (size_t i = 0; i < json_array_size(bodies); i++)
        json_set_text(json_array_get(bodies, i), "reason", answer);
    change_send(console, change);
    return 0;
}

static bool note_lasting(void *data, const char *id, const json_t *node)
{
    *(bool *)data |= stays_out(node);
    return true;
}

static void confirm_undrain(struct console *console, struct operation operation)
{
    operation.fits = is_drained;
    operation.change.done = "Took back the drain of";
    json_t *change = make_change(console, &operation), *body;
    size_t i;
    json_array_foreach (json_object_get(change, "bodies"), i, body)
        json_set_bool(body, "undo", true);
    char *text = xasprintf("Let %s take work again?", json_get_text(change, "what", ""));
    change_confirm(console, change, "Undo the drain", text, "undo");
    free(text);
}

/* Where every target is drained already, the key takes that back. */
static void ask_to_drain(struct console *console, const struct operation *either)
{
    struct operation operation = *either;
    bool lasts = false;
    operation.fits = may_be_drained;
    if (!each_target(console, &operation, note_lasting, &lasts)) {
        confirm_undrain(console, operation);
    } else if (!lasts) {
        confirm(console, &operation);
    } else {
        json_t *change = make_change(console, &operation);
        char *text = xasprintf("Drain %s?\n\nIt finishes what it has, and takes no work until the "
                               "drain is undone. The others will see your reason.",
                               json_get_text(change, "what", ""));
        dialog_ask(console, &(struct question){"Drain", text, "drain", "Reason", .context = change,
                                               .on_yes = on_drain_reason});
        free(text);
    }
}

static bool is_running_job(const struct console *console, struct subject subject)
{
    const json_t *job = subject.table == TABLE_JOBS ? console_row(console, subject) : NULL;
    return was_submitted(job) && json_has_text(job, "state", "running");
}

static void open_shell(struct console *console, const struct operation *operation)
{
    struct subject subject = console_subject(console);
    const char *in_job[] = {"exec", "--job", subject.id, NULL};
    const json_t *node = console_row(console, related(console, TABLE_NODES));
    const char *on_node[] = {"ssh", node ? row_own_name(node) : NULL, NULL};
    cluster_action_lend_terminal(console, is_running_job(console, subject) ? in_job : on_node);
}

static void open_logs(struct console *console, const struct operation *operation)
{
    struct subject subject = log_subject(console);
    const json_t *row = subject.id ? console_row(console, subject) : NULL;
    if (operation->action == ACTION_ATTACH && json_get_bool(row, "pty") && model_job_is_live(row) &&
        !console->settings.readonly)
        cluster_action_lend_terminal(console, (const char *[]){"attach", subject.id, NULL});
    else if (subject.id)
        log_open(console, subject, operation->action == ACTION_ATTACH);
    else
        console_notice(console, STYLE_WARNING, "This belongs to no job or node that is listed.");
}

static void ask_to_fetch(struct console *console, const struct operation *operation)
{
    downloads_ask(console, console_subject(console).id, NULL);
}

static void open_submit(struct console *console, const struct operation *operation)
{
    submit_open(console, operation->tables ? console_row(console, console_subject(console)) : NULL);
}

enum { ON_ROWS = CHANGES | NEEDS_CORE | TAKES_MARKS };

static const struct operation operations[] = {
    {ACTION_OPEN, 0, ON_ANY, .wants = "a row", .open = detail_open},
    {ACTION_WHY, 0, ~(ON(TABLE_EVENTS) | ON(TABLE_GPUS) | ON(TABLE_USERS)),
     .wants = "a node or some work", .open = why_open},
    {ACTION_LOGS, NEEDS_CORE, ~(ON(TABLE_DEMANDS) | ON(TABLE_USERS)), .wants = "a job or a node",
     .run = open_logs},
    {ACTION_USE, NEEDS_CORE, ON(TABLE_JOBS), .wants = "a job", .open = use_open},
    {ACTION_ATTACH, NEEDS_CORE, ON(TABLE_JOBS), .wants = "a job", .run = open_logs},
    {ACTION_STACK, NEEDS_CORE | NEEDS_LAUNCHER, ON(TABLE_JOBS) | ON(TABLE_TASKS) | ON(TABLE_ACTORS),
     has_processes, "a running job, task or actor", .open = stack_open},
    {ACTION_SUBMIT, CHANGES | NEEDS_CORE, .run = open_submit},
    {ACTION_EDIT, CHANGES | NEEDS_CORE, ON(TABLE_JOBS), was_submitted, "a submitted job",
     .run = open_submit},
    {ACTION_CANCEL, ON_ROWS, ON(TABLE_JOBS), model_job_is_live, "a job that has not ended", confirm,
     .change = {"CANCEL", "Cancel", "cancel", "Each process gets SIGTERM, and SIGKILL if it stays.",
                "Cancelling"}},
    {ACTION_PRIORITY, ON_ROWS, ON(TABLE_JOBS), model_job_is_live, "a job that has not ended",
     ask_priority, .change = {"PRIORITY", .done = "Changed the priority of"}},
    {ACTION_RESUBMIT, ON_ROWS, ON(TABLE_JOBS), was_submitted, "a submitted job", confirm,
     .change = {"RESUBMIT", "Resubmit", "resubmit",
                "The copy has the same command, resources, environment and directory snapshot.",
                "Resubmitted"}},
    {ACTION_HOLD, ON_ROWS, ON(TABLE_JOBS), can_be_held, "a job that waits", confirm,
     .change = {"JOB.HOLD", "Hold", "hold", "Nothing of it starts until it is released.", "Held"}},
    {ACTION_RELEASE, ON_ROWS, ON(TABLE_JOBS), is_held, "a held job", confirm,
     .change = {"JOB.RELEASE", "Release", "release", "It has kept its place.", "Released"}},
    {ACTION_ELEMENTS, NEEDS_CORE, ON(TABLE_JOBS), has_elements, "an array or a gang",
     .open = elements_open},
    {ACTION_RESULTS, NEEDS_CORE, ON(TABLE_JOBS), .wants = "a job", .open = results_open},
    {ACTION_FETCH, NEEDS_CORE, ON(TABLE_JOBS), may_have_results, "a job that has results",
     .run = ask_to_fetch},
    {ACTION_DELETE_RESULTS, ON_ROWS, ON(TABLE_JOBS), has_left_results,
     "an ended job that has results", confirm_deletion,
     .change = {"CLEAN", .done = "Deleted the results and logs of"}},
    {ACTION_END_ACTOR, ON_ROWS, ON(TABLE_ACTORS), is_not_over, "a live actor", confirm,
     .change = {"ACTOR.END", "End", "end", "Its state is lost, and calls to it fail.", "Ended"}},
    {ACTION_RELEASE_GROUP, ON_ROWS, ON(TABLE_GROUPS), is_not_over, "a group", confirm,
     .change = {"GROUP.RELEASE", "Release", "release", "Whatever runs in it is stopped.",
                "Released"}},
    {ACTION_DRAIN, ON_ROWS | NEEDS_LAUNCHER, ON(TABLE_NODES), has_drain_to_change,
     "a healthy node or a listed host", ask_to_drain,
     .change = {"DRAIN", "Drain", "drain",
                "It takes no new work, finishes what it has, and then leaves.", "Draining"}},
    {ACTION_RETRY, ON_ROWS | NEEDS_LAUNCHER, ON(TABLE_NODES), is_failed_node,
     "a failed node, or a job", send_at_once, .change = {"NODE.RETRY", .done = "Retrying"}},
    {ACTION_SHELL, CHANGES | NEEDS_LAUNCHER | NEEDS_CORE, .run = open_shell},
    {ACTION_REQUEST, CHANGES | NEEDS_LAUNCHER | NEEDS_CORE, .steer = cluster_action_request},
    {ACTION_RELEASE_REQUEST, CHANGES | NEEDS_LAUNCHER | NEEDS_CORE,
     .steer = cluster_action_release},
    {ACTION_RELEASE_HOLDER, CHANGES | NEEDS_CORE, .steer = warnings_release},
    {ACTION_KEEP_AWAKE, CHANGES | NEEDS_LAUNCHER | NEEDS_CORE, .steer = cluster_action_keep_awake},
    {ACTION_SWITCH, .steer = clusters_open},
    {ACTION_LAUNCH, CHANGES | NEEDS_LAUNCHER, .steer = cluster_action_launch},
    {ACTION_TEAR_DOWN, CHANGES | NEEDS_LAUNCHER, .steer = cluster_action_tear_down},
};

static const struct operation *find(enum action action)
{
    for (size_t i = 0; i < ARRAY_COUNT(operations); i++)
        if (operations[i].action == action)
            return &operations[i];
    return NULL;
}

static bool applies(const struct console *console, const struct operation *operation)
{
    return operation &&
           (!operation->tables || each_target(console, operation, stop_at_first, NULL));
}

static const char *refusal(const struct console *console, const struct operation *operation)
{
    if (operation->needs & CHANGES && console->settings.readonly)
        return "This console is read-only.";
    if (operation->needs & NEEDS_LAUNCHER && console->session->invocation.address)
        return "That is unavailable with --address, which gives no access to the machines.";
    if (operation->needs & NEEDS_CORE && console->session->phase == PHASE_ASLEEP)
        return "That has to wait until the cluster is awake.";
    if (operation->needs & NEEDS_CORE && console->session->phase != PHASE_WATCHING)
        return "That has to wait until the cluster is connected.";
    return NULL;
}

/* Too many to go through each time that the hints are drawn. */
static bool is_about_many(const struct console *console, const struct operation *operation)
{
    struct subject subject = console_subject(console);
    return operation && operation->needs & TAKES_MARKS && operation->tables & ON(subject.table) &&
           subject.with_marks && console_table(console, subject.table)->marked > TABLE_OPEN_ROWS;
}

bool operations_offer(const struct console *console, enum action action)
{
    const struct operation *operation = find(action);
    struct subject subject = console_subject(console);
    if (action == ACTION_RESUBMIT && model_job_is_live(console_row(console, subject)))
        return false;
    if ((action == ACTION_RESULTS || action == ACTION_FETCH) &&
        !model_job_has_results(console_row(console, subject)))
        return false;
    if ((action == ACTION_SHELL && subject.table != TABLE_NODES &&
         !is_running_job(console, subject)) ||
        (action == ACTION_LOGS && !log_subject(console).id))
        return false;
    return (is_about_many(console, operation) || applies(console, operation)) &&
           !refusal(console, operation);
}

bool operations_refuse(const struct console *console, enum action action)
{
    return find(action) && refusal(console, find(action));
}

bool operations_run(struct console *console, enum action action)
{
    const struct operation *operation = find(action);
    if (!applies(console, operation))
        return false;
    if (refusal(console, operation))
        console_notice(console, STYLE_WARNING, "%s", refusal(console, operation));
    else if (operation->steer)
        operation->steer(console);
    else if (operation->open)
        operation->open(console, console_subject(console));
    else
        operation->run(console, operation);
    return true;
}

void operations_explain(struct console *console, enum action action)
{
    const struct operation *operation = find(action);
    if (operation && operation->wants)
        console_notice(console, STYLE_WARNING, "%s: select %s first.", actions[action].name,
                       operation->wants);
}
