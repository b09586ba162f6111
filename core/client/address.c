#include "core/client/address.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "config/config.h"
#include "config/kube_address.h"
#include "core/client/kubeconfig.h"
#include "core/client/local_ray.h"
#include "core/protocol/cluster_spec.h"
#include "lib/clock.h"
#include "lib/files.h"
#include "lib/json.h"
#include "lib/paths.h"
#include "lib/text.h"

#define EXAMPLE "as in http://HOST:8265"
#define DASHBOARD_PORT ":8265"
#define GCS_PORT ":6379"
#define CLIENT_PORT ":10001"

enum { MAX_URL_LENGTH = 1000, MAX_HOST_IN_NAME = 30, MAX_TOKEN_BYTES = 16384 };

static const char *host_of(const char *url)
{
    const char *scheme_end = strstr(url, "://");
    return scheme_end ? scheme_end + strlen("://") : url;
}

static int check(const char *given, const char *source, struct error *error)
{
    const char *host = host_of(given);
    size_t host_length = strcspn(host, "/");
    if (memchr(host, '@', host_length))
        return error_usage(error,
                           "%s takes no password, which others could see in `ps`; set "
                           "RAY_AUTH_TOKEN, or an Authorization header in RAY_JOB_HEADERS",
                           source);
    bool is_usual_client = text_starts_with(given, "ray://") &&
                           (text_ends_with(host, CLIENT_PORT) || !strpbrk(host, ":/"));
    if (host != given && !text_starts_with(given, "http://") &&
        !text_starts_with(given, "https://") && !is_usual_client)
        return error_usage(error, "%s takes the URL of Ray's dashboard, " EXAMPLE ", not '%s'",
                           source, given);
    bool is_plain = host_length > 0 && strlen(given) <= MAX_URL_LENGTH;
    for (const char *c = given; *c; c++)
        is_plain &= isgraph((unsigned char)*c) && *c != '?';
    return is_plain ? 0 : error_usage(error, "%s: '%s' is not a URL " EXAMPLE, source, given);
}

/* Ray asks its GCS where the dashboard is, over gRPC. Without that, a Ray elsewhere is taken to
 * have the usual dashboard only if it has its other usual port: one that does not may share its
 * host with another Ray. */
char *address_to_url(const char *given, const char *source, struct error *error)
{
    if (kube_address_is(given)) {
        struct kube_address address;
        char *text =
            kube_address_parse(&address, given, error) == 0 ? kube_address_text(&address) : NULL;
        kube_address_clear(&address);
        return text;
    }
    if (check(given, source, error) < 0)
        return NULL;
    const char *host = host_of(given);
    /* What follows # is a page of the dashboard, pasted from a browser. */
    int length = (int)strcspn(host, "#");
    while (length > 0 && host[length - 1] == '/')
        length--;
    if (host != given && text_starts_with(given, "http"))
        return xstrndup(given, (size_t)(host + length - given));
    char *url = host == given ? local_ray_dashboard(given) : NULL;
    if (url)
        return url;
    if (text_ends_with(host, host == given ? GCS_PORT : CLIENT_PORT))
        return xasprintf("http://%.*s" DASHBOARD_PORT, (int)(strrchr(host, ':') - host), host);
    return xasprintf("http://%.*s%s", length, host, strpbrk(host, ":/") ? "" : DASHBOARD_PORT);
}

/* Readable, and different for each URL. */
static char *name_for(const char *url)
{
    struct buf name = {0};
    const char *host = host_of(url);
    uint32_t sum = 2166136261U;
    for (const char *c = url; *c; c++)
        sum = (sum ^ (unsigned char)*c) * 16777619U;
    buf_add_text(&name, "ray-");
    for (size_t i = 0; i < strcspn(host, "/") && i < MAX_HOST_IN_NAME; i++)
        buf_add_char(&name, (char)(isalnum((unsigned char)host[i]) ? host[i] : '-'));
    buf_printf(&name, "-%08x", sum);
    return buf_take(&name);
}

static bool is_header(const char *name, const char *value)
{
    bool is = *name && value && text_is_clean(value);
    for (; *name; name++)
        is &= isalnum((unsigned char)*name) || strchr("!#$%&'*+-.^_`|~", *name);
    return is;
}

/* The text may hold a secret, so no error repeats it. */
static int add_headers(json_t *access, const char *given, struct error *error)
{
    const char *text = given ? given : env_value("RAY_JOB_HEADERS"), *name;
    if (!text)
        return 0;
    json_t *headers = json_loads(text, 0, NULL), *value;
    bool is_valid = json_is_object(headers);
    json_object_foreach (headers, name, value)
        is_valid &= is_header(name, json_string_value(value));
    json_set(access, "headers", headers);
    return is_valid ? 0
                    : error_usage(error,
                                  "%s takes HTTP headers as a JSON object of one-line strings, as "
                                  "in {\"X-Team\": \"vision\"}",
                                  given ? "--headers" : "RAY_JOB_HEADERS");
}

static int add_authority(json_t *access, const char *verify, struct error *error)
{
    if (verify && (strcasecmp(verify, "false") == 0 || text_equal(verify, "0"))) {
        json_set_bool(access, "trusts_any", true);
        return 0;
    }
    bool is_path = verify && strcasecmp(verify, "true") != 0 && !text_equal(verify, "1");
    if (is_path && !file_exists(verify))
        return error_usage(
            error,
            "--verify takes true, false, or a file or directory of certificates, and "
            "'%s' does not exist",
            verify);
    const char *path = is_path ? verify : env_value("SSL_CERT_FILE");
    if (path) {
        char *full = path_expand(path, NULL);
        json_set_text(access, "ca_file", full);
        free(full);
    }
    return 0;
}

int address_resolve(struct target *target, const char *url, const char *headers, const char *verify,
                    struct error *error)
{
    *target = (struct target){.address = xstrdup(url), .access = json_object()};
    char *identity = kube_address_is(url) ? kubeconfig_settle(target, error) : xstrdup(url);
    if (!identity)
        return -1;
    target->name = name_for(identity);
    free(identity);
    return add_headers(target->access, headers, error) < 0
               ? -1
               : add_authority(target->access, verify, error);
}

static int write_spec(const struct target *target, struct error *error)
{
    char id[17];
    random_hex(id, sizeof id);
    char *text =
        xasprintf("{cluster_name: %s, provider: {type: process}, max_workers: 0}", target->name);
    struct config_report report = {0};
    struct config *config = config_parse(text, strlen(text), "/", NULL, &report);
    if (!config)
        fatal("the configuration for --address is refused: %s", report.items[0].text);
    const char *host = host_of(target->address);
    bool is_loopback = kube_address_is(target->address) || text_starts_with(host, "127.") ||
                       text_starts_with(host, "localhost") || text_starts_with(host, "[::1]");
    struct cluster_spec spec = {.id = id,
                                .config = config_pack(config),
                                .ray_address = target->address,
                                .uses_proxy = !is_loopback};
    int result = cluster_spec_write(&spec, target->name, error);
    json_decref(spec.config);
    config_free(config);
    config_report_free(&report);
    free(text);
    return result;
}

int address_prepare(const struct target *target, struct error *error)
{
    char *folder = paths_cluster(target->name, "core");
    char *path = paths_cluster(target->name, "core/" CLUSTER_SPEC_FILE);
    char *lock_path = paths_runtime(target->name, "spec.lock", error);
    int lock =
        lock_path && folder_make(folder, error) == 0 ? file_lock(lock_path, true, error) : -1;
    int result = lock < 0 ? -1 : 0;
    if (lock >= 0 && !file_exists(path))
        result = write_spec(target, error);
    file_close(lock);
    free(lock_path);
    free(path);
    free(folder);
    return result;
}

/* As Ray's own client: the token in the home folder goes out only when asked for, since any server
 * can claim to want one. */
static int add_token(json_t *body, struct error *error)
{
    const char *path = env_value("RAY_AUTH_TOKEN_PATH");
    if (!path && text_equal(env_value("RAY_AUTH_MODE"), "token"))
        path = "~/.ray/auth_token";
    struct buf token = {0};
    int result = 0;
    if (env_value("RAY_AUTH_TOKEN")) {
        buf_add_text(&token, env_value("RAY_AUTH_TOKEN"));
    } else if (path) {
        char *full = path_expand(path, NULL);
        if (file_read(full, MAX_TOKEN_BYTES, &token, error) < 0)
            result = error_prefix(error, "Ray's token");
        free(full);
    }
    while (token.length > 0 && isspace((unsigned char)token.data[token.length - 1]))
        buf_truncate(&token, token.length - 1);
    json_set_text(body, "token", buf_text(&token));
    buf_free(&token);
    return result;
}

int address_attach(const struct target *target, struct client *client, struct error *error)
{
    json_t *body = json_copy(target->access);
    json_t *answer =
        add_token(body, error) < 0 ? NULL : client_call(client, "ATTACH", json_incref(body), error);
    json_decref(body);
    json_decref(answer);
    return answer ? 0 : -1;
}
