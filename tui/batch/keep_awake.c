/* raytop keep-awake: puts a cluster's sleep off. */
#include "lib/text.h"
#include "tui/batch/sleep_report.h"
#include "tui/command/print.h"

static void print(const json_t *answer)
{
    const json_t *sleep = json_object_get(answer, "sleep");
    if (json_is_object(sleep))
        sleep_report_print(sleep, "");
    else
        puts("The cluster is not going to sleep: its file has no raytop.stop_after_idle.");
}

static int run(struct invocation *invocation, struct error *error)
{
    const char *time = invocation->args.count ? invocation->args.items[0] : NULL;
    int64_t ms = 0;
    if (time && !text_parse_duration(time, &ms))
        return error_usage(error, "keep-awake takes a time such as 90s, 15m or 2h30m, not '%s'",
                           time);
    json_t *body = json_pack("{sb}", "forget_stop", option_given(invocation, "forget-stop"));
    if (time)
        json_set_int(body, "ms", ms);
    return print_answer(invocation, invocation_call(invocation, "KEEP_AWAKE", body, error), print);
}

static const struct option_spec options[] = {
    {"forget-stop", 0, NULL, "take back the --stop of an earlier `submit` or `exec`", false},
    {0},
};

const struct command command_keep_awake = {
    .name = "keep-awake",
    .arguments = "[TIME]",
    .summary = "Put off a cloud cluster's sleep, by an hour or until TIME from now",
    .details =
        "A TIME never shortens an earlier one. Only `keep-awake 0` does, and lets the cluster "
        "sleep as soon as it has been idle for long enough.",
    .options = options,
    .max_args = 1,
    .flags = COMMAND_JSON | COMMAND_MACHINES,
    .run = run,
};
