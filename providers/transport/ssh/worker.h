/* How the core logs in to a worker: directly, with the target's one identity, which is the
 * cluster's key, and with nothing from the head's ~/.ssh. It uses libssh2, which needs no process.
 * Where that shares no algorithm with the worker's sshd, it uses the head's `ssh` from then on.
 * So do its shortcuts. */
#pragma once

#include "providers/transport/ssh/target.h"
#include "providers/transport/transport.h"

/* The target is copied. */
struct transport *ssh_worker_new(uv_loop_t *loop, const struct ssh_target *target);
