/* Shell completion. Each shell's script is a few lines that ask this command for the candidates, so
 * they come from the command table of the raytop that is installed. */
#include <stdio.h>
#include <string.h>

#include "core/protocol/cluster_record.h"
#include "lib/text.h"
#include "tui/command/command.h"

static const char *const scripts[][2] = {
    {"bash", "_raytop() {\n"
             "  mapfile -t COMPREPLY < <(\"$1\" completion --words -- "
             "\"${COMP_WORDS[@]:1:COMP_CWORD}\" 2>/dev/null | cut -f1)\n"
             "}\n"
             "complete -o default -F _raytop raytop\n"},
    {"zsh",
     "#compdef raytop\n"
     "local -a found\n"
     "found=(${(f)\"$($words[1] completion --words -- \"${(@)words[2,CURRENT]}\" 2>/dev/null)\"})\n"
     "found=(\"${(@)found/$'\\t'/:}\")\n"
     "_describe raytop found\n"
     "_files\n"},
    {"fish", "complete -c raytop -a '(set -l word (commandline -ct); raytop completion --words -- "
             "(commandline -opc)[2..] \"$word\" 2>/dev/null)'\n"},
};

static void offer(const char *typed, const char *word, const char *help)
{
    if (text_starts_with(word, typed))
        printf("%s\t%s\n", word, help);
}

static void offer_option(void *typed, const struct option_spec *option)
{
    char word[64];
    snprintf(word, sizeof word, "--%s", option->name);
    offer(typed, word, option->help);
}

/* `before` is the word ahead of the one being typed, which may be a two-word command's first. */
static bool offer_second_words(const char *before, const char *typed)
{
    bool found = false;
    for (const struct command *const *each = commands; *each; each++) {
        if (command_is_in_group(*each, before)) {
            offer(typed, (*each)->name + strlen(before) + 1, (*each)->summary);
            found = true;
        }
    }
    return found;
}

static void offer_commands(const char *typed)
{
    char last[64] = "";
    for (const struct command *const *each = commands; *each; each++) {
        char word[sizeof last];
        snprintf(word, sizeof word, "%.*s", (int)strcspn((*each)->name, " "), (*each)->name);
        if (!text_equal(word, last))
            offer(typed, word, (*each)->summary);
        if ((*each)->alias && *typed)
            offer(typed, (*each)->alias, (*each)->summary);
        memcpy(last, word, sizeof last);
    }
}

static void offer_clusters(const char *typed)
{
    struct strv names = {0};
    cluster_record_list(&names);
    for (size_t i = 0; i < names.count; i++)
        offer(typed, names.items[i], "a cluster");
    strv_free(&names);
}

static void complete(const struct invocation *invocation)
{
    const struct strv *words = &invocation->args;
    size_t last = words->count - 1;
    char *typed = words->items[last];
    const struct command *command = NULL;
    for (size_t i = 0; i < last; i++) {
        if (text_equal(words->items[i], "--"))
            return;
        char two[128];
        snprintf(two, sizeof two, "%s %s", words->items[i], words->items[i + 1]);
        if (!command && !(command = command_find(two)))
            command = command_find(words->items[i]);
    }
    if (typed[0] == '-') {
        command_each_option(command ? command : invocation->console, offer_option, typed);
    } else if (!last || !offer_second_words(words->items[last - 1], typed)) {
        if (!command)
            offer_commands(typed);
        if (!command || !(command->flags & COMMAND_NO_CLUSTER))
            offer_clusters(typed);
    }
}

static int run(struct invocation *invocation, struct error *error)
{
    if (option_given(invocation, "words")) {
        complete(invocation);
        return 0;
    }
    for (size_t i = 0; i < ARRAY_COUNT(scripts); i++)
        if (text_equal(invocation->args.items[0], scripts[i][0]))
            return fputs(scripts[i][1], stdout) < 0;
    return error_usage(error, "there is completion for bash, zsh and fish, not for '%s'",
                       invocation->args.items[0]);
}

static const struct option_spec options[] = {
    {"words", 0, NULL, "for the scripts: print what may complete the last of the arguments", false},
    {0},
};

const struct command command_completion = {
    .name = "completion",
    .arguments = "bash|zsh|fish",
    .summary = "Print a shell's completion script",
    .details = "`make install` installs all three. Where bash or fish does not find its own:\n"
               "  source <(raytop completion bash)\n"
               "  raytop completion fish | source\n"
               "For zsh, add PREFIX/share/zsh/site-functions to fpath before compinit.",
    .options = options,
    .min_args = 1,
    .max_args = COMMAND_ANY_COUNT,
    .flags = COMMAND_READS_ONLY | COMMAND_NO_CLUSTER,
    .run = run,
};
