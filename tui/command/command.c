/* The table of commands, and running one of them. */
#include "tui/command/command.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/client/notes.h"
#include "lib/text.h"
#include "tui/command/help.h"
#include "tui/command/print.h"

#define TOPIC(title)
#define LINE(text)
#define COMMAND(name) extern const struct command command_##name;
#include "tui/command/commands.def"
#undef COMMAND

const struct command *const commands[] = {
#define COMMAND(name) &command_##name,
#include "tui/command/commands.def"
    NULL,
};

const struct command *command_find(const char *name)
{
    for (const struct command *const *each = commands; *each; each++)
        if (text_equal((*each)->name, name) || text_equal((*each)->alias, name))
            return *each;
    return NULL;
}

bool command_is_in_group(const struct command *command, const char *word)
{
    return text_starts_with(command->name, word) && command->name[strlen(word)] == ' ';
}

bool command_is_group(const char *word)
{
    for (const struct command *const *each = commands; *each; each++)
        if (command_is_in_group(*each, word))
            return true;
    return false;
}

static const struct option_spec resource_options[] = {
    {"cpus", 0, "N", "CPUs; fractions work", false},
    {"gpus", 0, "N", "GPUs; fractions share a device", false},
    {"memory", 0, "SIZE", "memory, as in 4G", false},
    {"resource", 0, "NAME=N", "a custom resource", true},
    {0},
};

static const struct option_spec json_options[] = {
    {"json", 0, NULL, "print JSON, for programs", false},
    {0},
};

const struct option_spec common_options[] = {
    {"batch", 0, NULL, "never prompt, and print plain text", false},
    {"address", 0, "URL", "use a running Ray: http://HOST:8265, or kube://[NAMESPACE/]NAME", false},
    {"help", 'h', NULL, "show help", false},
    {"version", 0, NULL, "show the version", false},
    {0},
};

static const struct option_spec rename_options[] = {
    {"cluster-name", 'n', "NAME", "in place of the file's cluster_name", false},
    {0},
};

static const struct option_spec logging_options[] = {
    {"log-style", 0, "STYLE", "auto, pretty, or record for plain lines with no live progress",
     false},
    {"log-color", 0, "WHEN", "auto, true or false; commands print no colour in any case", false},
    {"verbose", 'v', NULL, "also say which cluster is used", false},
    {0},
};

static const struct option_spec job_options[] = {
    {"headers", 0, "JSON", "HTTP headers for Ray's dashboard; by default $RAY_JOB_HEADERS", false},
    {"verify", 0, "BOOL|PATH",
     "false accepts any certificate; or a file or directory of authorities", false},
    {0},
};

static const struct refusal common_refusals[] = {
    {"logging-level", "it sets up Python's logging, which raytop does not use. Leave it out; "
                      "`raytop events` prints what happened"},
    {"logging-format", "it sets up Python's logging, which raytop does not use. Leave it out; "
                       "`raytop events --json` prints what happened, for programs"},
    {0},
};

static void visit_list(const struct option_spec *option,
                       void (*visit)(void *data, const struct option_spec *option), void *data)
{
    for (; option && option->name; option++)
        visit(data, option);
}

void command_each_ray_option(const struct command *command,
                             void (*visit)(void *data, const struct option_spec *option),
                             void *data)
{
    visit_list(command->ray_options, visit, data);
    visit_list(command->flags & COMMAND_RENAMES ? rename_options : NULL, visit, data);
    visit_list(command->flags & COMMAND_RAY_JOB ? job_options : NULL, visit, data);
    visit_list(command->flags & COMMAND_RAY_LOGGING ? logging_options : NULL, visit, data);
}

void command_each_option(const struct command *command,
                         void (*visit)(void *data, const struct option_spec *option), void *data)
{
    if (command) {
        visit_list(command->options, visit, data);
        visit_list(command->more_options, visit, data);
        visit_list(command->flags & COMMAND_RESOURCES ? resource_options : NULL, visit, data);
        command_each_ray_option(command, visit, data);
        visit_list(command->flags & COMMAND_JSON ? json_options : NULL, visit, data);
    }
    visit_list(common_options, visit, data);
}

const char *command_refusal(const struct command *command, const char *name)
{
    const struct refusal *lists[] = {command ? command->refusals : NULL, common_refusals};
    for (size_t i = 0; i < ARRAY_COUNT(lists); i++)
        for (const struct refusal *refusal = lists[i]; refusal && refusal->name; refusal++)
            if (text_equal(refusal->name, name))
                return refusal->instead;
    return NULL;
}

static int run(struct invocation *invocation, struct error *error)
{
    const struct command *command = invocation->command, *fallback = invocation->console;
    if (option_given(invocation, "version"))
        return printf("raytop %s\n", PACKAGE_VERSION) < 0;
    if (option_given(invocation, "help")) {
        if (command && command != fallback)
            help_command(stdout, command);
        else
            help_overview(stdout, fallback, false);
        return 0;
    }
    if (!command || (command == fallback && invocation->batch))
        return error_usage(error, "name a command, as in `raytop --batch status`; `raytop --help` "
                                  "lists them");
    if (invocation_find_ray(invocation, error) < 0)
        return -1;
    int status = command->run(invocation, error);
    if (status < 0)
        invocation_is_asleep(invocation, error);
    /* `ray job` has no status of its own for a cluster that it cannot reach. */
    if (status < 0 && command->flags & COMMAND_RAY_JOB && error->kind == ERROR_UNREACHABLE)
        error->kind = ERROR_FAILED;
    return status;
}

static void send_back_to_sleep(struct invocation *invocation)
{
    const char *name = invocation->target.name;
    struct error error = {0};
    client_close(invocation->client); /* it may be in the middle of a request */
    invocation->client = NULL;
    json_t *answer = invocation_call(invocation, "STOP_WHEN_IDLE", json_object(), &error);
    if (answer)
        print_note("%s was woken for this, and goes back to sleep as soon as it is idle", name);
    else if (!invocation_is_asleep(invocation, &error))
        print_note("%s was woken for this, and its head goes on costing money: %s", name,
                   error.text);
    json_decref(answer);
}

int command_main(int argc, char **argv, const struct command *fallback)
{
    notes_open();
    struct strv words = {0};
    for (int i = 1; i < argc; i++)
        strv_add(&words, argv[i]);
    struct invocation invocation;
    struct error error = {0};
    int status = invocation_parse(&invocation, &words, fallback, &error);
    if (status == 0)
        status = run(&invocation, &error);
    if ((fflush(stdout) != 0 || ferror(stdout)) && status == 0)
        status = error_errno(&error, "cannot write the output");
    if (status < 0) {
        print_note("%s", error.text);
        status = error.kind ? (int)error.kind : ERROR_FAILED;
    }
    if (status != 0 && invocation.has_woken)
        send_back_to_sleep(&invocation);
    invocation_free(&invocation);
    strv_free(&words);
    return status;
}
