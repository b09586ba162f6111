/* Names and reasons for tasks, actors and groups, and for who holds or lends a node's resources. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "core/model/scheduler/graph_private.h"

enum { MAX_NAMED_BORROWERS = 8 };

#define COUNT_MASK ((UINT64_C(1) << GRAPH_ID_BITS) - 1)

const char *sched_strategy_name(enum sched_strategy strategy)
{
    static const char *const names[] = {"PACK", "SPREAD", "STRICT_PACK", "STRICT_SPREAD"};
    return names[strategy];
}

enum sched_strategy sched_strategy_named(const char *name)
{
    enum sched_strategy strategy = SCHED_STRICT_SPREAD;
    while (strategy != SCHED_PACK && strcmp(name, sched_strategy_name(strategy)) != 0)
        strategy--;
    return strategy;
}

struct label task_label(uint64_t id)
{
    struct label label;
    snprintf(label.text, sizeof label.text, "t%" PRIu64 "-%" PRIu64, id >> GRAPH_ID_BITS,
             id & COUNT_MASK);
    return label;
}

uint64_t task_parse_label(const char *text)
{
    if (*text != 't')
        return 0;
    char *end;
    uint64_t id = strtoull(text + 1, &end, 10) << GRAPH_ID_BITS;
    if (*end == '-')
        id |= strtoull(end + 1, NULL, 10);
    return strcmp(task_label(id).text, text) == 0 ? id : 0;
}

void task_describe(struct buf *out, const struct task *task)
{
    buf_printf(out, "task %s (%s)", task_label(task->id).text, task->spec->name);
}

void actor_describe(struct buf *out, const struct actor *actor)
{
    const struct resident *resident = &actor->resident;
    buf_printf(out, "%sactor a%" PRIu64 " (%s)", resident->is_detached ? "detached " : "",
               resident->id, resident->name ? resident->name : actor->spec->name);
}

void group_describe(struct buf *out, const struct group *group)
{
    const struct resident *resident = &group->resident;
    buf_printf(out, "%splacement group g%" PRIu64, resident->is_detached ? "detached " : "",
               resident->id);
    if (resident->name)
        buf_printf(out, " (%s)", resident->name);
}

void grant_describe(struct buf *out, const struct sched_grant *grant)
{
    if (grant->group)
        group_describe(out, grant->group);
    else if (grant->assignment && grant->assignment->actor)
        actor_describe(out, grant->assignment->actor);
    else if (grant->assignment && grant->assignment->tasks)
        task_describe(out, grant->assignment->tasks);
    else if (grant->assignment)
        buf_add_text(out, "a stopping worker");
    buf_printf(out, "%s%s", grant->kind == SCHED_JOB ? "" : " of ", grant->owner->name);
}

static void explain_call(const struct task *call, struct why *why)
{
    struct buf name = {0};
    struct why of_actor = {0};
    actor_describe(&name, call->actor);
    actor_why(call->actor, &of_actor);
    if (call->actor->state == ACTOR_PENDING && of_actor.text)
        why_set(why, of_actor.code, "waits for %s, which %s", name.data, of_actor.text);
    else
        why_set(why, "dependency", "waits for its turn at %s", name.data);
    why_clear(&of_actor);
    buf_free(&name);
}

static void explain_dependency(const char *verb, const struct task *needed, size_t count,
                               struct why *why)
{
    struct buf name = {0};
    task_describe(&name, needed);
    if (count > 1)
        buf_printf(&name, " and %zu more", count - 1);
    why_set(why, "dependency", "%s %s", verb, name.data);
    buf_free(&name);
}

static void explain_blocked(const struct assignment *assignment, struct why *why)
{
    struct wait *wait = assignment->grant->waits;
    const struct awaited *first = wait ? *wait_skip_settled(&wait->open) : NULL;
    if (first)
        explain_dependency("waits for", first->watch.value->producer, wait->needed, why);
    else if (wait && wait->group)
        why_set(why, "dependency", "waits for placement group g%" PRIu64, wait->group->resident.id);
    else if (assignment_is_blocked(assignment))
        why_set(why, "resources", "waits to have its lent CPUs back");
    else
        why_clear(why);
}

void task_why(const struct task *task, struct why *why)
{
    const struct task *needed = NULL;
    for (size_t i = 0; i < task->input_count && !needed; i++)
        needed = task->inputs[i].value->producer;
    if (needed)
        explain_dependency("needs the result of", needed, task->inputs_missing, why);
    else if (task->state == TASK_STARTED && task == task->assignment->tasks)
        explain_blocked(task->assignment, why);
    else if (task->actor)
        explain_call(task, why);
    else if (task->state == TASK_STARTED)
        explain_dependency("follows", task->assignment->tasks, 1, why);
    else
        sched_work_why(task->queue->work, why);
}

void actor_why(const struct actor *actor, struct why *why)
{
    if (actor->resident.end.text)
        why_copy(why, &actor->resident.end);
    else if (!actor->assignment)
        sched_work_why(actor->resident.work, why);
    else if (actor->state == ACTOR_ALIVE && !actor->assignment->tasks)
        why_set(why, "idle", "no call for " WHY_SINCE, actor->resident.used_ms);
    else
        explain_blocked(actor->assignment, why);
}

void group_why(const struct group *group, struct why *why)
{
    int64_t unused_ms = group_unused_since_ms(group);
    if (group->resident.end.text)
        why_copy(why, &group->resident.end);
    else if (!group->is_placed)
        sched_work_why(group->resident.work, why);
    else if (unused_ms)
        why_set(why, "idle", "unused for " WHY_SINCE, unused_ms);
    else
        why_clear(why);
}

static void fill_holder(struct sched_holder *holder, struct label *id,
                        const struct sched_grant *grant)
{
    const struct assignment *assignment = grant->assignment;
    const struct resident *resident = NULL;
    if (grant->group) {
        resident = &grant->group->resident;
        holder->unused_since_ms = group_unused_since_ms(grant->group);
    } else if (assignment && assignment->actor) {
        resident = &assignment->actor->resident;
        holder->unused_since_ms = assignment->tasks ? 0 : resident->used_ms;
    }
    if (resident) {
        snprintf(id->text, sizeof id->text, "%c%" PRIu64, grant->group ? 'g' : 'a', resident->id);
        holder->is_detached = resident->is_detached;
    } else if (assignment && assignment->tasks) {
        *id = task_label(assignment->tasks->id);
    }
    if (grant->kind != SCHED_JOB) {
        holder->id = id->text;
        holder->job = grant->owner->extra->scope->job;
    }
}

void sched_node_each_holder(const struct sched_node *node,
                            void (*visit)(void *data, const struct sched_holder *holder),
                            void *data)
{
    struct buf text = {0};
    struct sched_grant *grant;
    DL_FOREACH (node->grants, grant) {
        struct label id = {""};
        buf_truncate(&text, 0);
        grant_describe(&text, grant);
        struct sched_holder holder = {
            .kind = grant->kind, .text = text.data, .since_ms = grant->started_ms};
        fill_holder(&holder, &id, grant);
        visit(data, &holder);
    }
    buf_free(&text);
}

typedef void loan_visitor(void *data, const struct sched_loan *loan);

static void visit_loan(const struct sched_grant *grant, loan_visitor *visit, void *data)
{
    int64_t cpus = grant->shape->need.cpus;
    if (grant->loan != LOAN_OPEN || !cpus)
        return;
    struct buf text = {0};
    struct strv borrowers = {0};
    for (const struct sched_grant *each = grant->borrowers;
         each && borrowers.count < MAX_NAMED_BORROWERS; each = each->borrower_next) {
        if (!each->assignment->tasks)
            continue;
        task_describe(&text, each->assignment->tasks);
        strv_add_owned(&borrowers, buf_take(&text));
    }
    grant_describe(&text, grant);
    visit(data, &(struct sched_loan){.lender = text.data,
                                     .job = grant->waits->caller->scope->job,
                                     .cpus = cpus,
                                     .borrowed = grant->borrowed < cpus ? grant->borrowed : cpus,
                                     .borrowers = &borrowers,
                                     .is_to_anyone = !grant->footprint});
    strv_free(&borrowers);
    buf_free(&text);
}

void sched_node_each_loan(const struct sched_node *node, loan_visitor *visit, void *data)
{
    struct sched_grant *grant, *inside;
    DL_FOREACH (node->grants, grant) {
        visit_loan(grant, visit, data);
        if (grant->bundle)
            DL_FOREACH (grant->bundle->grants, inside)
                visit_loan(inside, visit, data);
    }
}
