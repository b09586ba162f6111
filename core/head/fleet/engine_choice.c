/* Where the file leaves the engine open, the head settles it. If the file has start commands for
 * the head, they run, and the engine is Ray if that leaves a Ray running. If it has none, the
 * engine is Ray if the head has `ray` after its setup. */
#include <stdlib.h>
#include <string.h>

#include "core/head/engine/ray/commands.h"
#include "core/head/fleet/step.h"
#include "core/head/server/engine.h"
#include "providers/setup/login_shell.h"

bool engine_choice_follows_start(const struct core *core)
{
    return core->config->engine == ENGINE_AUTO && core->config->head.start_commands.count &&
           !(core->engine_is_chosen && core->engine->traits->has_daemons);
}

static int on_ray_sought(struct fleet_member *member, const struct shell_result *result,
                         struct error *error)
{
    if (member->node->is_head || result->status != 0)
        core_choose_engine(member->fleet->core, result->status == 0 ? ENGINE_RAY : ENGINE_EMBEDDED);
    return 0;
}

static bool mentions_ray(const struct strv *commands)
{
    char *all = strv_join(commands, "\n");
    bool does = strstr(all, "ray");
    free(all);
    return does;
}

/* Where the head's setup has failed and has nothing to do with Ray, a worker that is set up and has
 * no ray settles it too, so that the rest of the cluster can come up. */
bool engine_choice_is_open_to(const struct fleet_member *member)
{
    const struct config_setup *head = &member->fleet->core->config->head;
    return member->node->is_head ||
           (fleet_head(member->fleet)->node->state == NODE_FAILED && !head->start_commands.count &&
            !mentions_ray(&head->initialization_commands) && !mentions_ray(&head->setup_commands) &&
            !member->transient.engine);
}

static bool look(struct fleet_member *member, struct step_spec spec, const char *line,
                 const json_t *start)
{
    struct strv argv = {0};
    strv_add(&argv, "/bin/sh");
    strv_add(&argv, "-c");
    strv_add(&argv, line);
    spec.record = &member->transient.engine;
    spec.state = NODE_SETTING_UP;
    spec.text = "looking for ray";
    spec.takes_any_status = true;
    bool is_done =
        step_command(member, &spec, &(struct helper_command){.argv = &argv, .start = start});
    strv_free(&argv);
    return is_done;
}

bool engine_choice_by_path(struct fleet_member *member)
{
    struct buf line = {0};
    buf_add_text(&line, "exec >/dev/null 2>&1\n");
    login_shell_add_line(&line, "command -v ray");
    bool is_done =
        look(member, (struct step_spec){.key = member->fleet->stamp, .on_result = on_ray_sought},
             line.data, NULL);
    buf_free(&line);
    return is_done;
}

void engine_choice_prepare_start(struct fleet_member *member)
{
    const struct config *config = member->fleet->core->config;
    struct ray_start start = {.config = config,
                              .setup = &config->head,
                              .type = config->head_type,
                              .node = member->node->id,
                              .folder = agent_fact(member->node, "folder"),
                              .is_head = true,
                              .is_unsure = true};
    if (ray_commands_start(&start, &member->start.commands, &member->start.env))
        core_event(member->fleet->core, EVENT_WARNING, "autoscaler_replaced", member->node, NULL,
                   RAY_AUTOSCALER_LEFT_OUT);
}

/* Only the head's own commands may have a service manager start Ray, or find one that runs. */
json_t *engine_choice_describe_start(const struct fleet_member *member)
{
    const struct core *core = member->fleet->core;
    bool is_head = member->node->is_head;
    if (!core->engine->traits->has_daemons && !(is_head && engine_choice_follows_start(core)))
        return NULL;
    json_t *start = json_pack("{ss}", "attempt", member->start.key.text);
    if (is_head)
        json_set(start, "bootstrap", ray_commands_bootstrap(core->config));
    if (is_head && core->config->head.start_commands_given)
        json_set(start, "ports", ray_commands_named_ports(core->config));
    return start;
}

static int on_start_examined(struct fleet_member *member, const struct shell_result *result,
                             struct error *error)
{
    struct core *core = member->fleet->core;
    if (result->status == 0 && core->engine_is_chosen && !core->engine->traits->has_daemons)
        return error_set(error, "the start commands now start Ray, and the engine cannot change "
                                "while the cluster is up; run `raytop down` first");
    if (result->status != 0 && !core->engine_is_chosen)
        core_event(core, EVENT_INFO, "engine_chosen", member->node, NULL,
                   "the head's start commands left no Ray running, so the engine is embedded");
    core_choose_engine(core, result->status == 0 ? ENGINE_RAY : ENGINE_EMBEDDED);
    return 0;
}

bool engine_choice_by_start(struct fleet_member *member)
{
    return look(member,
                (struct step_spec){.key = member->start.key, .on_result = on_start_examined},
                "exec \"$RAYTOP_PROGRAM\" ray find", member->start.description);
}
