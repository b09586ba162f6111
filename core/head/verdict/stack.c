/* The verb STACK: where the processes of a job, a part of one, a task or an actor are now. */
#include "core/head/verdict/private.h"

#include <stdlib.h>

#include "core/head/queue/queue.h"
#include "core/model/state/selection.h"
#include "core/model/verdict/stacks.h"
#include "lib/clock.h"
#include "lib/json.h"

struct stack_request {
    struct request *request;
    struct look *look;
    char *title;
    char *job; /* its id, or NULL */
    json_t *folded;
    json_t *notes; /* for each text, an object whose keys are the nodes of which it is said */
    bool is_partial;
};

static void release(void *data)
{
    struct stack_request *stack = data;
    look_cancel(stack->look);
    json_decref(stack->folded);
    json_decref(stack->notes);
    free(stack->title);
    free(stack->job);
    free(stack);
}

static void add_note(struct stack_request *stack, const char *node, const char *text)
{
    json_t *key = json_text(text);
    json_set_bool(json_child(stack->notes, json_string_value(key)), node, true);
    json_decref(key);
}

static void on_process(void *data, json_t *process)
{
    struct stack_request *stack = data;
    if (json_get_text(process, "note", NULL))
        add_note(stack, json_get_text(process, "node_name", json_get_text(process, "node", "")),
                 json_get_text(process, "note", ""));
    stacks_add(stack->folded, process);
}

static void on_problem(void *data, const char *node, const char *text)
{
    struct stack_request *stack = data;
    stack->is_partial = true;
    add_note(stack, node, text);
}

static json_t *list_notes(json_t *notes)
{
    json_t *list = json_array(), *nodes, *unused;
    const char *text, *node;
    json_object_foreach (notes, text, nodes) {
        json_t *note = json_pack("{ss}", "text", text);
        json_object_foreach (nodes, node, unused)
            json_append(note, "nodes", json_string(node));
        json_array_append_new(list, note);
    }
    return list;
}

static void on_done(void *data)
{
    struct stack_request *stack = data;
    json_t *answer = json_object();
    stack->look = NULL;
    json_set_text(answer, "title", stack->title);
    json_set_text(answer, "job", stack->job);
    json_set_time(answer, "time", clock_now_ms());
    json_set_bool(answer, "is_partial", stack->is_partial);
    json_set(answer, "groups", stacks_finish(stack->folded));
    json_set(answer, "notes", list_notes(stack->notes));
    request_reply(stack->request, answer);
    release(stack);
}

/* Takes over `title`. */
static void begin(struct request *request, const struct look_request *wanted, char *title)
{
    static const struct look_handlers handlers = {on_process, on_problem, on_done};
    struct stack_request *stack = xmalloc(sizeof *stack);
    *stack = (struct stack_request){.request = request,
                                    .title = title,
                                    .job = wanted->job ? xstrdup(wanted->job->id) : NULL,
                                    .folded = json_object(),
                                    .notes = json_object()};
    request_defer(request, release, NULL, stack);
    stack->look = look_begin(request->core, wanted, &handlers, stack);
}

static void serve_index(struct request *request, struct job *job, int64_t index)
{
    const char *noun = job->spec.gang ? "rank" : "element";
    int64_t element = job_element_at(job, index);
    const struct run *run = job->runs;
    while (run && (job->spec.gang ? run->rank != index
                                  : element < run->first || element >= run->first + run->count))
        run = run->job_next;
    if (!job->spec.gang && !job->spec.options->array.count)
        request_failf(request, "job %s is not an array or a gang; try `raytop stack %s`", job->id,
                      job->id);
    else if (!run)
        request_failf(request, "job %s has no running %s %" PRId64, job->id, noun, index);
    else
        begin(request, &(struct look_request){.job = job, .run = run},
              xasprintf("%s %" PRId64 " of %s", noun, index, queue_job_title(job)));
}

static void serve_worker(struct request *request, const char *word)
{
    struct engine *engine = request->core->engine;
    struct engine_worker worker = {0};
    struct error error;
    int found =
        engine->ops->find_worker ? engine->ops->find_worker(engine, word, &worker, &error) : 0;
    if (found > 0)
        begin(request, &(struct look_request){.job = worker.job, .worker = &worker},
              xstrdup(worker.title));
    else if (found < 0)
        request_fail(request, &error);
    else
        request_failf(request,
                      "no job, running task or actor is called '%s'; `raytop jobs`, `tasks` and "
                      "`actors` list what there is",
                      word);
}

void stack_serve(void *data, struct request *request)
{
    const char *word = json_get_text(request->body, "id", "");
    int64_t index;
    struct job *job = selection_find_part(
        &request->core->state, word, request_reader(request->body), &index, &(struct error){0});
    if (!job)
        serve_worker(request, word);
    else if (job->state != JOB_RUNNING)
        request_failf(request, "job %s %s, so it has no processes; `raytop why %s` says why",
                      job->id, job_has_ended(job) ? "has ended" : "is pending", job->id);
    else if (index >= 0)
        serve_index(request, job, index);
    else
        begin(request, &(struct look_request){.job = job}, xstrdup(queue_job_title(job)));
}
