#include "config/runtime_env.h"

#include <stdlib.h>
#include <string.h>

#include "config/document.h"
#include "config/secrets.h"
#include "lib/text.h"

enum { LEAST_QUERY_BYTES = 8 };

static bool is_text_list(const json_t *list)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!json_is_string(json_array_get(list, i)))
            return false;
    return json_is_array(list);
}

bool runtime_env_is_uri(const char *text)
{
    size_t length = strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789");
    return length && text_starts_with(text + length, "://");
}

/* Ray refuses some of these only when a node fetches them. Which schemes exist is left to it. */
static int check_uri(const char *key, const char *text, bool may_be_wheel, struct error *error)
{
    if (!*text)
        return error_usage(error, "%s has an empty path", key);
    if (!runtime_env_is_uri(text))
        return 0;
    char *path = xstrndup(text, strcspn(text, "?#"));
    bool is_archive =
        text_ends_with(path, ".zip") || (may_be_wheel && text_ends_with(path, ".whl"));
    free(path);
    return is_archive ? 0
                      : error_usage(error, "a URI in %s must name a .zip%s file", key,
                                    may_be_wheel ? " or .whl" : "");
}

static int check_folder(const char *key, json_t *value, struct error *error)
{
    if (!json_is_string(value))
        return error_usage(error, "%s must be a directory, a .zip file or a URI", key);
    return check_uri(key, json_string_value(value), false, error);
}

static int check_list(const char *key, json_t *value, struct error *error)
{
    return is_text_list(value)
               ? 0
               : error_usage(error, "%s must be a list of texts, as in [\"a\", \"b\"]", key);
}

static int check_modules(const char *key, json_t *value, struct error *error)
{
    int result = check_list(key, value, error);
    for (size_t i = 0; result == 0 && i < json_array_size(value); i++)
        result = check_uri(key, json_string_value(json_array_get(value, i)), true, error);
    return result;
}

static int check_variables(const char *key, json_t *variables, struct error *error)
{
    if (!json_is_object(variables))
        return error_usage(error, "%s must be a map, with NAME: \"VALUE\" for each variable", key);
    const char *name;
    json_t *value;
    json_object_foreach (variables, name, value) {
        if (!*name || strchr(name, '='))
            return error_usage(error, "a name in %s is empty or holds '='; write NAME: \"VALUE\"",
                               key);
        if (!json_is_string(value) && name[strcspn(name, ": \t\"'")]) /* it holds the value */
            return error_usage(error,
                               "a variable in %s has no value; write NAME: \"VALUE\", with a space "
                               "after the colon",
                               key);
        if (!json_is_string(value))
            return error_usage(error, "the value of %s in %s must be text; put it in quotes", name,
                               key);
    }
    return 0;
}

static int check_requirements(const char *key, json_t *value, struct error *error)
{
    const json_t *packages = json_is_object(value) ? json_object_get(value, "packages") : value;
    if (json_is_string(packages) || is_text_list(packages))
        return 0;
    return error_usage(error,
                       "%s must be a list of requirements, the name of a file of them, or a map "
                       "with one of those under `packages`",
                       key);
}

static int check_conda(const char *key, json_t *value, struct error *error)
{
    if (json_is_string(value) || json_is_object(value))
        return 0;
    return error_usage(error,
                       "%s must be an environment's name, a .yml file, or a map such as "
                       "{dependencies: [numpy]}",
                       key);
}

static const struct known_key {
    const char *name;
    int (*check)(const char *key, json_t *value, struct error *error);
} known_keys[] = {
    {"working_dir", check_folder}, {"py_modules", check_modules},
    {"excludes", check_list},      {"env_vars", check_variables},
    {"pip", check_requirements},   {"uv", check_requirements},
    {"conda", check_conda},        {"config", NULL},
    {"container", NULL},           {"image_uri", NULL},
    {"py_executable", NULL},       {"worker_process_setup_hook", NULL},
};

static int check_key(const char *key, json_t *value, struct strv *warnings, struct error *error)
{
    struct nearest nearest = {.word = key};
    for (const struct known_key *known = known_keys; known < known_keys + ARRAY_COUNT(known_keys);
         known++) {
        if (text_equal(key, known->name))
            return known->check ? known->check(key, value, error) : 0;
        text_nearest_offer(&nearest, known->name);
    }
    if (nearest.best)
        strv_addf(warnings, "Ray ignores '%s' in a runtime environment; did you mean %s?", key,
                  nearest.best);
    else if (!key[strspn(key, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_")])
        strv_addf(warnings,
                  "Ray ignores '%s' in a runtime environment; to set a variable, indent it under "
                  "env_vars",
                  key);
    return 0;
}

static int check_together(const json_t *env, struct error *error)
{
    if (!!json_object_get(env, "pip") + !!json_object_get(env, "uv") +
            !!json_object_get(env, "conda") >
        1)
        return error_usage(error, "give only one of pip, uv and conda; a conda environment can "
                                  "list pip's packages among its dependencies");
    return 0;
}

int runtime_env_check(json_t *env, struct strv *warnings, struct error *error)
{
    if (!json_is_object(env))
        return error_usage(error, "a runtime environment is a map, with keys such as pip and "
                                  "env_vars");
    const char *key;
    json_t *value;
    void *spare;
    json_object_foreach_safe (env, spare, key, value) {
        if (!json_is_null(value) && check_key(key, value, warnings, error) < 0)
            return -1;
        if (json_is_null(value) || (json_is_array(value) && !json_array_size(value)))
            json_object_del(env, key);
    }
    return check_together(env, error);
}

static int read_requirements(json_t *env, const char *key, struct error *error)
{
    bool is_map = json_is_object(json_object_get(env, key));
    json_t *owner = is_map ? json_object_get(env, key) : env;
    const char *member = is_map ? "packages" : key, *path = json_get_text(owner, member, NULL);
    if (path) {
        json_t *lines = document_load_lines(path, error);
        if (!lines)
            return error_prefix(error, "%s names a file of requirements, unless it is a list", key);
        json_set(owner, member, lines);
    }
    if (!json_array_size(json_object_get(owner, member)))
        json_object_del(env, key);
    return 0;
}

static int read_conda(json_t *env, struct error *error)
{
    const char *path = json_get_text(env, "conda", "");
    if (!text_ends_with(path, ".yml") && !text_ends_with(path, ".yaml"))
        return 0;
    json_t *content = document_load(path, error);
    if (!content)
        return error_prefix(error, "conda");
    int result = json_is_object(content)
                     ? 0
                     : error_usage(error, "conda: %s must be a map, with `dependencies`", path);
    json_set(env, "conda", content);
    return result;
}

int runtime_env_read_files(json_t *env, struct error *error)
{
    if (read_requirements(env, "pip", error) < 0 || read_requirements(env, "uv", error) < 0)
        return -1;
    return read_conda(env, error);
}

/* Its working_dir and its py_modules, in an array. */
static json_t *sources_of(const json_t *env)
{
    json_t *sources = json_array();
    json_array_append(sources, json_object_get(env, "working_dir"));
    json_array_extend(sources, json_object_get(env, "py_modules"));
    return sources;
}

json_t *runtime_env_packages(const json_t *env)
{
    json_t *packages = sources_of(env);
    for (size_t i = json_array_size(packages); i-- > 0;)
        if (!json_is_object(json_array_get(packages, i)))
            json_array_remove(packages, i);
    return packages;
}

char *runtime_env_name_keys(const json_t *env)
{
    struct strv keys = {0};
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)env, key, value)
        if (!text_equal(key, "env_vars"))
            strv_add(&keys, key);
    char *names = keys.count ? strv_join(&keys, ", ") : NULL;
    strv_free(&keys);
    return names;
}

/* A signed URL is a password by its query. */
static void add_query(const char *uri, struct strv *known)
{
    const char *query = strchr(uri, '?');
    if (query && strlen(query + 1) >= LEAST_QUERY_BYTES)
        strv_add(known, query + 1);
}

void runtime_env_uri_secrets(const json_t *env, struct strv *known)
{
    struct strv found = {0};
    json_t *sources = sources_of(env), *source;
    size_t i;
    json_array_foreach (sources, i, source) {
        if (!json_is_string(source))
            continue;
        secrets_gather(source, &found);
        add_query(json_string_value(source), known);
    }
    strv_extend(known, &found);
    /* Ray names a folder after the whole URI, with _ for its punctuation. */
    for (i = 0; i < found.count; i++) {
        for (char *at = found.items[i]; (at = strpbrk(at, "/:@+ ().")); at++)
            *at = '_';
        if (!strv_has(known, found.items[i]))
            strv_add(known, found.items[i]);
    }
    strv_free(&found);
    json_decref(sources);
}

void runtime_env_secrets(const json_t *env, struct strv *known)
{
    runtime_env_uri_secrets(env, known);
    if (env)
        secrets_gather(env, known);
}

/* A package is shown by its name. */
static json_t *source_masked(const json_t *source, const struct strv *known)
{
    const char *uri = json_string_value(source);
    char *text = secrets_mask(uri ? uri : json_get_text(source, "name", ""), known);
    json_t *masked = json_text(text);
    free(text);
    return masked;
}

json_t *runtime_env_masked(const json_t *env)
{
    struct strv known = {0};
    runtime_env_uri_secrets(env, &known);
    json_t *masked = secrets_mask_json(env), *value;
    const char *name;
    size_t i;
    json_object_foreach (json_object_get(env, "env_vars"), name, value)
        json_set_text(json_object_get(masked, "env_vars"), name, SECRETS_MASK);
    if ((value = json_object_get(env, "working_dir")))
        json_set(masked, "working_dir", source_masked(value, &known));
    json_array_foreach (json_object_get(env, "py_modules"), i, value)
        json_array_set_new(json_object_get(masked, "py_modules"), i, source_masked(value, &known));
    strv_free(&known);
    return masked;
}
