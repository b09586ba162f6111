/* The half of job_spec.h that keeps a spec small, and frees it. */
#include "core/model/state/job_spec.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <uthash.h>

#include "core/model/state/shapes.h"
#include "lib/hashtab.h"
#include "lib/json.h"

struct held_options {
    struct job_options options;
    size_t sharers; /* 0 while they are one spec's own, and not in the table */
    unsigned hash;  /* of their JSON text */
    struct hashtab_link link;
};

static struct hashtab shared_options;

static struct held_options *held_by(const struct job_spec *spec)
{
    return CONTAINER_OF(spec->options, struct held_options, options);
}

static struct hashtab_key hash_of(const struct hashtab_link *link)
{
    const struct held_options *held = CONTAINER_OF(link, struct held_options, link);
    return (struct hashtab_key){&held->hash, sizeof held->hash};
}

struct job_options *job_spec_options(struct job_spec *spec)
{
    if (!spec->options) {
        struct held_options *held = xcalloc(1, sizeof *held);
        spec->options = &held->options;
    }
    assert(!held_by(spec)->sharers);
    return &held_by(spec)->options;
}

static void drop_options(struct held_options *held)
{
    if (held->sharers && --held->sharers)
        return;
    if (hashtab_find(&shared_options, hash_of, hash_of(&held->link)) == &held->link)
        hashtab_remove(&shared_options, hash_of, &held->link);
    job_options_free(&held->options);
    free(held);
}

static void write_options(struct buf *text, const struct job_options *options)
{
    json_t *object = job_options_to_brief_json(options);
    json_write(text, object);
    json_decref(object);
}

/* Options whose hash others already have stay the spec's own. */
static void share_options(struct job_spec *spec)
{
    struct held_options *own = held_by(spec);
    struct buf text = {0}, known_text = {0};
    write_options(&text, spec->options);
    HASH_VALUE(text.data, text.length, own->hash);
    struct hashtab_link *link = hashtab_find(&shared_options, hash_of, hash_of(&own->link));
    if (link) {
        struct held_options *known = CONTAINER_OF(link, struct held_options, link);
        write_options(&known_text, &known->options);
        if (strcmp(buf_text(&text), buf_text(&known_text)) == 0) {
            known->sharers++;
            spec->options = &known->options;
            drop_options(own);
        }
    } else {
        own->sharers = 1;
        hashtab_add(&shared_options, hash_of, &own->link);
    }
    buf_free(&text);
    buf_free(&known_text);
}

/* A list that has an array has room in it, unless that array begins a block of packed texts. */
static bool is_packed(const struct job_spec *spec)
{
    return spec->command.items && !spec->command.capacity;
}

static size_t size_of(const char *text)
{
    return text ? strlen(text) + 1 : 0;
}

/* Moves a text to `*end`, which then lies past it. */
static char *move_text(char **end, char *text)
{
    char *moved = text ? *end : NULL;
    if (text)
        *end = stpcpy(moved, text) + 1;
    free(text);
    return moved;
}

static void pack_texts(struct job_spec *spec)
{
    size_t count = spec->command.count;
    size_t size = (count + 1) * sizeof(char *) + size_of(spec->name) + size_of(spec->user) +
                  size_of(spec->token);
    for (size_t i = 0; i < count; i++)
        size += size_of(spec->command.items[i]);
    char **words = xmalloc(size), *end = (char *)(words + count + 1);
    for (size_t i = 0; i < count; i++)
        words[i] = move_text(&end, spec->command.items[i]);
    words[count] = NULL;
    free(spec->command.items);
    spec->command = (struct strv){.items = words, .count = count};
    spec->name = move_text(&end, spec->name);
    spec->user = move_text(&end, spec->user);
    spec->token = move_text(&end, spec->token);
}

void job_spec_seal(struct job_spec *spec)
{
    assert(!is_packed(spec));
    pack_texts(spec);
    if (!spec->resources)
        shapes_set(&spec->resources, &(struct resources){0});
    if (!job_spec_options(spec)->submission_id && !job_spec_has_long_array(spec))
        share_options(spec);
}

void job_spec_free(struct job_spec *spec)
{
    if (is_packed(spec)) {
        free(spec->command.items);
    } else {
        strv_free(&spec->command);
        free(spec->name);
        free(spec->user);
        free(spec->token);
    }
    shapes_set(&spec->resources, NULL);
    if (spec->options)
        drop_options(held_by(spec));
    *spec = (struct job_spec){0};
}
