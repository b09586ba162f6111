/* From the words of a command line to an invocation. */
#include "tui/command/command.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "core/protocol/cluster_record.h"
#include "lib/files.h"
#include "lib/text.h"

struct parser {
    struct invocation *invocation;
    const struct strv *words;
    size_t next;
    size_t command_at; /* where the command's name is, or past the end */
    size_t command_words;
};

struct lookup {
    const char *name;
    char letter;
    const struct option_spec *found;
    struct nearest nearest;
};

static void consider(void *data, const struct option_spec *option)
{
    struct lookup *lookup = data;
    if (lookup->name ? text_equal(option->name, lookup->name) : option->letter == lookup->letter) {
        if (!lookup->found)
            lookup->found = option;
    } else if (lookup->name) {
        text_nearest_offer(&lookup->nearest, option->name);
    }
}

static bool is_option(const char *word)
{
    return word[0] == '-' && word[1] && !isdigit((unsigned char)word[1]);
}

static int take_value(struct parser *parser, const struct option_spec *option, const char *attached,
                      struct error *error)
{
    json_t *options = parser->invocation->options;
    if (!option->value) {
        json_set_bool(options, option->name, true);
        return attached ? error_usage(error, "--%s takes no value", option->name) : 0;
    }
    const char *value = attached;
    if (!value && parser->next < parser->words->count)
        value = parser->words->items[parser->next++];
    if (!value || (!attached && text_equal(value, "--")))
        return error_usage(error, "--%s needs a value: --%s %s", option->name, option->name,
                           option->value);
    /* Kept as the bytes that they are; this JSON is never written out. */
    json_t *text = json_string_nocheck(value);
    if (option->repeats)
        json_append(options, option->name, text);
    else
        json_set(options, option->name, text);
    return 0;
}

static int refuse_option(const struct parser *parser, const char *dashes, const char *name,
                         const char *nearest, struct error *error)
{
    const struct command *command = parser->invocation->command;
    const char *owner = parser->command_words ? command->name : "";
    const char *instead = command_refusal(command, name);
    if (instead)
        return error_usage(error, "raytop does not take Ray's --%s: %s", name, instead);
    if (nearest)
        return error_usage(error, "unknown option %s%s; did you mean --%s?", dashes, name, nearest);
    return error_usage(error, "unknown option %s%s; see `raytop %s%s--help`%s", dashes, name, owner,
                       *owner ? " " : "",
                       command && command->arguments && text_starts_with(command->arguments, "--")
                           ? ". The command to run and its own options go after --"
                           : "");
}

static int take_long(struct parser *parser, const char *word, struct error *error)
{
    const char *equals = strchr(word, '=');
    char *name = xstrndup(word, equals ? (size_t)(equals - word) : strlen(word));
    struct lookup lookup = {.name = name, .nearest.word = name};
    command_each_option(parser->invocation->command, consider, &lookup);
    int result = lookup.found ? take_value(parser, lookup.found, equals ? equals + 1 : NULL, error)
                              : refuse_option(parser, "--", name, lookup.nearest.best, error);
    free(name);
    return result;
}

static int take_letters(struct parser *parser, const char *letters, struct error *error)
{
    for (const char *at = letters; *at; at++) {
        struct lookup lookup = {.letter = *at};
        command_each_option(parser->invocation->command, consider, &lookup);
        if (!lookup.found)
            return refuse_option(parser, "-", (char[]){*at, '\0'}, NULL, error);
        if (lookup.found->value)
            return take_value(parser, lookup.found, at[1] ? at + 1 : NULL, error);
        take_value(parser, lookup.found, NULL, error);
    }
    return 0;
}

static bool is_known_cluster(const char *word)
{
    return cluster_record_exists(word) || text_equal(word, TARGET_HERE);
}

static int refuse_command(const char *word, struct error *error)
{
    struct nearest nearest = {.word = word};
    struct strv longer = {0};
    for (const struct command *const *each = commands; *each; each++) {
        const char *name = (*each)->name;
        text_nearest_offer(&nearest, name);
        if (command_is_in_group(*each, word))
            strv_addf(&longer, "`%s`", name);
    }
    char *choices = strv_join(&longer, " or ");
    if (longer.count || nearest.best)
        error_format(error, ERROR_USAGE, "unknown command '%s'; did you mean %s?", word,
                     longer.count ? choices : nearest.best);
    else
        error_format(error, ERROR_USAGE,
                     "'%s' is not a command, a YAML file or a known cluster; `raytop --help` lists "
                     "the commands",
                     word);
    free(choices);
    strv_free(&longer);
    return -1;
}

/* Of the options that may stand before a command, or without one. */
static bool takes_value(const struct command *console, const char *word)
{
    for (const struct option_spec *option = console ? console->options : NULL;
         option && option->name; option++)
        if (option->value && word[1] == '-' && text_equal(word + 2, option->name))
            return true;
    return text_equal(word, "--address") || (word[1] == '-' && command_refusal(NULL, word + 2));
}

/* The first word from `at` on that is not an option; the count if there is none before `--`. */
static size_t skip_options(const struct parser *parser, size_t at)
{
    const struct strv *words = parser->words;
    for (; at < words->count && !text_equal(words->items[at], "--"); at++) {
        if (!is_option(words->items[at]))
            return at;
        at += takes_value(parser->invocation->console, words->items[at]);
    }
    return words->count;
}

static const struct command *command_at(const struct strv *words, size_t at, size_t *length)
{
    if (at == words->count)
        return NULL;
    char *two =
        xasprintf("%s %s", words->items[at], at + 1 < words->count ? words->items[at + 1] : "");
    const struct command *longer = command_find(two);
    free(two);
    *length = longer ? 2 : 1;
    if (longer)
        return longer;
    char *name = xstrdup(words->items[at]);
    for (char *line; (line = strchr(name, '_'));) /* Ray also has rsync_up and the like */
        *line = '-';
    const struct command *command = command_find(name);
    free(name);
    return command;
}

/* The command is the first or second word that is not an option; before it can only be a cluster,
 * which may be named like a command. */
static int find_command(struct parser *parser, struct error *error)
{
    const struct strv *words = parser->words;
    bool has_cluster = false;
    for (size_t i = skip_options(parser, 0); i < words->count; i = skip_options(parser, i + 1)) {
        const char *word = words->items[i];
        size_t length, ignored;
        const struct command *command = command_at(words, i, &length);
        if (command && (has_cluster || length > 1 ||
                        !command_at(words, skip_options(parser, i + 1), &ignored) ||
                        !is_known_cluster(word))) {
            parser->invocation->command = command;
            parser->command_at = i;
            parser->command_words = length;
            return 0;
        }
        if (command_is_group(word) && i + 2 == words->count &&
            (text_equal(words->items[i + 1], "--help") || text_equal(words->items[i + 1], "-h"))) {
            parser->invocation->command = command_find("help");
            strv_add(&parser->invocation->args, word);
            parser->next = words->count;
            return 0;
        }
        bool is_cluster = target_is_file(word) || strchr(word, '/') || is_known_cluster(word) ||
                          file_is_regular(word);
        if (has_cluster || !is_cluster)
            return refuse_command(word, error);
        has_cluster = true;
    }
    return 0;
}

static bool names_cluster(const struct parser *parser, const char *word)
{
    const struct invocation *invocation = parser->invocation;
    const struct command *command = invocation->command;
    if (invocation->cluster || invocation->args.count)
        return false;
    if (parser->next <= parser->command_at)
        return true;
    if (command->flags & COMMAND_NO_CLUSTER)
        return false;
    if (target_is_file(word) || command->max_args == 0)
        return true;
    /* `logs train` is the job even if a cluster has that name; `logs train 7` is the cluster. */
    bool has_more = !command->min_args;
    for (size_t i = parser->next; i < parser->words->count; i++)
        has_more |= !is_option(parser->words->items[i]) ||
                    (command->args_options && text_equal(parser->words->items[i], "--mine"));
    return has_more && is_known_cluster(word);
}

/* How many words the option of Ray's at `at` takes up; 0 if there is none. Only a plain spelling
 * counts, since any other word may be meant for the user's program. */
static size_t ray_option_length(const struct parser *parser, size_t at)
{
    const struct command *command = parser->invocation->command;
    const char *word = parser->words->items[at];
    if (!is_option(word))
        return 0;
    bool is_long = word[1] == '-';
    char *name = is_long ? xstrndup(word + 2, strcspn(word + 2, "=")) : NULL;
    struct lookup lookup = {.name = name, .letter = word[1], .nearest.word = name};
    command_each_ray_option(command, consider, &lookup);
    bool is_refused = name && command->refusals && command_refusal(command, name);
    free(name);
    if (!lookup.found)
        return is_refused;
    if (!lookup.found->value)
        return is_long || !word[1 + strspn(word + 1, (char[]){word[1], '\0'})];
    const char *attached = is_long ? strchr(word, '=') : word[2] ? word + 1 : NULL;
    const char *value = attached ? attached + 1 : parser->words->items[at + 1];
    bool takes_port = text_equal(lookup.found->value, "PORT");
    if (!value || (takes_port ? !text_parse_int(value, &(int64_t){0}) : attached && !is_long))
        return 0;
    return attached ? 1 : 2;
}

static int take_option(struct parser *parser, struct error *error)
{
    const char *word = parser->words->items[parser->next++];
    return word[1] == '-' ? take_long(parser, word + 2, error)
                          : take_letters(parser, word + 1, error);
}

/* A line that was typed for Ray names the cluster's file, and may have options after the command
 * or script. */
static bool names_file(const struct invocation *invocation)
{
    return invocation->cluster && target_is_file(invocation->cluster);
}

static int take_script_args(struct parser *parser, struct error *error)
{
    const struct strv *words = parser->words;
    while (parser->next < words->count && !text_equal(words->items[parser->next], "--")) {
        if (names_file(parser->invocation) && ray_option_length(parser, parser->next)) {
            if (take_option(parser, error) < 0)
                return -1;
        } else if (names_file(parser->invocation)) {
            strv_add(&parser->invocation->args, words->items[parser->next++]);
        } else {
            return 0;
        }
    }
    parser->next += parser->next < words->count;
    return 0;
}

/* Ray's command is one word. What follows it is the program's, unless all of it is Ray's. */
static bool has_only_ray_options_left(const struct parser *parser)
{
    const struct invocation *invocation = parser->invocation;
    if (invocation->command->flags & COMMAND_RUNS_SCRIPT ||
        !(names_file(invocation) || strchr(invocation->args.items[0], ' ')))
        return false;
    for (size_t at = parser->next, length; at < parser->words->count; at += length)
        if (!(length = ray_option_length(parser, at)))
            return false;
    return true;
}

static int take_words(struct parser *parser, struct error *error)
{
    struct invocation *invocation = parser->invocation;
    bool only_args = false;
    while (parser->next < parser->words->count) {
        if (parser->next == parser->command_at) {
            parser->next += parser->command_words;
            continue;
        }
        const char *word = parser->words->items[parser->next];
        if (!only_args && is_option(word) && !text_equal(word, "--")) {
            if (take_option(parser, error) < 0)
                return -1;
            continue;
        }
        parser->next++;
        if (only_args) {
            strv_add(&invocation->args, word);
        } else if (text_equal(word, "--")) {
            only_args = invocation->args_follow_dashes = true;
        } else if (names_cluster(parser, word)) {
            invocation->cluster = xstrdup(word);
        } else {
            strv_add(&invocation->args, word);
            only_args = invocation->command && invocation->command->flags & COMMAND_RUNS_ARGS &&
                        !has_only_ray_options_left(parser);
            if (invocation_has_script(invocation) && take_script_args(parser, error) < 0)
                return -1;
        }
    }
    return 0;
}

static int check_logging(const struct invocation *invocation, struct error *error)
{
    if (option_choice(invocation, "log-style", (const char *[]){"auto", "pretty", "record", NULL},
                      error) < 0)
        return -1;
    return option_choice(invocation, "log-color", (const char *[]){"auto", "true", "false", NULL},
                         error);
}

static bool has_stand_in(const struct invocation *invocation)
{
    for (const char *const *name = invocation->command->args_options; name && *name; name++)
        if (option_given(invocation, *name))
            return true;
    return false;
}

static int check_args(const struct invocation *invocation, struct error *error)
{
    const struct command *command = invocation->command;
    if (!command || option_given(invocation, "help") || option_given(invocation, "version"))
        return 0;
    size_t count = invocation->args.count;
    if (count < (size_t)command->min_args && !has_stand_in(invocation) &&
        !(command->flags & COMMAND_ARGS_OR_CLUSTER && invocation->cluster))
        return error_usage(error, "something is missing: raytop %s %s", command->name,
                           command->arguments);
    if (command->max_args != COMMAND_ANY_COUNT && count > (size_t)command->max_args)
        return error_usage(error, "'%s' is one argument too many; see `raytop %s --help`",
                           invocation->args.items[command->max_args], command->name);
    if ((invocation->cluster || option_given(invocation, "cluster-name")) && invocation->address)
        return error_usage(error, "give a cluster or --address, not both");
    return check_logging(invocation, error);
}

int invocation_parse(struct invocation *invocation, const struct strv *words,
                     const struct command *fallback, struct error *error)
{
    *invocation =
        (struct invocation){.command = fallback, .console = fallback, .options = json_object()};
    struct parser parser = {.invocation = invocation, .words = words, .command_at = words->count};
    if (find_command(&parser, error) < 0 || take_words(&parser, error) < 0)
        return -1;
    invocation->batch = option_given(invocation, "batch");
    invocation->json = option_given(invocation, "json");
    invocation->address = xstrdup(option_text(invocation, "address"));
    return check_args(invocation, error);
}
