/* Making a terminal for a child. */
#pragma once

struct pty_name {
    char path[64]; /* as spawn.terminal takes it */
};

/* Returns the master side, which the caller owns and which closes on exec; or -1 with errno. */
int pty_open(struct pty_name *name);
