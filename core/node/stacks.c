#include "core/node/stacks.h"

#include <stdlib.h>
#include <string.h>

#include "core/node/families.h"
#include "core/node/py_spy.h"
#include "core/node/threads.h"
#include "lib/json.h"
#include "lib/spawn.h"
#include "lib/text.h"

enum { MAX_PROCESSES = 512, MAX_WORD_BYTES = 60, PY_SPY_LIMIT_MS = 10000 };

struct survey {
    const json_t *request;
    struct census census;
    struct socket_tables sockets;
    struct strv node_env;
    struct py_spy_target *targets;
    size_t target_count, target_capacity;
    json_t *answer;
};

/* The program and its script, and no other argument, since one may be a secret. */
static char *name_command(const struct strv *argv)
{
    const char *first = argv->items[0];
    if (text_starts_with(first, "ray::"))
        return xstrndup(first, MAX_WORD_BYTES);
    char *path = xstrndup(first, strcspn(first, " "));
    const char *program = basename(path), *script = NULL;
    bool is_interpreter = text_starts_with(program, "python") || text_ends_with(program, "sh");
    for (size_t i = 1; is_interpreter && i < argv->count && !script; i++) {
        const char *word = argv->items[i];
        if (*word == '-' && word[1] != '-' && strchr(word, 'c'))
            break;
        script = *word == '-' ? NULL : basename(word);
    }
    char *name = xasprintf("%.*s%s%.*s", MAX_WORD_BYTES, program, script ? " " : "", MAX_WORD_BYTES,
                           script ? script : "");
    free(path);
    return name;
}

/* torchrun starts several ranks inside what raytop knows as one. */
static void add_own_rank(const struct strv *env, json_t *process)
{
    const char *text = env->count ? env_get(env->items, "RANK") : NULL;
    int64_t rank;
    if (text && env_get(env->items, "TORCHELASTIC_RUN_ID") && text_parse_int(text, &rank))
        json_set_int(process, "rank", rank);
}

static void add_python(struct survey *survey, const struct census_entry *entry,
                       const struct strv *env, json_t *process)
{
    const char *path = survey->node_env.count ? env_get(survey->node_env.items, "PATH") : NULL;
    char *program = py_spy_find(entry, env, path);
    if (program)
        *ARRAY_PUSH(survey->targets, survey->target_count, survey->target_capacity) =
            (struct py_spy_target){entry->pid, program, process,
                                   json_get_bool(survey->request, "has_container")};
    else
        json_set_text(process, "note",
                      "py-spy is not beside the job's Python or on its PATH; `pip install py-spy` "
                      "gives Python's stacks");
}

static void add_process(struct survey *survey, const struct family *family, pid_t pid)
{
    const struct census_entry *entry = census_find(&survey->census, pid);
    bool is_brief = json_get_bool(survey->request, "is_brief");
    if (json_array_size(json_object_get(survey->answer, "processes")) >= MAX_PROCESSES) {
        json_set_int(survey->answer, "left_out", json_get_int(survey->answer, "left_out", 0) + 1);
        return;
    }
    json_t *process = json_pack("{si so}", "pid", (int)pid, "owner", family_describe(family));
    if (!entry || !threads_describe(pid, &survey->sockets, is_brief, process)) {
        json_decref(process);
        return;
    }
    struct strv env = {0};
    char *command = name_command(&entry->argv);
    census_environment(entry, &env);
    json_set_int(process, "parent", entry->parent);
    json_set_text(process, "command", command);
    add_own_rank(&env, process);
    if (!is_brief && py_spy_applies(entry))
        add_python(survey, entry, &env, process);
    json_append(survey->answer, "processes", process);
    strv_free(&env);
    free(command);
}

static bool is_wanted(const json_t *request, const struct families *families,
                      const struct family *family)
{
    pid_t pid = (pid_t)json_get_int(request, "pid", 0);
    const char *unit = json_get_text(request, "unit", NULL);
    if (pid)
        return families_find(families, pid) == family;
    if (unit)
        return json_has_text(family->owner, "unit", unit);
    return family_is_among(family, json_object_get(request, "names"));
}

json_t *stacks_take(const struct this_node *self, const json_t *request)
{
    struct survey survey = {.request = request, .answer = json_object()};
    struct families *families = families_open(self);
    const struct family *first = families_scan(families);
    census_take(&survey.census);
    listeners_read(&survey.sockets.listeners);
    listeners_read_peers(&survey.sockets.peers);
    this_node_environment(self, &survey.node_env);
    for (const struct family *family = first; family; family = family->next)
        for (size_t i = 0; i < family->count && is_wanted(request, families, family); i++)
            add_process(&survey, family, family->members[i].pid);
    py_spy_run(survey.targets, survey.target_count, PY_SPY_LIMIT_MS);

    for (size_t i = 0; i < survey.target_count; i++)
        free(survey.targets[i].program);
    free(survey.targets);
    strv_free(&survey.node_env);
    listeners_free(&survey.sockets.peers);
    listeners_free(&survey.sockets.listeners);
    census_free(&survey.census);
    families_close(families);
    return survey.answer;
}
