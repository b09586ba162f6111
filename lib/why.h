/* A reason, made by the code that took the decision. The struct owns its text; a zeroed one is no
 * reason.
 *
 * Reasons speak of time ("idle 2m10s, leaves in 1m50s"). So that one does not change every second,
 * its text holds the instants, and why_render() turns them into spans when it is shown:
 *
 *     why_set(&why, "idle", "idle " WHY_SINCE ", leaves in " WHY_UNTIL, since_ms, leaves_ms); */
#pragma once

#include <inttypes.h>
#include <jansson.h>
#include <stdbool.h>

#include "lib/buf.h"

#define WHY_SINCE "\036%" PRId64 ";"
#define WHY_UNTIL "\037%" PRId64 ";"

struct why {
    char code[23];
    bool is_shared;
    char *text;
};

/* Both return whether the reason changed. */
bool why_set(struct why *why, const char *code, const char *format, ...) PRINTF_LIKE(3, 4);
bool why_copy(struct why *why, const struct why *from);
bool why_is(const struct why *why, const char *code);
void why_clear(struct why *why);
/* As why_copy(), for a reason that very many hold: equal texts are kept once. Not thread-safe. */
bool why_share(struct why *why, const struct why *from);

void why_render(struct buf *out, const char *text, int64_t now_ms);

/* {"code", "text"}, or null for no reason. With `now_ms` WHY_UNRENDERED the instants stay in. */
enum { WHY_UNRENDERED = 0 };
json_t *why_to_json(const struct why *why, int64_t now_ms);
void why_from_json(struct why *why, const json_t *object);
