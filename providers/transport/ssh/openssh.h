/* The transport over the system's `ssh`: whatever lets `ssh HOST` in lets this in. It logs in once,
 * as a master connection, and each command is another `ssh` that goes through that master. A master
 * that the user has open to the host is used instead of logging in. */
#pragma once

#include "providers/transport/ssh/prompter.h"
#include "providers/transport/ssh/settings.h"
#include "providers/transport/transport.h"

struct openssh_options {
    const struct ssh_target *target; /* copied */
    /* Optional, and borrowed. Without them, each try blocks to read them. */
    const struct ssh_settings *settings;
    struct ssh_prompter *prompter; /* NULL: what needs an answer is denied */
    /* Optional, and borrowed: another of these, from whose host to reach this one. */
    const struct transport *through;

    /* Every process of this user that connects to an equal target uses one login, which lasts until
     * the last has disconnected. So connect the next before disconnecting the last. */
    bool is_shared;
    /* It is one of many, for a line that holds no secret: the cheapest key exchange that the user
     * allows goes first. */
    bool is_brief;
    bool learns_host_key;
    bool is_isolated; /* no configuration, agent, key or known host but the target's */
    /* Optional, and copied: as for `ssh -R`, to carry much data. If it is refused, the transport
     * closes. Only with `is_isolated`, since it chooses the algorithms. */
    const char *remote_forward;

    int connect_ms; /* for the host's first answer; 0: SSH_CONNECT_MS */
    int silence_ms; /* after which a host is gone; 0: 75 s, which leaves time for a second factor */
};

struct transport *openssh_new(uv_loop_t *loop, const struct openssh_options *options);

/* With `learns_host_key`, once ready: "TYPE BASE64". NULL if ssh had no need to look it up. */
const char *openssh_host_key(const struct transport *transport);
