#include "tui/batch/selectors.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "lib/clock.h"
#include "lib/moment.h"
#include "lib/text.h"
#include "tui/batch/follow.h"
#include "tui/command/print.h"

enum { JOBS_AT_ONCE = 1000, FIRST_INQUIRED = 16 };

const struct option_spec selector_options[] = {
    {"mine", 0, NULL, "your own jobs", false},
    {"user", 'u', "NAME", "this user's jobs; '*' is everyone's", false},
    {"state", 0, "STATE",
     "pending, held, running, succeeded, failed, cancelled or ended; a list too", true},
    {"name", 0, "NAME", "all jobs of this name, which may hold * and ?", false},
    {"since", 0, "TIME", "those submitted since then, as in 2h, yesterday or 2026-03-01", false},
    {"last", 'n', "N", "only the newest N of them", false},
    {0},
};

const char *const selector_names[] = {"mine", "user", "state", "name", "since", "last", NULL};

bool selectors_narrow(const struct invocation *invocation)
{
    return option_given(invocation, "state") || option_given(invocation, "name") ||
           option_given(invocation, "since") || option_given(invocation, "last");
}

bool selectors_given(const struct invocation *invocation)
{
    return selectors_narrow(invocation) || !invocation->args.count;
}

void selectors_add_states(json_t *body, const struct invocation *invocation)
{
    struct strv given = {0};
    option_list(invocation, "state", &given);
    for (size_t i = 0; i < given.count; i++)
        for (char *rest = given.items[i]; rest;)
            json_append(body, "states", json_text(strsep(&rest, ",")));
    strv_free(&given);
}

static int check_user(const struct invocation *invocation, struct error *error)
{
    if (option_given(invocation, "mine") && option_given(invocation, "user"))
        return error_usage(error, "give --mine or --user, but not both");
    return 0;
}

json_t *selectors_body(struct invocation *invocation, struct error *error)
{
    const char *since = option_text(invocation, "since"), *user = option_text(invocation, "user");
    int64_t since_ms = 0, last = 0;
    if (check_user(invocation, error) < 0 ||
        option_int(invocation, "last", 1, INT32_MAX, &last, error) < 0)
        return NULL;
    if (since && moment_parse(since, MOMENT_PAST, clock_now_ms(), &since_ms, error) < 0) {
        error_format_prefix(error, "--since");
        return NULL;
    }
    json_t *body = json_pack("{so sI sI}", "jobs", json_from_strv(&invocation->args), "since_ms",
                             (json_int_t)since_ms, "last", (json_int_t)last);
    json_set_text(body, "name", option_text(invocation, "name"));
    if (user || option_given(invocation, "mine"))
        json_set(body, "user", user ? json_text(user) : invocation_user(invocation));
    selectors_add_states(body, invocation);
    return body;
}

int selectors_choose(struct invocation *invocation, jobs_page_handler *on_page, void *data,
                     struct error *error)
{
    json_t *body = selectors_body(invocation, error);
    if (!body)
        return -1;
    json_set_bool(body, "brief", true);
    if (!json_object_get(body, "user"))
        json_set(body, "user", invocation_user(invocation));
    return jobs_read(invocation, "JOBS.SELECT", body, on_page, data, error);
}

json_t *selectors_job_body(const struct invocation *invocation, const char *word)
{
    json_t *body = follow_job_body(word);
    if (option_given(invocation, "user"))
        json_set_text(body, "owner", option_text(invocation, "user"));
    return body;
}

int selectors_inquire(const struct strv *words, const struct job_inquiry *inquiry, void *data,
                      struct error *error)
{
    for (size_t place = 0, ahead = FIRST_INQUIRED; place < words->count;) {
        json_t *body = follow_job_body(words->items[place]), *job;
        for (size_t i = place + 1; i < words->count && i <= place + ahead; i++)
            json_append(body, "then", json_text(words->items[i]));
        if (!(job = inquiry->ask(data, body, place, error)))
            return -1;
        json_t *following = json_incref(json_object_get(job, "then"));
        size_t count = json_array_size(following);
        json_object_del(job, "then");
        for (size_t i = 0; inquiry->take && i <= count; i++)
            inquiry->take(data, i ? json_array_get(following, i - 1) : job);
        json_decref(following);
        json_decref(job);
        place += 1 + count;
        ahead = MIN(2 * count + 1, JOBS_AT_ONCE); /* jobs that end one by one cost no long lists */
    }
    return 0;
}

/* Sends the body's "jobs" and takes them out of it. */
static int change_some(struct invocation *invocation, const char *verb, json_t *body,
                       json_t *changed, struct error *error)
{
    json_t *answer = invocation_call(invocation, verb, json_incref(body), error);
    const json_t *refusals = json_object_get(answer, "refusals");
    json_array_extend(changed, json_object_get(answer, "jobs"));
    for (size_t i = 0; i < json_array_size(refusals); i++)
        print_note("%s", json_string_value(json_array_get(refusals, i)));
    int status = !answer ? -1 : json_array_size(refusals) ? ERROR_FAILED : 0;
    json_decref(answer);
    json_object_del(body, "jobs");
    return status;
}

int selectors_change_named(struct invocation *invocation, const char *verb, const json_t *extra,
                           json_t *changed, struct error *error)
{
    const struct strv *words = &invocation->args;
    json_t *body = selectors_job_body(invocation, words->items[0]);
    json_object_update(body, (json_t *)extra);
    if (words->count == 1) /* its failure then keeps its own exit status */
        return json_array_append_new(changed, invocation_call(invocation, verb, body, error));
    json_object_del(body, "job");
    int status = 0;
    for (size_t i = 0; i < words->count && status >= 0;) {
        json_append(body, "jobs", json_text(words->items[i++]));
        if (i < words->count && i % JOBS_AT_ONCE)
            continue;
        int own = change_some(invocation, verb, body, changed, error);
        status = own ? own : status;
    }
    json_decref(body);
    return status;
}

struct changing {
    const struct bulk_change *change;
    struct strv ids, waiting_ids; /* to be changed, the oldest first */
    struct strv changed_ids;
    json_t *running;
};

static void take_fitting(void *data, json_t *jobs)
{
    struct changing *changing = data;
    size_t i;
    const json_t *job;
    json_array_foreach (jobs, i, job)
        if (changing->change->fits(job))
            strv_add(json_has_text(job, "state", "pending") ? &changing->waiting_ids
                                                            : &changing->ids,
                     json_get_text(job, "id", ""));
}

static int send_some(struct invocation *invocation, struct changing *changing, json_t *body,
                     struct error *error)
{
    json_t *changed = json_array(), *job;
    int status = change_some(invocation, changing->change->verb, body, changed, error);
    size_t i;
    json_array_foreach (changed, i, job) {
        strv_add(&changing->changed_ids, json_get_text(job, "id", ""));
        if (changing->running && !json_has_text(job, "state", "pending"))
            json_array_append(changing->running, job);
    }
    json_decref(changed);
    return status;
}

static void report(const struct changing *changing)
{
    struct strv ids = {0};
    for (size_t i = changing->changed_ids.count; i-- > 0;)
        strv_add(&ids, changing->changed_ids.items[i]);
    char *names = strv_name_some(&ids);
    print_note("%s %zu job%s: %s", changing->change->done, ids.count,
               text_plural((int64_t)ids.count), names);
    free(names);
    strv_free(&ids);
}

int selectors_change(struct invocation *invocation, const struct bulk_change *change, json_t *extra,
                     json_t *running, struct error *error)
{
    struct changing changing = {.change = change, .running = running};
    json_t *body = extra ? extra : json_object();
    int status = selectors_choose(invocation, take_fitting, &changing, error);
    /* What waits goes first, so that it cannot start in the room that a running job leaves. Of that
     * the newest goes first, so that none fails for the sake of a job that it follows. */
    strv_extend(&changing.ids, &changing.waiting_ids);
    for (size_t i = changing.ids.count; i-- > 0 && status >= 0;) {
        json_append(body, "jobs", json_text(changing.ids.items[i]));
        if (i && (changing.ids.count - i) % JOBS_AT_ONCE)
            continue;
        int own = send_some(invocation, &changing, body, error);
        status = own ? own : status;
    }
    if (changing.changed_ids.count)
        report(&changing);
    else if (status == 0)
        print_note("nothing was %s: that selects no jobs %s%s", change->done, change->fitting,
                   option_given(invocation, "user") ? "" : " among your own");
    strv_free(&changing.ids);
    strv_free(&changing.waiting_ids);
    strv_free(&changing.changed_ids);
    json_decref(body);
    return status;
}
