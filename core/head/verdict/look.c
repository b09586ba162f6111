#include "core/head/verdict/look.h"

#include <stdlib.h>

#include "core/head/measure/measure.h"
#include "core/head/server/helpers.h"
#include "lib/json.h"
#include "lib/text.h"
#include "lib/timer.h"

enum { PATIENCE_MS = 14000 }; /* a node gives py-spy 10 s */

struct part {
    struct look *look;
    char *node, *name;
    struct helper *helper; /* NULL once it has answered, or if it could not be asked */
    const char *obstacle;  /* why it could not */
    UT_hash_handle hh;
};

struct look {
    struct core *core;
    json_t *question;
    char *run; /* its id, or NULL */
    struct part *parts;
    size_t awaited;
    struct timer *timer;
    const struct look_handlers *handlers;
    void *data;
};

void look_cancel(struct look *look)
{
    if (!look)
        return;
    struct part *part = look->parts, *next;
    HASH_CLEAR(hh, look->parts);
    for (; part; part = next) {
        next = part->hh.next;
        helper_close(part->helper);
        free(part->node);
        free(part->name);
        free(part);
    }
    timer_free(look->timer);
    json_decref(look->question);
    free(look->run);
    free(look);
}

static void finish(void *data)
{
    struct look *look = data;
    char *late = xasprintf("it did not answer within %s", text_duration(PATIENCE_MS).text);
    for (const struct part *part = look->parts; part; part = part->hh.next)
        if (part->helper || part->obstacle)
            look->handlers->on_problem(look->data, part->name,
                                       part->helper ? late : part->obstacle);
    free(late);
    void (*on_done)(void *data) = look->handlers->on_done;
    data = look->data;
    look_cancel(look);
    on_done(data);
}

static void take_process(const struct look *look, struct node *node, json_t *process)
{
    struct engine_owner owner = {.element = -1};
    measure_find_owner(look->core, node, json_object_get(process, "owner"), &owner);
    if (look->run && (!owner.run || owner.is_task || !text_equal(owner.run->id, look->run)))
        return;
    node_mention(process, node);
    json_set_bool(process, "is_task", owner.is_task);
    if (owner.job && owner.element >= 0 && owner.job->spec.options->array.count)
        json_set_int(process, "element", job_array_index(owner.job, owner.element));
    else if (owner.run && !owner.is_task && owner.run->job->spec.gang &&
             !json_object_get(process, "rank"))
        json_set_int(process, "rank", owner.run->rank);
    json_object_del(process, "owner");
    look->handlers->on_process(look->data, process);
}

static void on_answer(void *data, const struct helper_result *result)
{
    struct part *part = data;
    struct look *look = part->look;
    struct node *node = state_node(&look->core->state, part->node);
    const json_t *processes = json_object_get(result->answer, "processes");
    int64_t left_out = json_get_int(result->answer, "left_out", 0);
    part->helper = NULL;
    for (size_t i = 0; node && i < json_array_size(processes); i++)
        if (json_is_object(json_array_get(processes, i)))
            take_process(look, node, json_array_get(processes, i));
    char *problem = result->error ? xstrdup(result->error->text)
                    : left_out    ? xasprintf("%" PRId64 " more processes are left out", left_out)
                                  : NULL;
    if (problem)
        look->handlers->on_problem(look->data, part->name, problem);
    free(problem);
    if (--look->awaited == 0)
        finish(look);
}

static void ask(struct look *look, struct node *node)
{
    static const struct helper_handlers handlers = {.on_done = on_answer};
    struct part *part = NULL;
    if (node)
        HASH_FIND_STR(look->parts, node->id, part);
    if (!node || part || node->state == NODE_FAILED)
        return;
    part = xmalloc(sizeof *part);
    *part = (struct part){.look = look, .node = xstrdup(node->id), .name = xstrdup(node->name)};
    HASH_ADD_STR(look->parts, node, part);
    if (node->is_external) {
        part->obstacle = "it is not managed from here, so there is no agent to look";
    } else if (node->state == NODE_LOST) {
        part->obstacle = "it is lost, and cannot be asked";
    } else {
        json_set_bool(look->question, "has_container",
                      helper_is_for_host(look->core, node, "host", NULL));
        part->helper = helper_take_stacks(look->core, node, look->question, &handlers, part);
        look->awaited++;
    }
}

/* Where the job has been measured on too many nodes to list, it may be on any. */
static void ask_measured(void *data, const char *id, const char *type,
                         const struct use_totals *totals)
{
    struct look *look = data;
    if (id)
        ask(look, state_node(&look->core->state, id));
    for (struct node *node = look->core->state.nodes; node && !id; node = node->hh.next)
        if (node_is_up(node))
            ask(look, node);
}

static void ask_nodes_of(struct look *look, const struct job *job)
{
    for (const struct run *run = job->runs; run; run = run->job_next)
        ask(look, run->node);
    for (size_t i = 0; job->kind != JOB_SUBMITTED && i < job->progress->nodes.count; i++)
        ask(look, state_node(&look->core->state, job->progress->nodes.items[i]));
    measure_each_node(look->core, job, ask_measured, look);
}

struct look *look_begin(struct core *core, const struct look_request *request,
                        const struct look_handlers *handlers, void *data)
{
    const struct engine_worker *worker = request->worker;
    struct look *look = xmalloc(sizeof *look);
    *look = (struct look){.core = core,
                          .question = json_pack("{sb}", "is_brief", request->is_brief),
                          .run = request->run ? xstrdup(request->run->id) : NULL,
                          .timer = timer_new(core->loop, finish, look),
                          .handlers = handlers,
                          .data = data};
    if (worker) {
        json_set_int(look->question, "pid", worker->pid);
        json_set_text(look->question, "unit", worker->unit);
    } else {
        json_set(look->question, "names", measure_job_names(core, request->job));
    }
    if (worker || request->run)
        ask(look, worker ? worker->node : request->run->node);
    else
        ask_nodes_of(look, request->job);
    timer_start(look->timer, look->awaited ? PATIENCE_MS : 0);
    return look;
}
