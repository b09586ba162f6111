/* A charge is the difference between a job's measured totals and its account, and both are stored.
 * So an account may be stored seldom: whatever a crash loses of it is charged again. */
#include "core/head/accounts/accounts.h"

#include <stdlib.h>
#include <string.h>

#include "core/head/measure/measure.h"
#include "core/head/server/server.h"
#include "core/model/accounts/statement.h"
#include "lib/clock.h"
#include "lib/json.h"
#include "lib/text.h"
#include "lib/timer.h"

#define SAVED_PREFIX "account/"

enum { CHARGE_MS = 300000, DEFAULT_DAYS = 30, JOBS_BETWEEN_TIDYING = BOOK_MAX_JOBS / 10 };

struct accounts {
    struct core *core;
    struct core_observer observer;
    struct book book;
    struct timer *ticker;
    json_t *sizes;    /* by type: the resources of its last node to leave */
    int closed_count; /* since the book was tidied */
};

/* A job's totals on the nodes of one type. */
struct spending {
    const char *type;
    const struct node *node; /* one of them, unless all have left */
    double amounts[AMOUNT_COUNT];
};

struct spendings {
    const struct core *core;
    struct spending *items;
    size_t count;
};

static void save(void *data, const char *key, const struct account *account)
{
    const struct accounts *accounts = data;
    core_savef(accounts->core, account ? account_to_record(account) : NULL, SAVED_PREFIX "%s", key);
}

static void add_node(void *data, const char *node, const char *type, const struct use_totals *use)
{
    struct spendings *list = data;
    size_t i = 0;
    while (i < list->count && !text_equal(list->items[i].type, type))
        i++;
    if (i == list->count) {
        list->items = xrealloc(list->items, ++list->count * sizeof *list->items);
        list->items[i] = (struct spending){.type = type};
    }
    struct spending *spending = &list->items[i];
    if (node && !spending->node)
        spending->node = state_node(&list->core->state, node);
    spending->amounts[AMOUNT_HELD_CPU] += use->held_cpu_seconds;
    spending->amounts[AMOUNT_WATCHED_CPU] += use->is_measured ? use->held_cpu_seconds : 0;
    spending->amounts[AMOUNT_USED_CPU] += use->cpu_seconds;
    spending->amounts[AMOUNT_HELD_GPU] += use->held_gpu_seconds;
    spending->amounts[AMOUNT_WATCHED_GPU] += use->watched_gpu_seconds;
    spending->amounts[AMOUNT_USED_GPU] += use->busy_gpu_seconds;
}

static void on_node_removed(void *data, struct node *node)
{
    const struct accounts *accounts = data;
    if (node->ready_ms)
        json_set(accounts->sizes, node->type, resources_to_json(&node->total));
}

static struct tariff tariff_of(const struct accounts *accounts, const struct spending *spending)
{
    const struct config_node_type *type = config_find_type(accounts->core->config, spending->type);
    const json_t *last = json_object_get(accounts->sizes, spending->type);
    if (!type)
        return (struct tariff){.price = -1};
    if (!spending->node && last)
        return (struct tariff){type->price_per_hour, json_get_number(last, "CPU", 0),
                               json_get_number(last, "GPU", 0)};
    const struct resources *size = spending->node ? &spending->node->total : &type->resources;
    return (struct tariff){type->price_per_hour, resource_value("CPU", resources_get(size, "CPU")),
                           resource_value("GPU", resources_get(size, "GPU"))};
}

/* Returns its account, or NULL if it has spent nothing. */
static struct account *charge(struct accounts *accounts, const struct job *job, int64_t now_ms)
{
    struct spendings list = {.core = accounts->core};
    measure_each_node(accounts->core, job, add_node, &list);
    if (!list.count)
        return book_find(&accounts->book, job->id);
    struct account *account = book_open(&accounts->book, job->id, job->spec.name, job->spec.user,
                                        job->started_ms ? job->started_ms : job->submitted_ms);
    for (const struct spending *each = list.items; each < list.items + list.count; each++)
        account_charge(account, each->type, each->amounts, tariff_of(accounts, each), now_ms);
    account->counted_ms = now_ms;
    free(list.items);
    return account;
}

static void charge_now(void *accounts, const struct job *job)
{
    charge(accounts, job, clock_now_ms());
}

static void charge_and_save(void *accounts, const struct job *job)
{
    const struct account *account = charge(accounts, job, clock_now_ms());
    if (account)
        save(accounts, account->key, account);
}

static void tidy(struct accounts *accounts)
{
    accounts->closed_count = 0;
    book_tidy(&accounts->book, BOOK_MAX_JOBS, clock_now_ms());
}

static void on_tick(void *data)
{
    struct accounts *accounts = data;
    measure_each_job(accounts->core, charge_and_save, accounts);
    tidy(accounts);
    timer_start(accounts->ticker, CHARGE_MS);
}

static void on_job_ended(void *data, struct job *job)
{
    struct accounts *accounts = data;
    struct account *account = charge(accounts, job, job->ended_ms);
    if (!account)
        return;
    account->is_open = false;
    save(accounts, account->key, account);
    if (++accounts->closed_count >= JOBS_BETWEEN_TIDYING)
        tidy(accounts);
}

static void serve_usage(void *data, struct request *request)
{
    struct accounts *accounts = data;
    const char *by = json_get_text(request->body, "per", statement_by_names[STATEMENT_BY_USER]);
    if (!accounts->core->is_archive)
        measure_each_job(accounts->core, charge_now, accounts);
    struct statement_query query = {.until_ms =
                                        json_get_int(request->body, "until_ms", clock_now_ms()),
                                    .user = json_get_text(request->body, "user", NULL)};
    query.since_ms =
        json_get_int(request->body, "since_ms", query.until_ms - DEFAULT_DAYS * BOOK_DAY_MS);
    while (query.by < STATEMENT_BY_COUNT && !text_equal(statement_by_names[query.by], by))
        query.by++;
    if (query.by == STATEMENT_BY_COUNT)
        request_failf(request, "usage is summed by user, job or type");
    else if (query.since_ms < 0 || query.since_ms >= query.until_ms)
        request_failf(request,
                      "the period is empty: --since must lie before --until, and before now");
    else
        request_reply(request, statement_make(&accounts->book, &query));
}

static void load(struct accounts *accounts)
{
    const char *key;
    const json_t *record;
    json_object_foreach (core_saved(accounts->core), key, record)
        if (text_starts_with(key, SAVED_PREFIX))
            book_add_record(&accounts->book, key + strlen(SAVED_PREFIX), record);
    for (struct account *account = accounts->book.accounts; account; account = account->hh.next) {
        const struct job *job = state_job(&accounts->core->state, account->key);
        account->is_open = job && !job_has_ended(job);
    }
}

struct accounts *accounts_open(struct core *core)
{
    static const struct verb verbs[] = {{"USAGE", serve_usage, true}, {0}};
    struct accounts *accounts = xmalloc(sizeof *accounts);
    *accounts = (struct accounts){
        .core = core,
        .observer = {accounts, .on_node_removed = on_node_removed, .on_job_ended = on_job_ended},
        .sizes = json_object(),
        .book = {.on_change = save, .data = accounts},
        .ticker = timer_new(core->loop, on_tick, accounts)};
    load(accounts);
    core_observe(core, &accounts->observer);
    server_add_verbs(core->server, verbs, accounts);
    if (!core->is_archive)
        timer_start(accounts->ticker, CHARGE_MS);
    return accounts;
}

void accounts_close(struct accounts *accounts)
{
    if (!accounts)
        return;
    core_unobserve(accounts->core, &accounts->observer);
    timer_free(accounts->ticker);
    book_free(&accounts->book);
    json_decref(accounts->sizes);
    free(accounts);
}
