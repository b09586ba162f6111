/* The few jobs that hold the most of a resource, for a reason to name. */
#include <sys/param.h>
#include <utlist.h>

#include "core/model/scheduler/private.h"
#include "lib/text.h"

void holders_offer(struct holders *holders, const struct sched_owner *owner, int64_t amount)
{
    if (amount <= 0)
        return;
    size_t at = MIN(holders->count, HOLDERS_NAMED);
    holders->count++;
    for (; at; at--) {
        const struct holder *above = &holders->largest[at - 1];
        if (amount != above->amount ? amount < above->amount : owner->order > above->owner->order)
            break;
        if (at < HOLDERS_NAMED)
            holders->largest[at] = *above;
    }
    if (at < HOLDERS_NAMED)
        holders->largest[at] = (struct holder){owner, amount};
}

void holders_describe(struct buf *out, const struct holders *holders, bool with_users)
{
    for (size_t i = 0; i < MIN(holders->count, HOLDERS_NAMED); i++) {
        const struct sched_owner *owner = holders->largest[i].owner;
        buf_printf(out, "%s%s", !i ? "" : i + 1 == holders->count ? " and " : ", ", owner->name);
        if (with_users && *owner->user->name) {
            buf_add_text(out, " of ");
            text_clean(out, owner->user->name);
        }
    }
    if (holders->count > HOLDERS_NAMED)
        buf_printf(out, " and %zu more", holders->count - HOLDERS_NAMED);
}

static bool could_take(const struct sched_node *node, const struct sched_work *work)
{
    return node->is_open && shape_takes(work->shape, node) &&
           resources_fit(&work->shape->need.amounts, &node->total);
}

static bool is_suited(const struct sched_grant *grant, const struct sched_work *work)
{
    return !grant->gpus ||
           grant->gpus & gpu_models_suited(grant->node->room.models, &work->shape->need.gpu);
}

void holders_of_gpus(struct buf *out, const struct sched_work *work)
{
    const struct sched *sched = work->owner->sched;
    const char *name = sched->gpu;
    struct holders holders = {0};
    const struct sched_owner *owner;
    DL_FOREACH (sched->holding, owner) {
        int64_t amount = 0;
        if (!resources_get(owner->extra->held, name))
            continue;
        for (const struct sched_grant *grant = owner->extra->grants; grant;
             grant = grant->owner_next)
            if (could_take(grant->node, work) && is_suited(grant, work))
                amount += resources_get(&grant->shape->need.amounts, name);
        holders_offer(&holders, owner, amount);
    }
    bool has_foreign = false;
    for (const struct sched_node *node = sched->nodes; node; node = node->next)
        has_foreign |= resources_get(&node->foreign, name) > 0 && could_take(node, work);
    if (holders.count || has_foreign)
        buf_add_text(out, "; GPUs are held by ");
    holders_describe(out, &holders, true);
    if (has_foreign)
        buf_printf(out, "%swork that Ray placed", holders.count ? ", and by " : "");
}
