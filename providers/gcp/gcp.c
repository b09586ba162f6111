/* The Google Cloud backend: where requests go, and the simplest of them. */
#include "providers/gcp/gcp.h"

#include <stdlib.h>
#include <string.h>

#include "lib/clock.h"
#include "lib/paths.h"
#include "lib/text.h"

#define LOWER_AND_DIGITS "abcdefghijklmnopqrstuvwxyz0123456789"

enum {
    NAME_BYTES = 39,
    LABEL_BYTES = 63,
    ROLES_SPREAD_MS = 600000,
    WAIT_TIMEOUT_MS = 150000 /* Google answers within two minutes */
};

static const struct service {
    const char *prefix; /* of its methods' names */
    const char *fact, *variable, *usual, *version;
} services[] = {
    {"compute.", "compute", "CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE",
     "https://compute.googleapis.com/compute/v1/", ""},
    {"iam.", "iam", "CLOUDSDK_API_ENDPOINT_OVERRIDES_IAM", "https://iam.googleapis.com/", "v1/"},
    {"resourcemanager.", "cloudresourcemanager",
     "CLOUDSDK_API_ENDPOINT_OVERRIDES_CLOUDRESOURCEMANAGER",
     "https://cloudresourcemanager.googleapis.com/", "v1/"},
    {"oslogin.", "oslogin", "CLOUDSDK_API_ENDPOINT_OVERRIDES_OSLOGIN",
     "https://oslogin.googleapis.com/", "v1/"},
    {"oauth2.", "oauth2", "CLOUDSDK_API_ENDPOINT_OVERRIDES_OAUTH2", "https://www.googleapis.com/",
     "oauth2/v2/"},
};

struct gcp *gcp_of(struct cloud *cloud)
{
    return CONTAINER_OF(cloud, struct gcp, cloud);
}

/* The head goes where `up` went, unless it has settings of its own. */
static const char *endpoint_of(const struct gcp *gcp, const struct service *service)
{
    const char *given = env_value(service->variable);
    return given ? given
                 : json_get_text(gcp->cloud.provider.options.facts, service->fact, service->usual);
}

void gcp_note_endpoints(const struct gcp *gcp, json_t *facts)
{
    for (size_t i = 0; i < ARRAY_COUNT(services); i++)
        json_set_text(facts, services[i].fact, endpoint_of(gcp, &services[i]));
}

bool gcp_is_on_head(const struct gcp *gcp)
{
    return !gcp->cloud.provider.options.say;
}

bool gcp_account_is_new(const struct gcp *gcp)
{
    return gcp->has_made ||
           clock_now_ms() <
               json_get_time(gcp->cloud.provider.options.facts, "granted") + ROLES_SPREAD_MS;
}

/* A new account or role takes seconds to be known, and a grant minutes to reach the head. */
static const char *const *lag_signs_of(const struct gcp *gcp)
{
    static const char *const unknown[] = {"does not exist", NULL};
    static const char *const powerless[] = {"forbidden: Required", NULL};
    if (!gcp_is_on_head(gcp))
        return gcp->has_made ? unknown : NULL;
    return gcp_account_is_new(gcp) ? powerless : NULL;
}

static const char *http_method_of(const char *what)
{
    static const char *const reads[] = {"get", "list", "aggregatedList", "getLoginProfile"};
    const char *verb = strrchr(what, '.') + 1;
    if (text_is_among(verb, reads, ARRAY_COUNT(reads)))
        return NULL;
    return text_equal(verb, "delete") ? "DELETE" : text_equal(verb, "patch") ? "PATCH" : "POST";
}

void gcp_send(struct gcp *gcp, const char *what, char *path, json_t *body, api_done *done,
              void *data)
{
    const struct service *service = services;
    while (!text_starts_with(what, service->prefix))
        service++;
    const char *endpoint = endpoint_of(gcp, service);
    struct buf url = {0}, text = {0};
    buf_printf(&url, "%s%s%s", endpoint, text_ends_with(endpoint, "/") ? "" : "/",
               service->version);
    if (strchr("/:?", *path))
        buf_printf(&url, "projects/%s", gcp->project);
    buf_add_text(&url, path);
    if (body)
        json_write(&text, body);
    api_send(gcp->cloud.api,
             &(struct api_request){
                 .what = what,
                 .method = http_method_of(what),
                 .url = url.data,
                 .body = text.data,
                 .has_pages = strstr(path, "?maxResults=") || strstr(path, "?pageSize="),
                 .timeout_ms = text_ends_with(what, ".wait") ? WAIT_TIMEOUT_MS : 0,
                 .lag_signs = lag_signs_of(gcp)},
             done, data);
    buf_free(&url);
    buf_free(&text);
    free(path);
    json_decref(body);
}

json_t *gcp_call(struct gcp *gcp, const char *what, char *path, json_t *body, struct answer *answer,
                 struct error *error)
{
    struct api_wait wait = {0};
    gcp_send(gcp, what, path, body, api_keep, &wait);
    json_t *reply = api_await(gcp->cloud.api, &wait, error);
    if (answer)
        *answer = wait.answer;
    return reply;
}

char *gcp_label(const char *text)
{
    bool fits = strlen(text) <= LABEL_BYTES && !text[strspn(text, LOWER_AND_DIGITS "-_")];
    return fits ? xstrdup(text) : instance_label(text, LABEL_BYTES);
}

char *gcp_zonal_path(const char *zone, const char *kind, const char *name, const char *rest)
{
    struct buf path = {0};
    buf_add_text(&path, "/zones/");
    http_escape(&path, zone ? zone : "");
    buf_printf(&path, "/%s%s", kind, *name ? "/" : "");
    http_escape(&path, name);
    buf_add_text(&path, rest);
    return buf_take(&path);
}

char *gcp_machine_path(const struct machine *machine, const char *rest)
{
    return gcp_zonal_path(machine->zone, "instances", machine->id, rest);
}

static void end(struct cloud *cloud, const struct machine *machine, bool keeps, api_done *done,
                void *data)
{
    char *path = gcp_machine_path(machine, keeps ? "/stop?discardLocalSsd=true" : "");
    gcp_operate(gcp_of(cloud), keeps ? "compute.instances.stop" : "compute.instances.delete", path,
                NULL, done, data);
}

static int locate(struct cloud *cloud, struct error *error)
{
    struct gcp *gcp = gcp_of(cloud);
    const char *named[] = {json_get_text(cloud_config(cloud)->provider_options, "project_id", NULL),
                           json_get_text(cloud->provider.options.facts, "project", NULL),
                           env_value("GOOGLE_CLOUD_PROJECT"), env_value("CLOUDSDK_CORE_PROJECT")};
    for (size_t i = 0; i < ARRAY_COUNT(named) && !gcp->project; i++)
        gcp->project = xstrdup(named[i]);
    if (!gcp->project) {
        json_t *key = gcp_read_key(gcp, error);
        if (!key)
            return -1;
        gcp->project =
            xstrdup(json_get_text(key, "project_id", json_get_text(key, "quota_project_id", NULL)));
        json_decref(key);
    }
    if (!gcp->project)
        return error_usage(error,
                           "no Google Cloud project is set; write project_id under provider");
    if (!*gcp->project || gcp->project[strspn(gcp->project, LOWER_AND_DIGITS "-.:")])
        return error_usage(error, "'%s' is not a Google Cloud project's id", gcp->project);
    gcp->name = cloud_name(cloud, NAME_BYTES);
    gcp->mark = xasprintf(GCP_MARK "%s", cloud_owner(cloud).text);
    gcp->prefix = xasprintf("%s--", gcp->name);
    gcp->ssh_name = xasprintf("%s-ssh", gcp->name);
    gcp->inside_name = xasprintf("%s-inside", gcp->name);
    return 0;
}

static void close_driver(struct cloud *cloud)
{
    struct gcp *gcp = gcp_of(cloud);
    gcp_close_operations(gcp);
    gcp_close_listings(gcp);
    gcp_close_os_login(gcp);
    json_decref(gcp->zones);
    free(gcp->prefix);
    free(gcp->ssh_name);
    free(gcp->inside_name);
    free(gcp->project);
    free(gcp->name);
    free(gcp->mark);
    free(gcp->quota_header);
    free(gcp);
}

static const struct api_dialect dialect = {
    .find_credentials = gcp_find_credentials,
    .read = gcp_read_answer,
    .content_type = "Content-Type: application/json",
    .page_key = "nextPageToken",
    .page_parameter = "pageToken",
};

static const struct backend backend = {
    .dialect = &dialect,
    .max_order = 1,
    .list = gcp_list,
    .read_list = gcp_read_instances,
    .create = gcp_create,
    .read_created = gcp_read_instance,
    .set_keys = gcp_set_keys,
    .start = gcp_start,
    .tag = gcp_tag,
    .end = end,
    .locate = locate,
    .prepare = gcp_prepare,
    .list_disks = gcp_list_disks,
    .read_disks = gcp_read_disks,
    .delete_disk = gcp_delete_disk,
    .purge = gcp_purge,
    .close = close_driver,
};

static struct provider *open_provider(uv_loop_t *loop, const struct provider_options *options,
                                      struct error *error)
{
    struct gcp *gcp = xcalloc(1, sizeof *gcp);
    gcp->zones = json_object();
    return cloud_open(&gcp->cloud, &backend, loop, options, error);
}

const struct provider_type gcp_provider = {
    .traits = {CLOUD_TRAITS, .preemption_grace_ms = 25000},
    .open = open_provider,
};
