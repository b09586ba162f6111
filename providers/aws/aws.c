/* The AWS backend: where requests go, and the simplest of them. */
#include "providers/aws/aws.h"

#include <stdlib.h>
#include <string.h>

#include "lib/paths.h"
#include "lib/text.h"
#include "providers/aws/query.h"

enum { NAME_BYTES = 39, PAGE_SIZE = 1000 };

static const struct {
    const char *name, *version, *variable;
} services[] = {
    [SERVICE_EC2] = {"ec2", "2016-11-15", "AWS_ENDPOINT_URL_EC2"},
    [SERVICE_IAM] = {"iam", "2010-05-08", "AWS_ENDPOINT_URL_IAM"},
};

struct aws *aws_of(struct cloud *cloud)
{
    return CONTAINER_OF(cloud, struct aws, cloud);
}

static bool is_switched_on(const struct aws *aws, const char *variable, const char *key)
{
    const char *value = env_value(variable);
    return strcasecmp(value ? value : json_get_text(aws->profile, key, ""), "true") == 0;
}

static const char *configured_url(const struct aws *aws, enum service service)
{
    const char *url = env_value(services[service].variable);
    if (is_switched_on(aws, "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS",
                       "ignore_configured_endpoint_urls"))
        return NULL;
    if (!url)
        url = env_value("AWS_ENDPOINT_URL");
    return url ? url : json_get_text(aws->profile, "endpoint_url", NULL);
}

/* The head goes where `up` went, unless it has settings of its own. */
char *aws_url(const struct aws *aws, enum service service)
{
    const json_t *facts = aws->cloud.provider.options.facts;
    const char *given = configured_url(aws, service);
    bool uses_fips = is_switched_on(aws, "AWS_USE_FIPS_ENDPOINT", "use_fips_endpoint");
    bool is_dual_stack =
        is_switched_on(aws, "AWS_USE_DUALSTACK_ENDPOINT", "use_dualstack_endpoint");
    if (!given && !uses_fips && !is_dual_stack && json_has_text(facts, "region", aws->region))
        given = json_get_text(facts, services[service].name, NULL);
    return given ? xasprintf("%s%s", given, text_ends_with(given, "/") ? "" : "/")
                 : aws_own_url(service, aws->region, uses_fips, is_dual_stack);
}

static const char *const *lag_signs_of(const struct aws *aws, const char *action)
{
    static const char *const unknown[] = {"InvalidGroup.NotFound",
                                          "InvalidKeyPair.NotFound",
                                          "Invalid IAM Instance Profile",
                                          "has no associated IAM Roles",
                                          "NoSuchEntity",
                                          NULL};
    static const char *const in_use[] = {"DependencyViolation", "VolumeInUse", NULL};
    if (text_starts_with(action, "Delete"))
        return in_use;
    return aws->has_made && !text_starts_with(action, "Get") ? unknown : NULL;
}

void aws_send(struct aws *aws, enum service service, const char *action, json_t *parameters,
              api_done *done, void *data)
{
    struct buf form = {0};
    char *url = aws_url(aws, service), *what = xasprintf("%s:%s", services[service].name, action);
    buf_printf(&form, "Action=%s&Version=%s", action, services[service].version);
    query_add(&form, parameters, service == SERVICE_EC2);
    struct api_request request = {
        .what = what,
        .url = url,
        .body = form.data,
        .service = services[service].name,
        .region = service == SERVICE_IAM ? aws_partition_of(aws->region)->iam_region : aws->region,
        .has_pages = text_starts_with(action, "Describe"),
        .lag_signs = lag_signs_of(aws, action),
    };
    api_send(aws->cloud.api, &request, done, data);
    json_decref(parameters);
    buf_free(&form);
    free(what);
    free(url);
}

json_t *aws_call(struct aws *aws, enum service service, const char *action, json_t *parameters,
                 enum outcome *outcome, struct error *error)
{
    struct api_wait wait = {0};
    aws_send(aws, service, action, parameters, api_keep, &wait);
    json_t *body = api_await(aws->cloud.api, &wait, error);
    if (outcome)
        *outcome = wait.answer.outcome;
    return body;
}

int aws_do(struct aws *aws, enum service service, const char *action, json_t *parameters,
           enum outcome harmless, struct error *error)
{
    enum outcome outcome;
    json_decref(aws_call(aws, service, action, parameters, &outcome, error));
    return outcome == OUTCOME_OK ? 1 : outcome == harmless ? 0 : -1;
}

json_t *aws_describe(struct aws *aws, const char *action, json_t *parameters, const char *set,
                     struct error *error)
{
    json_t *pages = aws_call(aws, SERVICE_EC2, action, parameters, NULL, error);
    json_t *items = pages ? aws_read_set(pages, set) : NULL;
    json_decref(pages);
    return items;
}

json_t *aws_filters(const char *name, ...)
{
    json_t *filters = json_array();
    va_list args;
    va_start(args, name);
    for (; name; name = va_arg(args, const char *))
        json_array_append_new(filters, json_pack("{sss[o]}", "Name", name, "Values",
                                                 json_text(va_arg(args, char *))));
    va_end(args);
    return json_pack("{so}", "Filters", filters);
}

json_t *aws_filter_ours(struct aws *aws)
{
    return aws_filters("tag:" TAG_CLUSTER, cloud_config(&aws->cloud)->cluster_name,
                       "tag:" TAG_OWNER, cloud_owner(&aws->cloud).text, NULL);
}

json_t *aws_mark(struct aws *aws)
{
    return json_pack("[{ssss}{ssss}]", "Key", TAG_CLUSTER, "Value",
                     cloud_config(&aws->cloud)->cluster_name, "Key", TAG_OWNER, "Value",
                     cloud_owner(&aws->cloud).text);
}

json_t *aws_mark_as(struct aws *aws, const char *resource_type)
{
    return json_pack("[{ssso}]", "ResourceType", resource_type, "Tags", aws_mark(aws));
}

static void list(struct cloud *cloud, api_done *done, void *data)
{
    json_t *parameters = aws_filters("tag:" TAG_CLUSTER, cloud_config(cloud)->cluster_name, NULL);
    json_set_int(parameters, "MaxResults", PAGE_SIZE);
    aws_send(aws_of(cloud), SERVICE_EC2, "DescribeInstances", parameters, done, data);
}

static void end(struct cloud *cloud, const struct machine *machine, bool keeps, api_done *done,
                void *data)
{
    aws_send(aws_of(cloud), SERVICE_EC2, keeps ? "StopInstances" : "TerminateInstances",
             json_pack("{s[s]}", "InstanceId", machine->id), done, data);
}

static int locate(struct cloud *cloud, struct error *error)
{
    struct aws *aws = aws_of(cloud);
    if (aws_read_profile(aws, error) < 0)
        return -1;
    const char *regions[] = {json_get_text(cloud_config(cloud)->provider_options, "region", NULL),
                             json_get_text(cloud->provider.options.facts, "region", NULL),
                             env_value("AWS_REGION"), env_value("AWS_DEFAULT_REGION"),
                             json_get_text(aws->profile, "region", NULL)};
    for (size_t i = 0; i < ARRAY_COUNT(regions) && !aws->region; i++)
        aws->region = xstrdup(regions[i]);
    if (!aws->region)
        return error_usage(error, "no AWS region is set; write `region` under provider");
    if (!*aws->region || aws->region[strspn(aws->region, "abcdefghijklmnopqrstuvwxyz0123456789-")])
        return error_usage(error, "'%s' is not an AWS region, such as us-west-2", aws->region);
    aws->name = cloud_name(cloud, NAME_BYTES);
    aws->role = xasprintf("%s-%s", aws->name, aws->region);
    return 0;
}

static void close_driver(struct cloud *cloud)
{
    struct aws *aws = aws_of(cloud);
    json_decref(aws->profile);
    free(aws->profile_name);
    free(aws->region);
    free(aws->name);
    free(aws->role);
    free(aws->metadata_token);
    free(aws);
}

static const struct api_dialect dialect = {
    .find_credentials = aws_find_credentials,
    .read = aws_read_answer,
    .content_type = "Content-Type: application/x-www-form-urlencoded; charset=utf-8",
    .page_key = "nextToken",
    .page_parameter = "NextToken",
    .ca_variable = "AWS_CA_BUNDLE",
};

static const struct backend backend = {
    .dialect = &dialect,
    .max_order = 100,
    .list = list,
    .read_list = aws_read_instances,
    .create = aws_create,
    .read_created = aws_read_reservation,
    .set_keys = aws_set_keys,
    .start = aws_start,
    .tag = aws_tag,
    .end = end,
    .spare_disks = aws_spare_disks,
    .locate = locate,
    .prepare = aws_prepare,
    .list_disks = aws_list_disks,
    .read_disks = aws_read_disks,
    .delete_disk = aws_delete_disk,
    .purge = aws_purge,
    .close = close_driver,
};

static struct provider *open_provider(uv_loop_t *loop, const struct provider_options *options,
                                      struct error *error)
{
    struct aws *aws = xcalloc(1, sizeof *aws);
    return cloud_open(&aws->cloud, &backend, loop, options, error);
}

const struct provider_type aws_provider = {
    .traits = {CLOUD_TRAITS, .preemption_grace_ms = 115000,
               .spot_hold_ms = INT64_C(24) * 3600 * 1000},
    .open = open_provider,
};
