/* Which GPUs may take work. It sets each node's load beside its ledger, keeps the scheduler off the
 * devices that are broken or that others use, and says why: in warnings, in the reasons of waiting
 * work, and under "gpus" in the node's JSON. core_observer.on_gpus tells of changes. */
#pragma once

#include "core/head/server/core.h"

/* Open it after the autoscaler, whose reasons it adds to. */
struct cluster_gpus *gpus_open(struct core *core);
void gpus_close(struct cluster_gpus *all); /* accepts NULL */

bool gpus_are_unread(const struct node *node);   /* nvidia-smi fails there now */
bool gpus_never_worked(const struct node *node); /* and always has, though it should have GPUs */
const char *node_gpu_problem(const struct node *node); /* how it fails; or NULL */
size_t gpus_count_read(const struct node *node);       /* in its last load */

/* What the node needs in order to claim `devices` for a job (core/node/gpu_hold.h). For a run it
 * may also swap them. NULL where there is nothing to claim; else the caller owns it. */
json_t *gpus_offer(const struct core *core, const struct node *node, const struct job *job,
                   const struct run *run, uint64_t devices);
