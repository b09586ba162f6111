/* A job's --node, --spread, --gpu-type and --gpu-memory. */
#include "core/head/queue/private.h"
#include "core/model/scheduler/placement.h"
#include "lib/text.h"
#include "providers/provider.h"

static struct placement of_spec(const struct job_spec *spec)
{
    return (struct placement){.node = spec->options->node,
                              .gpu = {spec->options->gpu_type, spec->options->gpu_memory},
                              .is_spread = spec->options->is_spread};
}

const char *queue_node_named(struct core *core, const char *word, struct error *error)
{
    const struct node *node = core_find_node(core, word, error);
    if (node || config_find_host(core->config, word, NULL))
        return node ? node->name : word;
    error_format_prefix(error, "--node");
    return NULL;
}

/* The node is kept by its name, which a listed host still has when it joins again. */
int placing_admit(struct core *core, struct job_spec *spec, const struct job_spec *old,
                  struct error *error)
{
    struct placement placement = of_spec(spec);
    if (placement_check(&placement, spec->resources, spec->gang, error) < 0)
        return -1;
    if (!spec->options->node || (old && text_equal(spec->options->node, old->options->node)))
        return 0;
    const char *name = queue_node_named(core, spec->options->node, error);
    if (name && name != spec->options->node)
        xstrset(&job_spec_options(spec)->node, name);
    return name ? 0 : -1;
}

json_t *placing_selector(struct queue_entry *entry)
{
    struct placement placement = of_spec(&entry->job->spec);
    if (provider_traits(entry->queue->core->config)->grants_shares) /* else no machine ends */
        placement.lasts_ms = entry->job->spec.time_limit_ms;
    json_t *selector = placement_selector(&placement, entry->job->spec.options->label_selector);
    json_decref(entry->course->selector);
    if (selector || entry->course->selector)
        entry_course(entry)->selector = selector;
    return selector;
}
