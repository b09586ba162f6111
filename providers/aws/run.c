/* The requests that make a machine, or start a stopped one again. */
#include "providers/aws/aws.h"

static json_t *tag_list(json_t *tags)
{
    json_t *list = json_array(), *value;
    const char *key;
    json_object_foreach (tags, key, value)
        json_array_append_new(list, json_pack("{sssO}", "Key", key, "Value", value));
    return list;
}

/* Ours win over the file's, except for the name that the AWS console shows. */
static void add_tags(json_t *request, const char *resource_type, const json_t *ours)
{
    if (!json_is_array(json_object_get(request, "TagSpecifications")))
        json_set(request, "TagSpecifications", json_array());
    json_t *all = json_object_get(request, "TagSpecifications"), *found = NULL, *each;
    size_t i;
    json_array_foreach (all, i, each)
        if (text_equal(json_get_text(each, "ResourceType", NULL), resource_type))
            found = each;
    if (!found)
        json_array_append_new(all, found = json_pack("{ss}", "ResourceType", resource_type));
    json_t *tags = json_pack("{so}", "Name",
                             json_sprintf("ray-%s-%s", json_get_text(ours, TAG_CLUSTER, ""),
                                          json_get_text(ours, TAG_KIND, "")));
    json_array_foreach (json_object_get(found, "Tags"), i, each)
        json_object_set(tags, json_get_text(each, "Key", ""), json_object_get(each, "Value"));
    json_object_update(tags, (json_t *)ours);
    json_set(found, "Tags", tag_list(tags));
    json_decref(tags);
}

void aws_create(struct cloud *cloud, const struct order *order, api_done *done, void *data)
{
    json_t *request = json_deep_copy(json_object_get(order->type, "request"));
    json_set_int(request, "MinCount", order->least);
    json_set_int(request, "MaxCount", order->count);
    json_set_text(request, "ClientToken", order->token);
    json_set(request, "UserData", aws_user_data(cloud, order));
    if (order->is_head && json_object_get(order->type, "head_profile"))
        json_set(request, "IamInstanceProfile",
                 json_pack("{sO}", "Name", json_object_get(order->type, "head_profile")));
    aws_add_network(request, order);
    add_tags(request, "instance", order->tags);
    add_tags(request, "volume", order->tags);
    aws_send(aws_of(cloud), SERVICE_EC2, "RunInstances", request, done, data);
}

void aws_tag(struct cloud *cloud, const struct instance *instance, const json_t *tags,
             api_done *done, void *data)
{
    aws_send(
        aws_of(cloud), SERVICE_EC2, "CreateTags",
        json_pack("{s[s]so}", "ResourceId", instance->machine.id, "Tags", tag_list((json_t *)tags)),
        done, data);
}

void aws_set_keys(struct cloud *cloud, const struct instance *instance, const struct order *order,
                  api_done *done, void *data)
{
    aws_send(aws_of(cloud), SERVICE_EC2, "ModifyInstanceAttribute",
             json_pack("{ssssso}", "InstanceId", instance->machine.id, "Attribute", "userData",
                       "Value", aws_user_data(cloud, order)),
             done, data);
}

void aws_start(struct cloud *cloud, const struct machine *machine, api_done *done, void *data)
{
    aws_send(aws_of(cloud), SERVICE_EC2, "StartInstances",
             json_pack("{s[s]}", "InstanceId", machine->id), done, data);
}
