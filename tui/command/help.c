#include "tui/command/help.h"

#include <string.h>

#include "lib/text.h"

enum { WIDTH = 80, COMMAND_COLUMN = 18, OPTION_COLUMN = 26, LINE_COLUMN = 28 };

/* commands.def, in which the nth entry with neither text stands for the nth command. */
static const struct entry {
    const char *topic, *line;
} entries[] = {
#define TOPIC(title) {title, NULL},
#define LINE(text) {NULL, text},
#define COMMAND(name) {NULL, NULL},
#include "tui/command/commands.def"
};

/* Goes on from `column`, breaking lines between words and starting the next ones at `indent`. */
static void wrap(FILE *out, const char *text, int column, int indent)
{
    if (column > indent - 2 && indent) {
        fputc('\n', out);
        column = 0;
    }
    for (bool is_first = true; *text; is_first = false) {
        int length = (int)strcspn(text, " \n");
        if (!is_first && column > indent && column + 1 + length > WIDTH) {
            fputc('\n', out);
            column = 0;
        }
        int gap = column < indent ? indent - column : column > 0;
        column += fprintf(out, "%*s%.*s", gap, "", length, text);
        text += length;
        if (*text == '\n') {
            int spaces = (int)strspn(++text, " ");
            fprintf(out, "\n%*s", spaces > 0 ? spaces - 1 : 0, "");
            column = spaces > 0 ? spaces - 1 : 0;
            text += spaces;
        } else if (*text) {
            text++;
        }
    }
    fputc('\n', out);
}

static void write_option(void *data, const struct option_spec *option)
{
    FILE *out = data;
    int column = option->letter ? fprintf(out, "  -%c, ", option->letter) : fprintf(out, "      ");
    column += fprintf(out, "--%s%s%s", option->name, option->value ? " " : "",
                      option->value ? option->value : "");
    struct buf help = {0};
    buf_printf(&help, "%s%s", option->help, option->repeats ? " (may be repeated)" : "");
    wrap(out, help.data, column, OPTION_COLUMN);
    buf_free(&help);
}

void help_usage(struct buf *out, const struct command *command)
{
    buf_printf(out, "raytop %s%s [OPTIONS]%s%s", command->name,
               command->flags & COMMAND_NO_CLUSTER ? "" : " [CLUSTER]",
               command->arguments ? " " : "", command->arguments ? command->arguments : "");
}

void help_command(FILE *out, const struct command *command)
{
    struct buf usage = {0};
    help_usage(&usage, command);
    fprintf(out, "Usage: %s\n\n", usage.data);
    buf_free(&usage);
    wrap(out, command->summary, 0, 0);
    if (command->details) {
        fputc('\n', out);
        wrap(out, command->details, 0, 0);
    }
    if (command->alias)
        fprintf(out, "\nAlso: raytop %s\n", command->alias);
    fputs("\nOptions:\n", out);
    command_each_option(command, write_option, out);
    if (command->refusals)
        fputs("\nRay's options that are refused:\n", out);
    for (const struct refusal *each = command->refusals; each && each->name; each++)
        wrap(out, each->instead, fprintf(out, "      --%s", each->name), OPTION_COLUMN);
}

void help_group(FILE *out, const char *word)
{
    fprintf(out, "Usage: raytop %s COMMAND [CLUSTER] [OPTIONS] ...\n\nCommands:\n", word);
    for (const struct command *const *each = commands; *each; each++)
        if (command_is_in_group(*each, word))
            wrap(out, (*each)->summary, fprintf(out, "  %s", (*each)->name), COMMAND_COLUMN);
    fprintf(out, "\n`raytop %s COMMAND --help` says more about each.\n", word);
}

/* Commands with the same first word give it once: task run|wait. */
static void write_line(FILE *out, const char *text, const struct command *const *first,
                       size_t count)
{
    int column = fprintf(out, "  %s", first[0]->name);
    for (size_t i = 1; i < count; i++) {
        const char *name = first[i]->name;
        size_t shared = strcspn(name, " ") + 1;
        bool continues = name[shared - 1] && strncmp(name, first[i - 1]->name, shared) == 0;
        column += fprintf(out, "%s%s", continues ? "|" : ", ", continues ? name + shared : name);
    }
    wrap(out, text, column, LINE_COLUMN);
}

static void write_commands(FILE *out, bool is_whole)
{
    const struct entry *end = entries + ARRAY_COUNT(entries);
    const struct command *const *next = commands;
    for (const struct entry *entry = entries; entry < end; entry++) {
        size_t count = 0;
        while (entry + count + 1 < end && !entry[count + 1].topic && !entry[count + 1].line)
            count++;
        if (entry->topic)
            fprintf(out, "\n%s:\n", entry->topic);
        else if (!is_whole)
            write_line(out, entry->line, next, count);
        for (size_t i = 0; is_whole && i < count; i++)
            wrap(out, next[i]->summary, fprintf(out, "  %s", next[i]->name), COMMAND_COLUMN);
        entry += count;
        next += count;
    }
}

void help_overview(FILE *out, const struct command *console, bool is_whole)
{
    fputs("raytop launches a cluster from a Ray cluster file, runs jobs, and shows it live.\n"
          "Usage: raytop COMMAND [CLUSTER] ...   run a command; --batch never prompts\n",
          out);
    if (console)
        fputs("       raytop [CLUSTER]               open the console\n"
              "       raytop --address URL           open the console on any running Ray\n",
              out);
    fputs("CLUSTER is a YAML file or a cluster's name; with one cluster, leave it out.\n", out);
    write_commands(out, is_whole);
    if (!is_whole) {
        fputs("\nFor options and more, run `raytop COMMAND --help` or `raytop help --all`.\n", out);
        return;
    }
    fputs("\nOptions:\n", out);
    command_each_option(console, write_option, out);
    fputs("\nWithout a CLUSTER, raytop uses $RAYTOP_CLUSTER, else ./cluster.yaml, else the\n"
          "only running cluster. `raytop COMMAND --help` says more about each command.\n"
          "Exit status: 0 done, 1 failed, 2 wrong usage or file, 3 cluster not reachable.\n",
          out);
}
