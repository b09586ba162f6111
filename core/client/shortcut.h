/* A way from a worker to its core beside the tunnel, for as long as much data is to move. The core
 * makes it when asked (core/head/fleet/shortcuts.c). It may never open, and may end at any time, so
 * whoever uses it starts on the tunnel and is ready to go back there. */
#pragma once

#include "core/client/client.h"

enum { SHORTCUT_WORTH_BYTES = 16 << 20 }; /* less has arrived by the time that it is open */

struct shortcut *shortcut_ask(const struct client *client); /* NULL if it cannot even ask */
void shortcut_close(struct shortcut *shortcut);             /* accepts NULL */

/* Its connection, which it owns; NULL while it is not open. This does not wait. Accepts NULL. */
struct client *shortcut_client(struct shortcut *shortcut);
/* Waits for the next message on that connection. Returns false if the shortcut has ended. */
bool shortcut_next(struct shortcut *shortcut, struct resp_message *message);
