#include "lib/why.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lib/json.h"
#include "lib/shared.h"
#include "lib/text.h"

bool why_set(struct why *why, const char *code, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text = xvasprintf(format, args);
    va_end(args);
    struct why fresh = {.text = text};
    snprintf(fresh.code, sizeof fresh.code, "%s", code);
    bool changed = !why_is(why, fresh.code) || !text_equal(why->text, text);
    why_clear(why);
    *why = fresh;
    return changed;
}

static bool take_from(struct why *why, const struct why *from, bool is_shared)
{
    if (text_equal(why->text, from->text) && why_is(why, from->code))
        return false;
    struct why fresh = *from;
    fresh.is_shared = is_shared;
    fresh.text =
        is_shared ? (char *)shared_hold(from->text, strlen(from->text) + 1) : xstrdup(from->text);
    why_clear(why);
    *why = fresh;
    return true;
}

bool why_copy(struct why *why, const struct why *from)
{
    return take_from(why, from, false);
}

bool why_share(struct why *why, const struct why *from)
{
    return take_from(why, from, from->text != NULL);
}

bool why_is(const struct why *why, const char *code)
{
    return strcmp(why->code, code) == 0;
}

void why_clear(struct why *why)
{
    if (why->is_shared)
        shared_drop(why->text);
    else
        free(why->text);
    *why = (struct why){0};
}

void why_render(struct buf *out, const char *text, int64_t now_ms)
{
    for (;;) {
        size_t plain = strcspn(text, "\036\037");
        buf_add(out, text, plain);
        text += plain;
        if (!*text)
            return;
        bool is_past = *text++ == '\036';
        size_t digits = strspn(text, "0123456789");
        if (digits > 15 || text[digits] != ';')
            continue;
        int64_t instant_ms = strtoll(text, NULL, 10);
        int64_t span_ms = is_past ? now_ms - instant_ms : instant_ms - now_ms + 999;
        buf_add_text(out, text_duration(span_ms / 1000 * 1000).text);
        text += digits + 1;
    }
}

json_t *why_to_json(const struct why *why, int64_t now_ms)
{
    if (!why->text)
        return json_null();
    struct buf text = {0};
    if (now_ms != WHY_UNRENDERED)
        why_render(&text, why->text, now_ms);
    json_t *object = json_object();
    json_set_text(object, "code", why->code);
    json_set_text(object, "text", text.data ? text.data : why->text);
    buf_free(&text);
    return object;
}

void why_from_json(struct why *why, const json_t *object)
{
    const char *text = json_get_text(object, "text", NULL);
    if (text)
        why_set(why, json_get_text(object, "code", ""), "%s", text);
    else
        why_clear(why);
}
