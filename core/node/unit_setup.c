#include "core/node/unit_setup.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/node/command.h"
#include "core/node/directory.h"
#include "core/node/gpus.h"
#include "core/node/proc.h"
#include "core/node/workdir.h"
#include "core/protocol/terminal.h"
#include "lib/files.h"
#include "lib/json.h"
#include "lib/spawn.h"
#include "lib/text.h"

void unit_note(const struct unit_spec *spec, const char *format, ...)
{
    struct buf line = {0};
    va_list args;
    va_start(args, format);
    buf_add_text(&line, "raytop: ");
    buf_vprintf(&line, format, args);
    va_end(args);
    buf_add_char(&line, '\n');
    (void)file_write_all(spec->log, line.data, line.length);
    buf_free(&line);
}

char *unit_owner(const struct unit_spec *spec)
{
    return xasprintf("%s/%s/%s", spec->self->locks, spec->self->id,
                     json_get_text(spec->unit, "id", ""));
}

int64_t job_limit(const json_t *job, const char *variable, int64_t fallback)
{
    struct strv env = {0};
    int64_t limit = 0;
    json_to_strv(json_object_get(job, "env"), &env);
    const char *text = env_get(env.items, variable);
    bool is_given = text && text_parse_bytes(text, &limit) && limit > 0;
    strv_free(&env);
    return is_given ? limit : fallback;
}

/* As in Ray, $NAME and ${NAME} give way to their values. Where none is set, ${NAME} goes and $NAME
 * stays. */
static char *expand(const char *text, const struct strv *env)
{
    struct buf out = {0};
    while (*text) {
        bool is_braced = text_starts_with(text, "${");
        const char *start = text + 1 + is_braced;
        size_t length = 0;
        while (*text == '$' && (isalnum((unsigned char)start[length]) || start[length] == '_'))
            length++;
        char *name = xstrndup(start, length);
        const char *value = length ? env_get(env->items, name) : NULL;
        if (length && (is_braced ? start[length] == '}' : value != NULL)) {
            buf_add_text(&out, value ? value : "");
            text = start + length + is_braced;
        } else {
            buf_add_char(&out, *text++);
        }
        free(name);
    }
    return buf_take(&out);
}

static void add_expanded(struct strv *env, json_t *variables)
{
    const char *name;
    json_t *value;
    json_object_foreach (variables, name, value) {
        char *text = expand(json_is_string(value) ? json_string_value(value) : "", env);
        strv_set_env(env, name, text);
        free(text);
    }
}

static void build_environment(const struct unit_spec *spec, struct unit_setup *setup)
{
    const struct this_node *self = spec->self;
    struct strv *env = &setup->env;
    uint64_t gpus = strtoull(json_get_text(spec->unit, "gpus", "0"), NULL, 16);
    struct buf devices = {0};
    this_node_environment(self, env);
    gpus_write_visible(&devices, gpus, env_get(env->items, "CUDA_VISIBLE_DEVICES"));
    const json_t *offer = json_object_get(spec->unit, "gpu_offer");
    if (offer) {
        gpu_hold_take(&setup->gpus, offer, gpus, spec->log);
        gpu_hold_rename(&setup->gpus, offer, gpus, &devices);
    }

    /* A job that holds no GPU sees none, unless its --env insists. */
    strv_set_env(env, "CUDA_VISIBLE_DEVICES", "");
    command_override_env(env, spec->job);
    add_expanded(env, json_object_get(spec->job, "env_vars"));
    strv_set_env(env, "RAYTOP_JOB_ID", json_get_text(spec->job, "job", ""));
    strv_set_env(env, "RAYTOP_USER", json_get_text(spec->job, "user", ""));
    strv_set_env(env, "RAYTOP_NODE_ID", self->node);
    strv_set_env(env, "RAYTOP_NODE_NAME", self->name);
    strv_set_env(env, "RAYTOP_CLUSTER", self->cluster);
    strv_set_env(env, "RAYTOP_SOCKET", self->socket);
    strv_set_env(env, "PWD", setup->folder);
    /* Else Python would keep its prints until it has a page of them. */
    if (!env_get(env->items, "PYTHONUNBUFFERED"))
        strv_set_env(env, "PYTHONUNBUFFERED", "1");
    command_override_env(env, spec->unit);
    if (gpus)
        strv_set_env(env, "CUDA_VISIBLE_DEVICES", buf_text(&devices));
    /* CUDA's own order is fastest first, and the indices here are nvidia-smi's. */
    if (gpus && !env_get(env->items, "CUDA_DEVICE_ORDER"))
        strv_set_env(env, "CUDA_DEVICE_ORDER", "PCI_BUS_ID");

    const char *path = env_get(env->items, "PATH");
    char *with_ours = xasprintf("%s/bin:%s", self->folder, path ? path : "/usr/bin:/bin");
    char *owner = unit_owner(spec);
    strv_set_env(env, "PATH", with_ours);
    strv_set_env(env, OWNER_VARIABLE, owner);
    free(owner);
    free(with_ours);
    buf_free(&devices);
}

static int fetch_program(const struct unit_spec *spec, const char *tree, char **program,
                         struct error *error)
{
    struct hash hash;
    if (!hash_parse(&hash, tree))
        return error_set(error, "the core named a program by something that is no hash");
    char *folder = xasprintf("%s/program.%s", spec->folder, hash.text);
    char *full = xasprintf("%s/%s", folder, *program);
    int result = this_node_unpack_once(spec->self, tree, folder, NULL, NULL, error);
    free(*program);
    *program = full;
    free(folder);
    return result;
}

static void add_terminal(const struct unit_spec *spec, struct strv *argv)
{
    strv_add(argv, spec->self->program);
    strv_add(argv, "terminal");
    strv_addf(argv, TERMINAL_SOCKET_FORMAT, spec->self->socket,
              json_get_text(spec->unit, "id", ""));
}

int unit_prepare(const struct unit_spec *spec, struct unit_setup *setup, struct error *error)
{
    const char *snapshot = json_get_text(spec->job, "snapshot", NULL);
    const char *program = json_get_text(spec->unit, "program_tree", NULL);
    *setup = (struct unit_setup){.folder = directory_choose(spec->job, spec->folder)};
    if (json_get_bool(spec->unit, "terminal"))
        add_terminal(spec, &setup->argv);
    json_to_strv(json_object_get(spec->unit, "argv"), &setup->argv);
    if (!setup->argv.count)
        return error_set(error, "it has no command");
    if (json_get_text(spec->job, "refusal", NULL))
        return error_set(error, "%s", json_get_text(spec->job, "refusal", ""));
    if (snapshot && workdir_unpack(spec->self, spec->folder, spec->job, error) < 0)
        return error_prefix(error, "its directory cannot be unpacked on %s", spec->self->name);
    if (directory_check(spec->job, setup->folder, spec->self->name, error) < 0)
        return -1;
    if (program && fetch_program(spec, program, &setup->argv.items[0], error) < 0)
        return error_prefix(error, "its program cannot be unpacked on %s", spec->self->name);
    build_environment(spec, setup);
    return 0;
}

void unit_setup_free(struct unit_setup *setup)
{
    gpu_hold_release(&setup->gpus);
    strv_free(&setup->argv);
    strv_free(&setup->env);
    free(setup->folder);
}
