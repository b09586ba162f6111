#include "tui/console/packer.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "lib/json.h"

enum {
    MAX_WORDS = 4096,
    MAX_WORD_BYTES = 512,
    SLOTS = 2 * MAX_WORDS,
    GUESSES = 128,
    OFTEN = 12, /* more times than one job's own texts come in its life */
};

/* A value starts with a number: one of these, or TAG_WORD plus a place in the dictionary. */
enum tag {
    TAG_NULL,
    TAG_FALSE,
    TAG_TRUE,
    TAG_INT,
    TAG_REAL,
    TAG_TEXT,
    TAG_ARRAY,
    TAG_OBJECT,
    TAG_WORD
};

struct packer {
    json_t *words[MAX_WORDS];
    size_t word_count;
    uint16_t slots[SLOTS]; /* by hash: a place in `words`, from 1 */
    struct {
        uint32_t hash, count;
    } sightings[SLOTS];        /* of texts that are no words yet */
    uint16_t guesses[GUESSES]; /* for each text of a value, the word that it was in the last */
    size_t text_count;
    struct buf out;
};

struct packer *packer_new(void)
{
    return xcalloc(1, sizeof(struct packer));
}

void packer_free(struct packer *packer)
{
    if (!packer)
        return;
    for (size_t i = 0; i < packer->word_count; i++)
        json_decref(packer->words[i]);
    buf_free(&packer->out);
    free(packer);
}

static uint32_t hash_of(const char *text)
{
    uint32_t hash = 2166136261U; /* FNV-1a */
    for (; *text; text++)
        hash = (hash ^ (unsigned char)*text) * 16777619U;
    return hash;
}

/* Its place in the dictionary, from 1; or 0. */
static size_t find_word(struct packer *packer, const char *text)
{
    uint32_t hash = hash_of(text), home = hash % SLOTS, slot = home;
    for (; packer->slots[slot]; slot = (slot + 1) % SLOTS)
        if (strcmp(json_string_value(packer->words[packer->slots[slot] - 1]), text) == 0)
            return packer->slots[slot];
    if (packer->sightings[home].hash != hash)
        packer->sightings[home].count = 0;
    packer->sightings[home].hash = hash;
    if (++packer->sightings[home].count < OFTEN || packer->word_count == MAX_WORDS ||
        strlen(text) > MAX_WORD_BYTES)
        return 0;
    packer->words[packer->word_count++] = json_string_nocheck(text);
    return packer->slots[slot] = (uint16_t)packer->word_count;
}

/* Seven bits to a byte, the lowest first. */
static void put_number(struct packer *packer, uint64_t number)
{
    for (; number >= 0x80; number >>= 7)
        buf_add_char(&packer->out, (char)(number | 0x80));
    buf_add_char(&packer->out, (char)number);
}

static uint64_t take_number(const unsigned char **at)
{
    uint64_t number = 0;
    for (int shift = 0;; shift += 7) {
        unsigned char byte = *(*at)++;
        number |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80)
            return number;
    }
}

static void put_text(struct packer *packer, const char *text)
{
    uint16_t *guess = &packer->guesses[packer->text_count++ % GUESSES];
    if (!*guess || strcmp(json_string_value(packer->words[*guess - 1]), text) != 0)
        *guess = (uint16_t)find_word(packer, text);
    size_t word = *guess;
    put_number(packer, word ? TAG_WORD + word - 1 : TAG_TEXT);
    if (!word)
        buf_add(&packer->out, text, strlen(text) + 1);
}

static const char *take_text(const struct packer *packer, uint64_t tag, const unsigned char **at)
{
    if (tag >= TAG_WORD)
        return json_string_value(packer->words[tag - TAG_WORD]);
    const char *text = (const char *)*at;
    *at += strlen(text) + 1;
    return text;
}

static void put_value(struct packer *packer, const json_t *value)
{
    if (json_is_string(value)) {
        put_text(packer, json_string_value(value));
    } else if (json_is_integer(value)) {
        put_number(packer, TAG_INT);
        put_number(packer, (uint64_t)json_integer_value(value));
    } else if (json_is_real(value)) {
        double real = json_real_value(value);
        put_number(packer, TAG_REAL);
        buf_add(&packer->out, &real, sizeof real);
    } else if (json_is_array(value)) {
        put_number(packer, TAG_ARRAY);
        put_number(packer, json_array_size(value));
        for (size_t i = 0; i < json_array_size(value); i++)
            put_value(packer, json_array_get(value, i));
    } else if (json_is_object(value)) {
        put_number(packer, TAG_OBJECT);
        put_number(packer, json_object_size(value));
        const char *key;
        const json_t *member;
        json_object_foreach ((json_t *)value, key, member) {
            put_text(packer, key);
            put_value(packer, member);
        }
    } else {
        put_number(packer, json_is_true(value)    ? TAG_TRUE
                           : json_is_false(value) ? TAG_FALSE
                                                  : TAG_NULL);
    }
}

/* These give `old` itself, changed if need be, or else a new reference. `old` may be NULL. */
static json_t *take_value(const struct packer *packer, const unsigned char **at, json_t *old);

static json_t *take_array(const struct packer *packer, const unsigned char **at, json_t *old)
{
    size_t count = take_number(at);
    json_t *array = json_is_array(old) ? old : json_array();
    while (json_array_size(array) > count)
        json_array_remove(array, json_array_size(array) - 1);
    for (size_t i = 0; i < count; i++) {
        json_t *was = json_array_get(array, i), *item = take_value(packer, at, was);
        if (!was)
            json_array_append_new(array, item);
        else if (item != was)
            json_array_set_new(array, i, item);
    }
    return array;
}

static json_t *take_object(const struct packer *packer, const unsigned char **at, json_t *old)
{
    json_t *object = json_is_object(old) ? old : json_object();
    void *member = json_object_iter(object);
    for (uint64_t left = take_number(at); left > 0; left--) {
        const char *key = take_text(packer, take_number(at), at);
        if (member && strcmp(key, json_object_iter_key(member)) == 0) {
            json_t *was = json_object_iter_value(member), *value = take_value(packer, at, was);
            if (value != was)
                json_object_iter_set_new(object, member, value);
            member = json_object_iter_next(object, member);
        } else {
            json_drop_members_from(object, member);
            member = NULL;
            json_object_set_new_nocheck(object, key, take_value(packer, at, NULL));
        }
    }
    json_drop_members_from(object, member);
    return object;
}

static json_t *take_value(const struct packer *packer, const unsigned char **at, json_t *old)
{
    uint64_t tag = take_number(at);
    json_int_t integer = 0;
    double real = 0;
    switch (tag) {
    case TAG_NULL:
        return json_null();
    case TAG_FALSE:
    case TAG_TRUE:
        return json_boolean(tag == TAG_TRUE);
    case TAG_INT:
        integer = (json_int_t)take_number(at);
        return json_integer_set(old, integer) == 0 ? old : json_integer(integer);
    case TAG_REAL:
        memcpy(&real, *at, sizeof real);
        *at += sizeof real;
        return json_real_set(old, real) == 0 ? old : json_real(real);
    case TAG_TEXT: /* an old one may be a word of the dictionary's, so it is never changed */
        return json_string_nocheck(take_text(packer, tag, at));
    case TAG_ARRAY:
        return take_array(packer, at, old);
    case TAG_OBJECT:
        return take_object(packer, at, old);
    default:
        return old == packer->words[tag - TAG_WORD] ? old
                                                    : json_incref(packer->words[tag - TAG_WORD]);
    }
}

unsigned char *packer_pack(struct packer *packer, const json_t *value)
{
    buf_truncate(&packer->out, 0);
    packer->text_count = 0;
    put_value(packer, value);
    return memcpy(xmalloc(packer->out.length), packer->out.data, packer->out.length);
}

json_t *packer_unpack(const struct packer *packer, const unsigned char *packed)
{
    return take_value(packer, &packed, NULL);
}

void packer_unpack_over(const struct packer *packer, const unsigned char *packed, json_t **value)
{
    json_t *old = *value;
    if ((*value = take_value(packer, &packed, old)) != old)
        json_decref(old);
}
