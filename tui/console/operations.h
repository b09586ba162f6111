/* What keys do to the cluster and to what is selected: when each applies, what it asks first, and
 * the requests that it sends. */
#pragma once

#include "tui/console/console.h"

/* Returns false, having done nothing, if the action is no operation or does not apply. */
bool operations_run(struct console *console, enum action action);
/* Whether it applies and is allowed: worth a hint. */
bool operations_offer(const struct console *console, enum action action);
/* Whether this console may not do it now, whatever is selected. */
bool operations_refuse(const struct console *console, enum action action);
/* Says why an action did nothing. */
void operations_explain(struct console *console, enum action action);
