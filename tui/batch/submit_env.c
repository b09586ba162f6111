#include "tui/batch/submit_env.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "config/document.h"
#include "config/runtime_env.h"
#include "core/client/transfer.h"
#include "lib/files.h"
#include "lib/paths.h"
#include "lib/spawn.h"
#include "lib/text.h"
#include "tui/batch/left_out.h"

/* The parser's own words are left out, since they quote the text. */
json_t *option_object(const struct invocation *invocation, const char *name, struct error *error)
{
    const char *text = option_text(invocation, name);
    json_error_t fault = {0};
    json_t *object = text ? json_loads(text, JSON_DECODE_ANY, &fault) : json_object();
    if (json_is_object(object))
        return object;
    if (object)
        error_format(error, ERROR_USAGE, "--%s takes a JSON object, as in '{\"KEY\": \"VALUE\"}'",
                     name);
    else
        error_format(error, ERROR_USAGE,
                     "--%s is not JSON at character %d; write it as in '{\"KEY\": \"VALUE\"}'",
                     name, fault.position);
    json_decref(object);
    return NULL;
}

json_t *submit_env_read(const struct invocation *invocation, struct strv *warnings,
                        struct error *error)
{
    const char *file = option_text(invocation, "runtime-env");
    const char *folder = option_text(invocation, "working-dir");
    if (file && option_given(invocation, "runtime-env-json")) {
        error_format(error, ERROR_USAGE, "give --runtime-env or --runtime-env-json, but not both");
        return NULL;
    }
    if (file && *file == '{' && !file_exists(file)) {
        error_format(error, ERROR_USAGE,
                     "--runtime-env takes a file; give JSON itself to --runtime-env-json");
        return NULL;
    }
    json_t *env =
        file ? document_load(file, error) : option_object(invocation, "runtime-env-json", error);
    if (json_is_null(env))
        env = json_object();
    if (folder && json_get_text(env, "working_dir", NULL) &&
        !json_has_text(env, "working_dir", folder))
        strv_add(warnings,
                 "--working-dir takes the place of the runtime environment's working_dir");
    if (folder && json_is_object(env))
        json_set_text(env, "working_dir", folder);
    if (env && runtime_env_check(env, warnings, error) < 0) {
        if (file)
            error_format_prefix(error, "%s", file);
        json_decref(env);
        env = NULL;
    }
    return env;
}

struct sending {
    struct invocation *invocation;
    struct tree_options options;
};

static int send_snapshot(const struct sending *sending, const char *folder, json_t *body,
                         struct error *error)
{
    struct invocation *invocation = sending->invocation;
    struct tree_options options = sending->options;
    struct strv excludes = {0}, left_out = {0};
    struct hash hash;
    option_list(invocation, "exclude", &excludes);
    options.excludes = &excludes;
    options.left_out = &left_out;
    int result = invocation_client(invocation, error) ? 0 : -1;
    while (result == 0 &&
           transfer_snapshot(invocation->client, folder, &options, &hash, error) < 0) {
        strv_free(&left_out);
        result = invocation_reconnect(invocation, error);
    }
    if (result == 0) {
        json_set_text(body, "snapshot", hash.text);
        left_out_report(&left_out);
    }
    strv_free(&left_out);
    strv_free(&excludes);
    return result;
}

/* Python imports a folder by the name under which it was given, though that may be a link's. */
static char *package_name_of(const char *path, bool is_folder)
{
    char *whole = path_expand(path, NULL), *tidy = path_tidy(whole), *real = realpath(path, NULL);
    const char *named = real && text_ends_with(tidy, "/..") ? real : tidy;
    char *name = xasprintf("%s%s", strrchr(named, '/') + 1, is_folder ? "/" : "");
    free(real);
    free(tidy);
    free(whole);
    return name;
}

static json_t *send_package(const struct sending *sending, const char *path, bool is_folder,
                            struct error *error)
{
    struct invocation *invocation = sending->invocation;
    struct tree_options options = sending->options;
    struct hash hash;
    options.without_times = true;
    int result = invocation_client(invocation, error) ? 0 : -1;
    while (result == 0 && transfer_for_job(invocation->client, path, &options, &hash, error) < 0)
        result = invocation_reconnect(invocation, error);
    if (result < 0)
        return NULL;
    char *name = package_name_of(path, is_folder);
    json_t *package = json_pack("{ssso}", "tree", hash.text, "name", json_text(name));
    free(name);
    return package;
}

static char *local_path(const json_t *source)
{
    char *text = json_bytes(source), *path = NULL;
    if (text && !runtime_env_is_uri(text))
        path = *text == '~' && !file_exists(text) ? path_expand(text, NULL) : xstrdup(text);
    free(text);
    return path;
}

static int check_module(const char *path, struct error *error)
{
    struct stat file;
    if (stat(path, &file) < 0)
        return error_usage(
            error,
            "cannot use %s in py_modules: %s; paths start from the directory in which you "
            "submit",
            path, strerror(errno));
    if (!S_ISDIR(file.st_mode) && !text_ends_with(path, ".py") && !text_ends_with(path, ".whl"))
        return error_usage(
            error, "cannot use %s in py_modules, which takes directories, .py files and wheels",
            path);
    return 0;
}

static bool is_zip(const char *path)
{
    return text_ends_with(path, ".zip") && file_is_regular(path);
}

int submit_env_prepare(json_t *env, const struct invocation *invocation, struct error *error)
{
    const json_t *modules = json_object_get(env, "py_modules");
    int result = runtime_env_read_files(env, error);
    for (size_t i = 0; i < json_array_size(modules) && result == 0; i++) {
        char *path = local_path(json_array_get(modules, i));
        result = path ? check_module(path, error) : 0;
        free(path);
    }
    char *folder = local_path(json_object_get(env, "working_dir"));
    if (result == 0 && folder && !is_zip(folder))
        result = transfer_check_folder(folder, error);
    else if (result == 0 && option_given(invocation, "exclude"))
        result = error_usage(error, "--exclude leaves files out of --working-dir, which is not %s",
                             json_object_get(env, "working_dir") ? "a directory" : "given");
    free(folder);
    return result;
}

static int send_modules(const struct sending *sending, json_t *modules, struct error *error)
{
    int result = 0;
    for (size_t i = 0; i < json_array_size(modules) && result == 0; i++) {
        char *path = local_path(json_array_get(modules, i));
        if (path)
            result = json_array_set_new(modules, i,
                                        send_package(sending, path, !file_is_regular(path), error));
        free(path);
    }
    return result;
}

static int send_folder(const struct sending *sending, json_t *body, json_t *env,
                       struct error *error)
{
    char *path = local_path(json_object_get(env, "working_dir"));
    int result = 0;
    if (path && is_zip(path)) {
        result = json_object_set_new(env, "working_dir", send_package(sending, path, false, error));
    } else if (path) {
        json_object_del(env, "working_dir");
        result = send_snapshot(sending, path, body, error);
    }
    free(path);
    return result;
}

/* Only a value that names other variables is left for the node to expand. The rest are as --env. */
static void move_variables(json_t *body, json_t *env)
{
    json_t *variables = json_object_get(env, "env_vars"), *value;
    struct strv all = {0};
    const char *name;
    void *spare;
    json_to_strv(json_object_get(body, "env"), &all);
    json_object_foreach_safe (variables, spare, name, value) {
        bool is_given = env_get(all.items, name);
        bool is_plain = !strchr(json_string_value(value), '$');
        if (is_plain && !is_given)
            strv_set_env(&all, name, json_string_value(value));
        if (is_plain || is_given)
            json_object_del(variables, name);
    }
    if (!json_object_size(variables))
        json_object_del(env, "env_vars");
    json_set(body, "env", json_from_strv(&all));
    strv_free(&all);
}

int submit_env_send(json_t *body, json_t *env, struct invocation *invocation, struct error *error)
{
    struct strv ignores = {0};
    struct sending sending = {
        invocation,
        {.ignores = &ignores,
         .spares_git_ignored = text_equal(env_value("RAY_RUNTIME_ENV_IGNORE_GITIGNORE"), "1")}};
    json_to_strv(json_object_get(env, "excludes"), &ignores);
    json_object_del(env, "excludes");
    move_variables(body, env);
    int result = send_modules(&sending, json_object_get(env, "py_modules"), error);
    if (result == 0)
        result = send_folder(&sending, body, env, error);
    if (json_object_size(env))
        json_set(body, "runtime_env", json_incref(env));
    strv_free(&ignores);
    return result;
}
