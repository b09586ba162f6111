#include "config/kube_address.h"
#include "tui/batch/launch.h"

static int run(struct invocation *invocation, struct error *error)
{
    bool workers_only = option_given(invocation, "workers-only");
    if (workers_only && option_given(invocation, "purge"))
        return error_usage(error,
                           "--purge deletes a whole cluster's history; leave out --workers-only");
    if (option_given(invocation, "delete-disks") && !option_given(invocation, "purge"))
        return error_usage(error, "--delete-disks widens --purge; give both");
    if (!workers_only && option_given(invocation, "keep-min-workers"))
        return error_usage(error, "workers are of no use without their head; to keep it and the "
                                  "minimum, run `raytop down --workers-only --keep-min-workers`");
    if (kube_address_is(invocation->address))
        return error_usage(error, "`down` ends only what `up` launched; `kubectl delete` ends a "
                                  "cluster of KubeRay's");
    if (invocation->address)
        return error_usage(error,
                           "`down` ends only what `up` launched, not a Ray given by --address");
    const struct target *target = invocation_target(invocation, error);
    if (!target)
        return -1;
    if (target->socket)
        return error_usage(error, "a job cannot tear down the cluster that it runs on");
    const char *question =
        option_given(invocation, "purge")
            ? "Tear down and delete the history, the results and any cloud machines of"
        : target_is_down(target) ? NULL
        : workers_only           ? "Remove the workers of"
                                 : "Tear down";
    return launch_hand_over(invocation, question, error);
}

static const struct option_spec options[] = {
    {"yes", 'y', NULL, "do not ask first", false},
    {"force", 0, NULL, "go on even if that ends running jobs", false},
    {"workers-only", 0, NULL, "keep the head; minimums wait for the next `up`", false},
    {"keep-min-workers", 0, NULL, "with --workers-only, keep each type's min_workers", false},
    {"purge", 0, NULL,
     "also delete the history, logs and results, and all that `up` made on a cloud", false},
    {"delete-disks", 0, NULL,
     "with --purge, also delete the cloud disks that were set to outlive their machines", false},
    {"abandon", 0, NULL,
     "give up results that are only on nodes, and a history that cannot be copied", false},
    {"owner", 0, "OWNER", "on a cloud: the cluster that was launched from elsewhere as OWNER",
     false},
    {0},
};

const struct command command_down = {
    .name = "down",
    .alias = "teardown",
    .summary = "Stop all of the cluster, and keep its history on this machine",
    .details = "Waits for the jobs' results, and brings them home with the history. Checks that "
               "every process, key and rented machine is gone, and names the hosts that "
               "it could not reach. It needs neither the cluster's file nor a working head.",
    .options = options,
    .flags = COMMAND_NO_GUESS | COMMAND_MACHINES | COMMAND_RENAMES | COMMAND_RAY_LOGGING,
    .run = run,
};
