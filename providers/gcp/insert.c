/* The requests that make a machine, or start a stopped one again. */
#include <stdlib.h>
#include <string.h>

#include "lib/text.h"
#include "providers/gcp/gcp.h"

static json_t *make_labels(const json_t *theirs, const struct order *order)
{
    json_t *labels = json_object(), *value;
    const char *key;
    json_object_update(labels, (json_t *)theirs);
    json_object_foreach ((json_t *)order->tags, key, value) {
        char *label = gcp_label(json_string_value(value));
        json_set_text(labels, key, label);
        free(label);
    }
    return labels;
}

/* Whatever zone the file may have named it in. */
static void move_to_zone(json_t *object, const char *key, const char *kind, const char *zone)
{
    const char *link = json_get_text(object, key, NULL);
    if (link)
        json_set(object, key, json_sprintf("zones/%s/%s/%s", zone, kind, basename(link)));
}

static json_t *make_instance(const struct gcp *gcp, const struct order *order, const char *zone,
                             json_t *metadata)
{
    json_t *body = json_deep_copy(json_object_get(order->type, "request")), *each;
    size_t i;
    json_set(body, "name", json_sprintf("%s%s-%.8s", gcp->prefix, order->node, order->token));
    json_set(body, "labels", make_labels(gcp_setting(order->type, "labels"), order));
    json_set(body, "metadata", metadata);
    if (order->is_head && json_object_get(order->type, "head_account"))
        json_set(body, "serviceAccounts",
                 json_pack("[{sOs[s]}]", "email", json_object_get(order->type, "head_account"),
                           "scopes", GCP_SCOPE));
    move_to_zone(body, "machineType", "machineTypes", zone);
    json_array_foreach (json_object_get(body, "guestAccelerators"), i, each)
        move_to_zone(each, "acceleratorType", "acceleratorTypes", zone);
    json_array_foreach (json_object_get(body, "disks"), i, each) {
        json_t *fresh = json_object_get(each, "initializeParams");
        move_to_zone(fresh, "diskType", "diskTypes", zone);
        if (json_is_object(fresh) && !json_has_text(each, "type", "SCRATCH"))
            json_set(fresh, "labels", make_labels(json_object_get(fresh, "labels"), order));
    }
    return body;
}

void gcp_create(struct cloud *cloud, const struct order *order, api_done *done, void *data)
{
    struct gcp *gcp = gcp_of(cloud);
    const char *zone = json_get_text(order->zone, "name", ""), *token = order->token;
    const char *template = json_get_text(order->type, "template_path", NULL);
    struct buf query = {0};
    buf_printf(&query, GCP_REQUEST_ID "%.8s-%.4s-4%.3s-8%.3s-%.12s", token, token + 8, token + 13,
               token + 17, token + 20);
    if (template) {
        buf_add_text(&query, "&sourceInstanceTemplate=");
        http_escape(&query, template);
    }
    char *path = gcp_zonal_path(zone, "instances", "", query.data);
    bool lacks_user;
    json_t *metadata = gcp_make_metadata(cloud, order, NULL, &lacks_user);
    (lacks_user ? gcp_operate_with_user : gcp_operate)(gcp, "compute.instances.insert", path,
                                                       make_instance(gcp, order, zone, metadata),
                                                       done, data);
    buf_free(&query);
}

void gcp_tag(struct cloud *cloud, const struct instance *instance, const json_t *tags,
             api_done *done, void *data)
{
    json_t *labels =
        make_labels(json_object_get(instance->raw, "labels"), &(struct order){.tags = tags});
    gcp_operate(gcp_of(cloud), "compute.instances.setLabels",
                gcp_machine_path(&instance->machine, "/setLabels"),
                json_pack("{sosO*}", "labels", labels, "labelFingerprint",
                          json_object_get(instance->raw, "labelFingerprint")),
                done, data);
}

void gcp_set_keys(struct cloud *cloud, const struct instance *instance, const struct order *order,
                  api_done *done, void *data)
{
    bool lacks_user;
    json_t *body = gcp_make_metadata(cloud, order, instance, &lacks_user);
    json_object_set(body, "fingerprint",
                    json_object_get(json_object_get(instance->raw, "metadata"), "fingerprint"));
    (lacks_user ? gcp_operate_with_user : gcp_operate)(
        gcp_of(cloud), "compute.instances.setMetadata",
        gcp_machine_path(&instance->machine, "/setMetadata"), body, done, data);
}

void gcp_start(struct cloud *cloud, const struct machine *machine, api_done *done, void *data)
{
    gcp_operate(gcp_of(cloud), "compute.instances.start", gcp_machine_path(machine, "/start"), NULL,
                done, data);
}
