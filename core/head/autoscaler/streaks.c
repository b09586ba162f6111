/* A driver that waits for each task before it submits the next shows its demand one node at a time,
 * and pays for a whole start each time. This notices, and says what to do about it. */
#include <stdlib.h>

#include "core/head/autoscaler/private.h"

enum { LENGTH_TO_TELL = 3, IN_A_ROW_MS = 20 * 60 * 1000, SHOWN_MS = 10 * 60 * 1000 };

static struct streak *streak_of(struct streaks *streaks, const struct resources *shape)
{
    struct streak *oldest = streaks->items;
    for (struct streak *each = streaks->items; each < streaks->items + STREAKS_MAX_SHAPES; each++) {
        if (each->count && resources_equal(&each->shape, shape))
            return each;
        if (each->last_ms < oldest->last_ms)
            oldest = each;
    }
    *oldest = (struct streak){.shape = resources_copy(shape)};
    return oldest;
}

static char *advice(const struct streak *streak)
{
    struct buf text = {0};
    buf_add_text(&text, "work of ");
    resources_describe(&text, &streak->shape);
    buf_printf(&text,
               " has brought up one node at a time, %d times in a row, because no more of it was "
               "waiting. If more is to come, submit it all before waiting for any, or ask for the "
               "capacity at once with `raytop request`",
               streak->count);
    return buf_take(&text);
}

void streaks_note(struct autoscaler *autoscaler)
{
    int64_t now_ms = autoscaler->cluster.now_ms;
    for (size_t i = 0; i < autoscaler->plan.launch_count; i++) {
        const struct plan_launch *launch = &autoscaler->plan.launches[i];
        if (launch->demand == PLAN_NONE)
            continue;
        const struct demand *demand = &autoscaler->cluster.demands.items[launch->demand];
        const struct plan_answer *answer = &autoscaler->plan.answers[launch->demand];
        if (demand->request)
            autoscaler->streaks = (struct streaks){0};
        if (demand->request || autoscaler->cluster.types[launch->type].failures.message)
            continue;
        struct streak *streak = streak_of(&autoscaler->streaks, &demand->shape);
        if (now_ms - streak->last_ms > IN_A_ROW_MS)
            streak->count = 0;
        streak->count = answer->starting == 1 && !answer->unmet ? streak->count + 1 : 0;
        streak->last_ms = now_ms;
        if (streak->count == LENGTH_TO_TELL) {
            char *text = advice(streak);
            core_event(autoscaler->core, EVENT_INFO, "one_at_a_time", NULL, NULL, "%s", text);
            free(text);
        }
    }
}

void streaks_add_notes(const struct streaks *streaks, json_t *notes, int64_t now_ms)
{
    for (const struct streak *each = streaks->items; each < streaks->items + STREAKS_MAX_SHAPES;
         each++) {
        if (each->count < LENGTH_TO_TELL || now_ms - each->last_ms > SHOWN_MS)
            continue;
        char *text = advice(each);
        json_array_append_new(
            notes, json_pack("{ssso}", "code", "one_at_a_time", "text", json_text(text)));
        free(text);
    }
}
