/* `up` and `down` are done by raytopd, which has the SSH and HTTP libraries. */
#pragma once

#include "tui/command/command.h"

/* Appends the words that tell `raytopd up` and `raytopd down` which cluster is meant. */
void launch_add_cluster(struct strv *argv, const struct target *target);

/* Becomes `raytopd MODE NAME [FILE]` with the invocation's own options, after asking `question` of
 * the cluster's name where a person can answer and has not said -y. Returns only on failure. */
int launch_hand_over(struct invocation *invocation, const char *question, struct error *error);

/* For --start: runs `up -y` on the invocation's target, which has been resolved. Returns its exit
 * status, or -1. */
int launch_up(struct invocation *invocation, struct error *error);
/* After a failure: if that is because the cluster is asleep, wakes it as it was last launched.
 * Returns whether to try again; if its head has failed, `error` says why. Both set `has_woken`. */
bool launch_wake(struct invocation *invocation, struct error *error);
