#include "core/head/engine/ray/output.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "config/secrets.h"

/* # stands for a run of digits. */
static const char first_line[] =
    "#-#-# #:#:#,#\tINFO job_manager.py:# -- Runtime env is setting up.\n";
enum { MAX_DIGITS = 6 };

/* Ray goes on to print both environments. No later byte of this is like its first. */
#define CLASH "Failed to merge the Job's runtime env {"
#define CLASH_END                                                                                  \
    SECRETS_MASK "} with that of ray.init(), since both have the same key. raytop settles that "   \
                 "unless the command replaces PYTHONPATH: write PYTHONPATH=DIR:$PYTHONPATH"

void ray_output_init(struct ray_output *output, const char *submission, const char *entrypoint)
{
    *output = (struct ray_output){
        .banner = xasprintf("Running entrypoint for job %s: %s\n", submission, entrypoint)};
}

static void drop_first_line(struct ray_output *output)
{
    const char *text = buf_text(&output->held);
    size_t at = 0;
    for (const char *wanted = first_line; *wanted; wanted++) {
        size_t start = at;
        if (*wanted != '#')
            at += text[at] == *wanted;
        while (*wanted == '#' && at - start < MAX_DIGITS && isdigit((unsigned char)text[at]))
            at++;
        if (at == start) {
            output->is_past_first_line = at < output->held.length;
            return;
        }
    }
    buf_consume(&output->held, at);
    output->is_past_first_line = true;
}

/* The length of the secret at `text`; 0 if there is none, or more than `left` if one may follow. */
static size_t secret_length(const struct strv *secrets, const char *text, size_t left, bool is_end)
{
    size_t longest = 0;
    for (size_t i = 0; i < secrets->count; i++) {
        size_t length = strlen(secrets->items[i]);
        if (length > longest && (length <= left || !is_end) &&
            memcmp(text, secrets->items[i], length < left ? length : left) == 0)
            longest = length;
    }
    return longest;
}

static void mask(struct ray_output *output, bool is_end, struct buf *out)
{
    struct buf *text = &output->unmasked;
    size_t at = 0;
    while (at < text->length) {
        size_t length = secret_length(&output->secrets, text->data + at, text->length - at, is_end);
        if (length > text->length - at)
            break;
        if (length)
            buf_add_text(out, SECRETS_MASK);
        else
            buf_add_char(out, text->data[at]);
        at += length ? length : 1;
    }
    if (at)
        buf_consume(text, at);
}

/* Nothing is held back: the start of the line passes, and only the rest is replaced. */
static void add_without_clash(struct ray_output *output, const char *at, size_t length,
                              struct buf *out)
{
    const char *end = at + length, *kept = at;
    size_t *matched = &output->clash_length;
    while (at < end) {
        if (*matched == strlen(CLASH)) {
            if (!(kept = at = memchr(at, '\n', (size_t)(end - at))))
                return;
            *matched = 0;
        }
        if (!*matched && !(at = memchr(at, *CLASH, (size_t)(end - at))))
            break;
        *matched = *at == CLASH[*matched] ? *matched + 1 : *at == *CLASH;
        at++;
        if (*matched == strlen(CLASH)) {
            buf_add(out, kept, (size_t)(at - kept));
            buf_add_text(out, CLASH_END);
            kept = at;
        }
    }
    buf_add(out, kept, (size_t)(end - kept));
}

static void release(struct ray_output *output, size_t length, struct buf *out)
{
    if (length == 0)
        return;
    add_without_clash(output, output->held.data, length,
                      output->secrets.count ? &output->unmasked : out);
    buf_consume(&output->held, length);
    mask(output, false, out);
}

/* Ray writes the banner after it has started the job, so it may come anywhere, mid-line too. */
static void drop_banner(struct ray_output *output, struct buf *out)
{
    const char *text = buf_text(&output->held);
    size_t length = strlen(output->banner);
    for (const char *at = text, *end = text + output->held.length;
         (at = memchr(at, *output->banner, (size_t)(end - at))); at++) {
        size_t left = (size_t)(end - at);
        if (memcmp(at, output->banner, left < length ? left : length) != 0)
            continue;
        release(output, (size_t)(at - text), out);
        if (left >= length) {
            buf_consume(&output->held, length);
            xstrset(&output->banner, NULL);
        }
        return;
    }
    release(output, output->held.length, out);
}

void ray_output_add(struct ray_output *output, const char *bytes, size_t length, struct buf *out)
{
    buf_add(&output->held, bytes, length);
    if (!output->is_past_first_line)
        drop_first_line(output);
    if (output->is_past_first_line && output->banner)
        drop_banner(output, out);
    if (!output->banner)
        release(output, output->held.length, out);
}

void ray_output_finish(struct ray_output *output, struct buf *out)
{
    release(output, output->held.length, out);
    mask(output, true, out);
}

void ray_output_free(struct ray_output *output)
{
    free(output->banner);
    buf_free(&output->held);
    buf_free(&output->unmasked);
    strv_free(&output->secrets);
    *output = (struct ray_output){0};
}
