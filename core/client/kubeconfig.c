#include "core/client/kubeconfig.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "config/kube_address.h"
#include "lib/files.h"
#include "lib/json.h"
#include "lib/paths.h"
#include "lib/spawn.h"

#define POD_NAMESPACE_FILE "/var/run/secrets/kubernetes.io/serviceaccount/namespace"

enum { MAX_NAMESPACE_BYTES = 256 };

/* The output may hold a login helper's secrets, so no error repeats it. */
static json_t *view(const char *context, struct error *error)
{
    char *flag = context ? xasprintf("--context=%s", context) : NULL;
    const char *argv[] = {"kubectl", "config", "view", "--minify", "--output=json", flag, NULL};
    struct buf output = {0}, errors = {0};
    int status = spawn_run(&(struct spawn){.argv = (char *const *)argv}, &output, &errors, error);
    json_t *config = status == 0 ? json_loads(buf_text(&output), 0, NULL) : NULL;
    if (status < 0)
        error_format_prefix(error, KUBE_SCHEME " needs kubectl on your PATH");
    else if (!config)
        error_format(error, ERROR_USAGE,
                     "kubectl has no context to use (%.*s); `kubectl config get-contexts` lists "
                     "them, and `kubectl config use-context` chooses one",
                     (int)strcspn(buf_text(&errors), "\n"), buf_text(&errors));
    /* In a pod, kubectl needs no configuration. */
    if (status > 0 && !context && env_value("KUBERNETES_SERVICE_HOST"))
        config = json_object();
    buf_wipe(&output);
    buf_free(&errors);
    free(flag);
    return config;
}

static const json_t *only(const json_t *config, const char *list, const char *key)
{
    return json_object_get(json_array_get(json_object_get(config, list), 0), key);
}

static char *default_namespace(const json_t *context)
{
    struct buf own = {0};
    if (!context)
        file_read(POD_NAMESPACE_FILE, MAX_NAMESPACE_BYTES, &own, &(struct error){0});
    char *space = xstrdup(json_get_text(context, "namespace", own.length ? own.data : "default"));
    buf_free(&own);
    return space;
}

/* The core does not run in this folder. */
static char *full_paths(const char *list)
{
    struct buf all = {0};
    char *copy = xstrdup(list), *rest = copy;
    for (const char *path; (path = strsep(&rest, ":"));) {
        char *full = *path ? path_expand(path, NULL) : NULL;
        if (full)
            buf_printf(&all, "%s%s", all.length ? ":" : "", full);
        free(full);
    }
    free(copy);
    return buf_take(&all);
}

static json_t *describe_kubectl(const char *server)
{
    static const char *const lists[] = {"KUBECONFIG", "PATH"};
    struct strv env = {0};
    strv_add_all(&env, environ);
    for (size_t i = 0; i < ARRAY_COUNT(lists); i++) {
        char *paths = env_value(lists[i]) ? full_paths(env_value(lists[i])) : NULL;
        if (paths)
            strv_set_env(&env, lists[i], paths);
        free(paths);
    }
    const char *host = strstr(server, "://"), *path = strchr(host ? host + 3 : server, '/');
    json_t *kubectl =
        json_pack("{sosb}", "env", json_from_strv(&env), "server_has_path", path && path[1]);
    strv_free(&env);
    return kubectl;
}

char *kubeconfig_settle(struct target *target, struct error *error)
{
    struct kube_address address;
    json_t *config = kube_address_parse(&address, target->address, error) == 0
                         ? view(address.context, error)
                         : NULL;
    char *identity = NULL;
    if (config) {
        const json_t *context = only(config, "contexts", "context");
        const char *server = json_get_text(only(config, "clusters", "cluster"), "server", "");
        if (!address.namespace)
            address.namespace = default_namespace(context);
        if (!address.context && context)
            address.context = xstrdup(json_get_text(config, "current-context", NULL));
        free(target->address);
        target->address = kube_address_text(&address);
        json_set(target->access, "kubectl", describe_kubectl(server));
        kube_address_clear(&address);
        if (kube_address_parse(&address, target->address, error) == 0)
            identity =
                xasprintf("%s %s %s", target->address, server, json_get_text(context, "user", ""));
    }
    kube_address_clear(&address);
    json_decref(config);
    return identity;
}
