/* Changes that the user has asked for, sent one after another while the console goes on. A change
 * is a JSON object, so that a dialog can hold it:
 *
 *   {"verb", "bodies": [BODY], "done": the notice afterwards, "selects": true for a new job}
 */
#pragma once

#include "tui/console/console.h"

json_t *change_new(const char *verb, const char *done);
/* Adds the request {KEY: ID}, and returns its body for more keys. `key` may be NULL. */
json_t *change_add(json_t *change, const char *key, const char *id);
void change_send(struct console *console, const json_t *change);
/* Asks yes or no first. Takes the reference. */
void change_confirm(struct console *console, json_t *change, const char *title, const char *text,
                    const char *verb);

/* Before the session is closed: waits a few seconds at most for what is still being sent. Appends
 * a line for each change that has failed meanwhile, or is still unanswered. */
void changes_finish(struct console *console, struct strv *unconfirmed);

/* Shows a job that was just submitted, selected. */
void changes_show_job(struct console *console, const char *id);
