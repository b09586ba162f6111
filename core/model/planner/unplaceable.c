/* Why no node and no type can meet a placement. */
#include <sys/param.h>

#include "core/model/planner/private.h"
#include "core/model/scheduler/placement.h"
#include "lib/text.h"

enum { MAX_NAMED_MODELS = 6 };

/* The GPUs of all that the work could be given. */
struct survey {
    const struct gpu_wish *wish;
    struct gpu_models models;
    int most_suited;
};

static void survey_add(struct survey *survey, const struct room *room)
{
    uint64_t suited = gpu_models_suited(room->models, survey->wish);
    int count = 0;
    for (int i = 0; i < room->gpu_count; i++)
        count += suited >> i & 1;
    survey->most_suited = MAX(survey->most_suited, count);
    if (room->gpu_count && !room->models)
        gpu_models_add_choice(&survey->models, &(struct gpu_model){0});
    for (size_t i = 0; room->gpu_count && room->models && i < room->models->count; i++)
        gpu_models_add_choice(&survey->models, &room->models->items[i]);
}

static void describe_models(struct buf *out, const struct gpu_models *models)
{
    size_t named = MIN(models->count, MAX_NAMED_MODELS);
    for (size_t i = 0; i < named; i++) {
        buf_add_text(out, !i ? "" : i + 1 == models->count ? " and " : ", ");
        gpu_model_describe(out, &models->items[i]);
    }
    if (named < models->count)
        buf_printf(out, " and %zu more", models->count - named);
}

static const struct plan_node *find_node(const struct plan_cluster *cluster, const char *name)
{
    for (size_t i = 0; i < cluster->node_count; i++)
        if (text_equal(cluster->nodes[i].name, name))
            return &cluster->nodes[i];
    return NULL;
}

static void describe_pin(struct buf *out, const struct plan_cluster *cluster,
                         const struct demand_part *part, const char *name)
{
    const struct plan_node *node = find_node(cluster, name);
    if (!node || node->phase == PLAN_FAILED) {
        buf_add_text(out, node ? "that node has failed" : "the cluster has no such node now");
        return;
    }
    const struct resources *total = node_total(cluster, node);
    const char *lacking = resources_short(&part->need.amounts, total);
    struct survey survey = {.wish = &part->need.gpu};
    struct room room;
    room_of_node(&room, cluster, node);
    survey_add(&survey, &room);
    if (lacking) {
        buf_add_text(out, "it has ");
        room_describe_amount(out, lacking, resources_get(total, lacking));
        buf_printf(out, " %s", lacking);
    } else if (room_fits(&room, &part->need)) {
        buf_add_text(out, "it lacks those labels");
    } else {
        buf_printf(out, "it has %d such, among ", survey.most_suited);
        describe_models(out, &survey.models);
    }
}

/* A GPU that only the file or Slurm has told of may well be what the work asks for. */
static bool describe_unread(struct buf *out, const struct survey *survey)
{
    size_t unread = 0;
    bool lacks_name = false;
    for (size_t i = 0; i < survey->models.count; i++) {
        const struct gpu_model *model = &survey->models.items[i];
        bool is_unnamed = survey->wish->type && !model->name;
        lacks_name |= is_unnamed;
        unread += is_unnamed || (survey->wish->memory && !model->memory);
    }
    if (!unread || !gpu_models_may_suit(&survey->models, survey->wish))
        return false;
    buf_printf(out,
               "no GPU is known to match, since nvidia-smi has not reported the %s of %s. Make "
               "nvidia-smi work there, or ask for any GPU",
               lacks_name ? "model" : "memory", unread < survey->models.count ? "some" : "any");
    return true;
}

static bool describe_wish(struct buf *out, const struct plan_cluster *cluster,
                          const struct need *need)
{
    const char *place = cluster->type_count ? "node or node type" : "node";
    struct survey survey = {.wish = &need->gpu};
    struct room room;
    for (size_t i = 0; i < cluster->node_count; i++) {
        room_of_node(&room, cluster, &cluster->nodes[i]);
        if (cluster->nodes[i].phase != PLAN_FAILED)
            survey_add(&survey, &room);
    }
    for (size_t i = 0; i < cluster->type_count; i++) {
        room_of_type(&room, &cluster->types[i]);
        if (cluster->types[i].config->max_workers > 0)
            survey_add(&survey, &room);
    }
    if (!survey.models.count || (int64_t)survey.most_suited * RESOURCE_UNIT >= need->gpus)
        return false;
    if (survey.most_suited) {
        buf_printf(out, "no %s has more than %d such", place, survey.most_suited);
    } else if (!describe_unread(out, &survey)) {
        buf_add_text(out, "there is no such GPU, only ");
        describe_models(out, &survey.models);
    }
    return true;
}

bool unplaceable_explain(struct why *why, const struct plan_cluster *cluster,
                         const struct demand_part *part)
{
    struct placement placement = placement_of(part->selector);
    struct buf text = {0};
    placement_describe(&text, &part->need.amounts, part->selector);
    buf_add_text(&text, "; ");
    if (placement.node)
        describe_pin(&text, cluster, part, placement.node);
    bool is_explained = placement.node || (gpu_wish_is_set(&placement.gpu) &&
                                           describe_wish(&text, cluster, &part->need));
    if (is_explained)
        why_set(why, "infeasible", "needs %s", text.data);
    buf_free(&text);
    return is_explained;
}
