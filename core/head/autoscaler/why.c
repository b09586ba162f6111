/* The verb WHY, for nodes, jobs and requests. Tasks, actors and groups have theirs in their tables.
 */
#include <stdlib.h>
#include <string.h>

#include "core/head/autoscaler/explanation.h"
#include "core/head/autoscaler/private.h"
#include "core/head/measure/measure.h"
#include "core/head/queue/outlook.h"
#include "core/head/queue/queue.h"
#include "core/head/server/engine.h"
#include "core/head/verdict/verdicts.h"
#include "lib/clock.h"
#include "lib/json.h"
#include "lib/text.h"

static void tell_node(struct explanation *explanation, const struct autoscaler *autoscaler,
                      struct node *node)
{
    const struct usage *usage = usage_of(node);
    const char *launched = json_get_text(node->notes, "launched", NULL);
    const char *address = node_other_address(node);
    explanation_begin(explanation, "node", node->id, node_shown_state(node), &node->why,
                      "node %s (%s%s%s)", node->name, node->type, address ? ", " : "",
                      address ? address : "");
    if (!node->is_external)
        explanation_add(explanation, "launched " WHY_SINCE " ago%s%s", node->launched_ms,
                        launched ? ", " : "", launched ? launched : "");
    if (json_object_get(node->shown, "pod"))
        explanation_add(explanation, "is the pod %s, on %s", json_get_text(node->shown, "pod", ""),
                        json_get_text(node->shown, "kubernetes_node", "no Kubernetes node yet"));
    if (node_is_starting(node) && node->step.text)
        explanation_add(explanation, "%s, for " WHY_SINCE, node->step.text, node->step.started_ms);
    if (node->machine.ends_ms > explanation->now_ms)
        explanation_add(explanation,
                        "its machine (%s) ends in " WHY_UNTIL "; jobs are stopped %s before",
                        node->machine.id, node->machine.ends_ms,
                        text_duration(node->machine.ends_ms - node->machine.stop_ms).text);
    if (node->machine.takes_no_work)
        explanation_add(explanation, "runs no work, since other people share this machine");
    if (node->drain)
        explanation_add(explanation, "takes no work until `raytop drain --undo %s`", node->name);
    if (node->fault)
        explanation_add(explanation, "%s", node->fault);
    char *missing = missing_gpus_tell(autoscaler, node);
    if (missing)
        explanation_add(explanation, "%s", missing);
    free(missing);
    if (node->is_head && node->failure)
        explanation_add(explanation, "%s", node->failure);
    for (size_t i = 0; i < usage->listed && (usage->holder_count > 1 || node->is_head); i++)
        if (usage->holders[i].unused_since_ms)
            explanation_add(explanation, "holds %s; unused for " WHY_SINCE, usage->holders[i].text,
                            usage->holders[i].unused_since_ms);
        else
            explanation_add(explanation, "runs %s", usage->holders[i].text);
    if (usage->holder_count > usage->listed)
        explanation_add(explanation, "and %zu more", usage->holder_count - usage->listed);
}

static void tell_request(struct explanation *explanation, const struct autoscaler *autoscaler,
                         const struct capacity_request *request)
{
    const struct demands *demands = &autoscaler->cluster.demands;
    const struct why *why = NULL;
    for (size_t i = 0; i < demands->count; i++)
        if (text_equal(demands->items[i].request_id, request->id) &&
            (!why || why_is(why, "request")))
            why = &autoscaler->plan.answers[i].why;
    explanation_begin(explanation, "request", request->id,
                      why && why_is(why, "request") ? "met" : "pending", why, "request %s",
                      request->id);
    for (size_t i = 0; i < autoscaler->cluster.node_count; i++) {
        int demand = autoscaler->plan.decisions[i].demand;
        if (demand != PLAN_NONE && text_equal(demands->items[demand].request_id, request->id))
            explanation_add(explanation, "keeps %s up",
                            ((struct node *)autoscaler->cluster.nodes[i].data)->name);
    }
}

static void tell_use(struct explanation *explanation, const struct core *core,
                     const struct job *job)
{
    struct strv lines = {0}, flags = {0};
    struct use_totals totals = measure_totals(core, job);
    measure_review(core, job, &lines, &flags);
    for (size_t i = 0; i < lines.count; i++)
        explanation_add(explanation, "%s", lines.items[i]);
    if (totals.is_measured) {
        json_set(explanation->answer, "usage", use_totals_to_json(&totals));
        json_set(explanation->answer, "next_time", json_from_strv(&flags));
    }
    strv_free(&lines);
    strv_free(&flags);
}

static void tell_job(struct explanation *explanation, struct core *core, struct job *job)
{
    queue_explain(core->queue, job);
    explanation_of_job(explanation, &core->state, job, queue_jobs_ahead(job));
    outlook_explain(job, explanation->answer);
    struct strv findings = {0};
    verdicts_explain(core, job, &findings);
    explanation_lead_with(explanation, &findings);
    strv_free(&findings);
    tell_use(explanation, core, job);
}

static void answer_why(struct request *request)
{
    struct autoscaler *autoscaler = request->core->autoscaler;
    struct core *core = request->core;
    const char *id = json_get_text(request->body, "id", "");
    struct explanation explanation = {.now_ms = clock_now_ms()};
    struct error error;
    int64_t index;
    if (autoscaler) {
        autoscaler->is_stale = true;
        autoscaler_refresh(autoscaler);
    }
    struct job *job = state_job(&core->state, id);
    struct node *node = job || !autoscaler ? NULL : core_find_node(core, id, &error);
    const struct capacity_request *capacity = autoscaler ? requests_find(autoscaler, id) : NULL;
    if (node) {
        tell_node(&explanation, autoscaler, node);
    } else if (capacity) {
        tell_request(&explanation, autoscaler, capacity);
    } else if ((job = selection_find_part(&core->state, id, request_reader(request->body), &index,
                                          &error))) {
        tell_job(&explanation, core, job);
        if (index >= 0 && explanation_add_index(&explanation, job, index, &error) < 0) {
            json_decref(explanation.answer);
            request_fail(request, &error);
            return;
        }
    } else if (!maintenance_explain_host(&explanation, core, id) &&
               !explanation_of_past_node(&explanation, &core->state, id) &&
               !explanation_of_past_request(&explanation, &core->state, id)) {
        request_failf(request,
                      "nothing here is called '%s'; `raytop nodes`, `jobs`, `tasks`, `actors` "
                      "and `groups` list what there is",
                      id);
        return;
    }
    request_reply(request, explanation.answer);
}

static void serve_why(void *data, struct request *request)
{
    struct engine *engine = request->core->engine;
    struct job *job =
        engine && engine->ops->await_record
            ? selection_find(&request->core->state, json_get_text(request->body, "id", ""),
                             request_reader(request->body), &(struct error){0})
            : NULL;
    if (!job || !engine->ops->await_record(engine, job, request, answer_why))
        answer_why(request);
}

const struct verb why_verbs[] = {{"WHY", serve_why, true}, {0}};
