/* Manual pages, made from the command table. */
#include <stdlib.h>
#include <string.h>

#include "lib/files.h"
#include "tui/command/help.h"

/* Text as text: roff gives a meaning to backslashes, hyphens, and a dot or quote that starts a
 * line. */
static void add_roff(struct buf *out, const char *text)
{
    for (const char *at = text; *at; at++) {
        if (out->length && out->data[out->length - 1] == '\n' && strchr(".'", *at))
            buf_add_text(out, "\\&");
        if (strchr("\\-'`", *at))
            buf_add_text(out, *at == '\\'  ? "\\e"
                              : *at == '-' ? "\\-"
                              : *at == '`' ? "\\(ga"
                                           : "\\(aq");
        else if (*at == '\n')
            buf_add_text(out, "\n.br\n");
        else
            buf_add_char(out, *at);
    }
}

static void add_line(struct buf *out, const char *request, const char *text)
{
    buf_add_text(out, request);
    add_roff(out, text);
    buf_add_char(out, '\n');
}

static void add_option(void *out, const struct option_spec *option)
{
    buf_add_text(out, ".TP\n\\fB");
    if (option->letter)
        buf_printf(out, "\\-%c\\fR, \\fB", option->letter);
    buf_add_text(out, "\\-\\-");
    add_roff(out, option->name);
    add_line(out, "\\fR \\fI", option->value ? option->value : "");
    add_line(out, "\\fR", option->help);
}

static char *page_name(const struct command *command)
{
    char *name = xasprintf("raytop-%s", command->name);
    for (char *space; (space = strchr(name, ' '));)
        *space = '-';
    return name;
}

static void add_heading(struct buf *out, const char *name, const char *summary)
{
    buf_printf(out, ".TH %s 1 \"\" \"raytop %s\"\n.SH NAME\n", name, PACKAGE_VERSION);
    add_roff(out, name);
    add_line(out, " \\- ", summary);
}

static void command_page(struct buf *out, const char *name, const struct command *command)
{
    struct buf usage = {0};
    help_usage(&usage, command);
    add_heading(out, name, command->summary);
    add_line(out, ".SH SYNOPSIS\n", usage.data);
    buf_free(&usage);
    if (command->details)
        add_line(out, ".SH DESCRIPTION\n", command->details);
    buf_add_text(out, ".SH OPTIONS\n");
    command_each_option(command, add_option, out);
    if (command->refusals)
        buf_add_text(out, ".SH OPTIONS OF RAY THAT ARE REFUSED\n");
    for (const struct refusal *each = command->refusals; each && each->name; each++)
        add_option(out, &(struct option_spec){.name = each->name, .help = each->instead});
    buf_add_text(out, ".SH SEE ALSO\n.BR raytop (1)\n");
}

static void main_page(struct buf *out, const struct command *console)
{
    add_heading(out, "raytop", "launch a cluster, watch it live and run jobs on it");
    add_line(out, ".SH SYNOPSIS\n",
             "raytop [CLUSTER]\nraytop --address http://HOST:8265\nraytop COMMAND [CLUSTER] ...\n"
             "raytop [CLUSTER] --batch COMMAND ...");
    add_line(
        out, ".SH DESCRIPTION\n",
        "Without a command, raytop opens the console. CLUSTER is a Ray cluster file or a known "
        "cluster's name. Left out, it is $RAYTOP_CLUSTER, else ./cluster.yaml, else the only "
        "running cluster.");
    buf_add_text(out, ".SH COMMANDS\n");
    for (const struct command *const *each = commands; *each; each++) {
        char *name = page_name(*each);
        buf_add_text(out, ".TP\n.BR ");
        add_roff(out, name);
        add_line(out, " (1)\n", (*each)->summary);
        free(name);
    }
    buf_add_text(out, ".SH OPTIONS\n");
    command_each_option(console, add_option, out);
    add_line(out, ".SH ENVIRONMENT\n.TP\n.B RAYTOP_HOME\n",
             "Where state is kept; by default $XDG_STATE_HOME/raytop.");
    add_line(out, ".TP\n.B RAYTOP_CLUSTER\n", "The cluster, where none is named.");
    add_line(out, ".TP\n.B RAY_ADDRESS\n",
             "A running Ray, as for --address. `status` and the `job` commands use it unless a "
             "cluster is named; the others, only where there is no cluster.");
    add_line(out, ".TP\n.B RAY_API_SERVER_ADDRESS\n", "The same, for the `job` commands alone.");
    add_line(out, ".TP\n.B RAY_JOB_HEADERS\n", "HTTP headers for Ray's dashboard, as JSON.");
    add_line(out, ".SH EXIT STATUS\n",
             "0 done; 1 failed; 2 wrong usage or an invalid file; 3 the cluster is not running or "
             "cannot be reached. Commands that wait for a job exit with the job's own status.");
}

static int save(const char *folder, const char *name, struct buf *page, struct error *error)
{
    char *path = xasprintf("%s/%s.1", folder, name);
    int result = file_replace(path, page->data, page->length, 0644, error);
    free(path);
    buf_free(page);
    return result;
}

static int run(struct invocation *invocation, struct error *error)
{
    const char *folder = invocation->args.items[0];
    struct buf page = {0};
    main_page(&page, invocation->console);
    int result = save(folder, "raytop", &page, error);
    for (const struct command *const *each = commands; *each && result == 0; each++) {
        char *name = page_name(*each);
        command_page(&page, name, *each);
        result = save(folder, name, &page, error);
        free(name);
    }
    return result;
}

const struct command command_manual = {
    .name = "manual",
    .arguments = "DIR",
    .summary = "Write the manual pages into a directory",
    .min_args = 1,
    .max_args = 1,
    .flags = COMMAND_NO_CLUSTER,
    .run = run,
};
