#include "tui/console/settings.h"

#include <stdlib.h>

#include "lib/files.h"
#include "lib/paths.h"
#include "tui/console/input.h"

/* The place of `word` among the `name` members of an array of structs, or -1. */
static int choose(const char *word, const char *what, const char *const *first_name, size_t stride,
                  size_t count, struct error *error)
{
    struct strv known = {0};
    struct nearest nearest = {.word = word};
    int found = -1;
    for (size_t i = 0; i < count; i++) {
        strv_add(&known, *(const char *const *)((const char *)first_name + i * stride));
        text_nearest_offer(&nearest, known.items[i]);
        if (text_equal(known.items[i], word))
            found = (int)i;
    }
    char *list = strv_join(&known, ", ");
    if (found < 0 && nearest.best)
        error_format(error, ERROR_USAGE, "there is no %s `%s`; did you mean `%s`?", what, word,
                     nearest.best);
    else if (found < 0)
        error_format(error, ERROR_USAGE, "there is no %s `%s`; choose from %s", what, word, list);
    free(list);
    strv_free(&known);
    return found;
}

#define CHOOSE(word, what, array, count, error)                                                    \
    choose(word, what, &(array)->name, sizeof *(array), count, error)

static int read_key(struct settings *settings, char **words, size_t count, struct error *error)
{
    int index = CHOOSE(words[0], "action", actions + 1, ACTION_COUNT - 1, error);
    if (index < 0)
        return -1;
    uint32_t keys[KEYMAP_MAX_KEYS];
    if (--count > KEYMAP_MAX_KEYS)
        return error_usage(error, "an action has at most %d keys", KEYMAP_MAX_KEYS);
    for (size_t i = 0; i < count; i++)
        if (!input_parse_key(words[i + 1], &keys[i]))
            return error_usage(error, "`%s` is no key; write one like x, Ctrl-X, Space or PgDn",
                               words[i + 1]);
    keymap_bind(&settings->keymap, (enum action)(index + 1), keys, count);
    return 0;
}

static int read_columns(struct settings *settings, char **words, size_t count, struct error *error)
{
    int table = CHOOSE(words[0], "table", table_kinds, TABLE_COUNT, error);
    if (table < 0)
        return -1;
    if (--count == 0 || count > TABLE_MAX_COLUMNS)
        return error_usage(error, "name 1 to %d columns after the table", TABLE_MAX_COLUMNS);
    const struct column *columns = table_kinds[table].columns;
    size_t known = 0;
    while (columns[known].name)
        known++;
    for (size_t i = 0; i < count; i++) {
        int column = CHOOSE(words[i + 1], "column", columns, known, error);
        if (column < 0)
            return -1;
        settings->columns[table][i] = &columns[column];
    }
    settings->column_counts[table] = (int)count;
    return 0;
}

struct word {
    const char *name;
};

int settings_choose_theme(struct settings *settings, const char *name, struct error *error)
{
    static const struct word themes[] = {{"auto"}, {"dark"}, {"light"}};
    int index = CHOOSE(name, "theme", themes, ARRAY_COUNT(themes), error);
    if (index < 0)
        return -1;
    settings->background = (enum background)index;
    return 0;
}

static int read_theme(struct settings *settings, char **words, size_t count, struct error *error)
{
    return settings_choose_theme(settings, words[0], error);
}

static int read_switch(bool *flag, bool when_on, const char *word, struct error *error)
{
    static const struct word values[] = {{"off"}, {"on"}};
    int index = CHOOSE(word, "value", values, ARRAY_COUNT(values), error);
    *flag = (index == 1) == when_on;
    return index < 0 ? -1 : 0;
}

static int read_mouse(struct settings *settings, char **words, size_t count, struct error *error)
{
    return read_switch(&settings->no_mouse, false, words[0], error);
}

static int read_ascii(struct settings *settings, char **words, size_t count, struct error *error)
{
    return read_switch(&settings->ascii, true, words[0], error);
}

static const struct setting {
    const char *name;
    const char *usage;
    bool takes_many;
    int (*read)(struct settings *settings, char **words, size_t count, struct error *error);
} known_settings[] = {
    {"key", "ACTION KEY…", true, read_key},
    {"columns", "TABLE COLUMN…", true, read_columns},
    {"theme", "auto|dark|light", false, read_theme},
    {"mouse", "on|off", false, read_mouse},
    {"ascii", "on|off", false, read_ascii},
};

static int read_words(struct settings *settings, const struct strv *words, struct error *error)
{
    if (words->count == 0 || words->items[0][0] == '#')
        return 0;
    int index =
        CHOOSE(words->items[0], "setting", known_settings, ARRAY_COUNT(known_settings), error);
    if (index < 0)
        return -1;
    const struct setting *setting = &known_settings[index];
    if (words->count < 2 || (words->count > 2 && !setting->takes_many))
        return error_usage(error, "write `%s %s`", setting->name, setting->usage);
    return setting->read(settings, words->items + 1, words->count - 1, error);
}

int settings_parse(struct settings *settings, const char *text, struct error *error)
{
    char *copy = xstrdup(text), *lines = copy;
    int result = 0;
    for (int number = 1; lines && result == 0; number++) {
        struct strv words = {0};
        char *rest = NULL;
        for (char *word = strtok_r(strsep(&lines, "\n"), " \t\r", &rest); word;
             word = strtok_r(NULL, " \t\r", &rest))
            strv_add(&words, word);
        if (read_words(settings, &words, error) < 0)
            result = error_prefix(error, "line %d", number);
        strv_free(&words);
    }
    free(copy);
    return result;
}

int settings_load(struct settings *settings, struct error *error)
{
    *settings = (struct settings){0};
    keymap_init(&settings->keymap);
    const char *config_home = env_value("XDG_CONFIG_HOME");
    char *folder = path_expand(config_home ? config_home : "~/.config", NULL);
    char *path = xasprintf("%s/raytop/console.conf", folder);
    struct buf text = {0};
    int result = file_exists(path) ? file_read(path, SETTINGS_MAX_BYTES, &text, error) : 0;
    if (result == 0 && settings_parse(settings, buf_text(&text), error) < 0)
        result = error_prefix(error, "%s", path);
    buf_free(&text);
    free(path);
    free(folder);
    return result;
}

void settings_apply_columns(const struct settings *settings, struct model *model)
{
    for (size_t id = 0; id < TABLE_COUNT; id++) {
        struct table *table = &model->tables[id];
        if (!settings->column_counts[id])
            continue;
        memcpy(table->columns, settings->columns[id], sizeof table->columns);
        table->column_count = settings->column_counts[id];
        table->columns_chosen = true;
    }
}
