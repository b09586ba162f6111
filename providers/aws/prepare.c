/* What `up` does on AWS before any launch. All that can refuse the file is looked up before
 * anything is made. */
#include <stdlib.h>
#include <string.h>

#include "lib/base64.h"
#include "lib/blobs.h"
#include "lib/files.h"
#include "lib/text.h"
#include "providers/aws/aws.h"

json_t *aws_setting(const json_t *type, const char *name, const char *other)
{
    json_t *written = json_object_get(json_object_get(type, "request"), name);
    return written ? written : json_object_get(json_object_get(type, "template"), other);
}

static int read_template(struct aws *aws, json_t *type, struct error *error)
{
    json_t *named = json_object_get(json_object_get(type, "request"), "LaunchTemplate");
    if (!json_is_object(named))
        return 0;
    json_t *parameters = json_copy(named), *version = json_object_get(named, "Version");
    json_object_del(parameters, "Version");
    json_set(parameters, "LaunchTemplateVersion",
             version ? json_pack("[O]", version) : json_pack("[s]", "$Default"));
    json_t *versions = aws_describe(aws, "DescribeLaunchTemplateVersions", parameters,
                                    "launchTemplateVersionSet", error);
    int result = versions ? 0 : -1;
    if (versions &&
        json_object_set(type, "template",
                        json_object_get(json_array_get(versions, 0), "launchTemplateData")))
        result = error_set(error, "its launch template has no such version");
    json_decref(versions);
    return result;
}

static bool is_arm(const json_t *description)
{
    const json_t *architectures =
        json_object_get(json_object_get(description, "processorInfo"), "supportedArchitectures");
    return text_starts_with(json_is_string(json_array_get(architectures, 0))
                                ? json_string_value(json_array_get(architectures, 0))
                                : "",
                            "arm64");
}

/* EC2 lists Habana's accelerators among the GPUs, and a slice of a GPU with a count of 0. Only Ray
 * finds AMD's GPUs on a node. To promise what a node will lack would launch machines in vain. */
static void read_accelerators(const struct aws *aws, const json_t *description,
                              struct hardware *hardware)
{
    const json_t *gpu =
        json_array_get(json_object_get(json_object_get(description, "gpuInfo"), "gpus"), 0);
    const json_t *neuron = json_array_get(
        json_object_get(json_object_get(description, "neuronInfo"), "neuronDevices"), 0);
    int64_t count = aws_read_number(gpu, "logicalGpuCount", aws_read_number(gpu, "count", 0));
    if (json_has_text(gpu, "manufacturer", "NVIDIA") ||
        (json_has_text(gpu, "manufacturer", "AMD") &&
         cloud_config(&aws->cloud)->engine != ENGINE_EMBEDDED)) {
        hardware->gpus = count;
        hardware->gpu_model = json_get_text(gpu, "name", NULL);
    } else if (json_has_text(gpu, "manufacturer", "Habana")) {
        hardware->accelerator = "HPU";
        hardware->accelerators = count;
    } else if (neuron) {
        hardware->accelerator = "neuron_cores";
        hardware->accelerators = aws_read_number(neuron, "count", 0) *
                                 aws_read_number(json_object_get(neuron, "coreInfo"), "count", 0);
    }
}

static int note_hardware(struct aws *aws, json_t *type, const json_t *description,
                         struct error *error)
{
    const json_t *processors = json_object_get(description, "vCpuInfo");
    const json_t *options = aws_setting(type, "CpuOptions", "cpuOptions");
    int64_t cores = aws_read_number(options, "CoreCount", aws_read_number(options, "coreCount", 0));
    int64_t threads =
        aws_read_number(options, "ThreadsPerCore", aws_read_number(options, "threadsPerCore", 0));
    struct hardware hardware = {
        .name = json_get_text(description, "instanceType", ""),
        .is_arm = is_arm(description),
        .cpus = aws_read_number(processors, "defaultVCpus", 1),
        .memory_mib = aws_read_number(json_object_get(description, "memoryInfo"), "sizeInMiB", 0),
    };
    read_accelerators(aws, description, &hardware);
    if (cores > INT16_MAX || threads > INT16_MAX)
        return error_set(error, "its CpuOptions are out of range");
    if (cores > 0 || threads > 0)
        hardware.cpus =
            (cores > 0 ? cores : aws_read_number(processors, "defaultCores", 1)) *
            (threads > 0 ? threads : aws_read_number(processors, "defaultThreadsPerCore", 1));
    json_set_text(type, "architecture", hardware.is_arm ? "arm64" : "x86_64");
    return hardware_note(&aws->cloud, &hardware, type, error);
}

static int look_up_size(struct aws *aws, json_t *type, struct error *error)
{
    const char *name = json_string_value(aws_setting(type, "InstanceType", "instanceType"));
    if (!name)
        return error_set(error, "its node_config has no InstanceType");
    json_t *found =
        aws_describe(aws, "DescribeInstanceTypes", json_pack("{s[s]}", "InstanceType", name),
                     "instanceTypeSet", error);
    int result = -1;
    if (json_array_size(found))
        result = note_hardware(aws, type, json_array_get(found, 0), error);
    else if (found)
        error_format(error, ERROR_FAILED, "%s has no instance type %s", aws->region, name);
    json_decref(found);
    return result;
}

static json_t *newest_of(const json_t *images)
{
    json_t *newest = NULL, *image;
    size_t i;
    json_array_foreach (images, i, image)
        if (!newest || strcmp(json_get_text(image, "creationDate", ""),
                              json_get_text(newest, "creationDate", "")) > 0)
            newest = image;
    return newest;
}

/* The first has NVIDIA's driver and Docker. The second is for regions that lack it. */
static int find_default_image(struct aws *aws, const char *architecture, json_t *found,
                              struct error *error)
{
    const struct {
        const char *owner, *name;
    } choices[] = {
        {"amazon", text_equal(architecture, "arm64")
                       ? "Deep Learning ARM64 Base OSS Nvidia Driver GPU AMI (Ubuntu 22.04)*"
                       : "Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu 22.04)*"},
        {aws_partition_of(aws->region)->canonical,
         "ubuntu/images/hvm-ssd/ubuntu-jammy-22.04-*-server-*"},
    };
    for (size_t i = 0;
         i < ARRAY_COUNT(choices) && choices[i].owner && !json_object_get(found, architecture);
         i++) {
        json_t *parameters = aws_filters("name", choices[i].name, "architecture", architecture,
                                         "state", "available", NULL);
        json_set(parameters, "Owner", json_pack("[s]", choices[i].owner));
        json_t *images = aws_describe(aws, "DescribeImages", parameters, "imagesSet", error);
        if (!images)
            return -1;
        json_object_set(found, architecture, json_object_get(newest_of(images), "imageId"));
        json_decref(images);
    }
    return 0;
}

/* `found` keeps the image of each architecture. */
static int choose_image(struct aws *aws, json_t *type, json_t *found, struct error *error)
{
    const char *named = json_string_value(aws_setting(type, "ImageId", "imageId"));
    const char *architecture = json_get_text(type, "architecture", "");
    if (named && *named && strcasecmp(named, "latest_dlami") != 0)
        return 0;
    if (find_default_image(aws, architecture, found, error) < 0)
        return -1;
    if (json_object_set(json_object_get(type, "request"), "ImageId",
                        json_object_get(found, architecture)) < 0)
        return error_set(error, "%s has no default image; write an ImageId in its node_config",
                         aws->region);
    return 0;
}

static int note_market(json_t *type, struct error *error)
{
    const json_t *market = aws_setting(type, "InstanceMarketOptions", "instanceMarketOptions");
    const char *kind =
        json_get_text(market, "MarketType", json_get_text(market, "marketType", NULL));
    const char *lifetime = json_get_text(
        json_object_get(market, "SpotOptions"), "SpotInstanceType",
        json_get_text(json_object_get(market, "spotOptions"), "spotInstanceType", NULL));
    json_set_bool(type, "spot", text_equal(kind, "spot"));
    if (text_equal(lifetime, "persistent"))
        return error_set(error, "its spot request is persistent, so EC2 would replace each machine "
                                "that raytop ends, even after `down`; write SpotInstanceType: "
                                "one-time");
    return 0;
}

static int look_up_type(struct cloud *cloud, json_t *type, void *images, struct error *error)
{
    struct aws *aws = aws_of(cloud);
    if (read_template(aws, type, error) < 0 || look_up_size(aws, type, error) < 0 ||
        choose_image(aws, type, images, error) < 0)
        return -1;
    return note_market(type, error);
}

static const char *named_pair(const struct aws *aws)
{
    return json_get_text(json_object_get(cloud_config(&aws->cloud)->provider_options, "key_pair"),
                         "key_name", NULL);
}

/* Ray keeps a named pair's key in ~/.ssh/NAME.pem. A new key is never given that name, since the
 * pair may exist with another. */
static char *key_leaf(struct aws *aws)
{
    char *home_path = xasprintf("~/.ssh/%s.pem", named_pair(aws) ? named_pair(aws) : "");
    char *path = path_expand(home_path, NULL);
    char *leaf = named_pair(aws) && file_exists(path) ? xasprintf("%s.pem", named_pair(aws))
                                                      : xstrdup(aws->name);
    free(path);
    free(home_path);
    return leaf;
}

/* A pair of raytop's own is named after its key, so one that exists is the right one. */
static char *import_pair(struct aws *aws, const char *line, struct error *error)
{
    char *name = named_pair(aws)
                     ? xstrdup(named_pair(aws))
                     : xasprintf("%s-%.8s", aws->name, hash_bytes(line, strlen(line)).text);
    struct buf coded = {0};
    base64_encode(&coded, line, strlen(line));
    json_t *found =
        aws_describe(aws, "DescribeKeyPairs", aws_filters("key-name", name, NULL), "keySet", error);
    int result = found ? 0 : -1;
    if (found && !json_array_size(found))
        result = aws_do(aws, SERVICE_EC2, "ImportKeyPair",
                        json_pack("{ssssso}", "KeyName", name, "PublicKeyMaterial", coded.data,
                                  "TagSpecifications", aws_mark_as(aws, "key-pair")),
                        OUTCOME_EXISTS, error);
    json_decref(found);
    buf_free(&coded);
    if (result > 0)
        cloud_say(&aws->cloud, "Made the key pair %s", name);
    aws->has_made |= result > 0;
    if (result >= 0)
        return name;
    free(name);
    return NULL;
}

/* Any other key reaches a machine in its user data alone. */
static bool can_import(const char *line)
{
    return text_starts_with(line, "ssh-rsa ") || text_starts_with(line, "ssh-ed25519 ");
}

static int prepare_key(struct aws *aws, json_t *facts, struct error *error)
{
    const struct config *config = cloud_config(&aws->cloud);
    json_t *types = json_object_get(facts, "types"), *type;
    char *leaf = key_leaf(aws), *pair = NULL;
    int result = login_prepare(&aws->cloud, leaf, facts, error);
    const char *line = json_get_text(facts, "ssh_public_key", NULL), *name;
    json_object_foreach (types, name, type) {
        if (result < 0 || aws_setting(type, "KeyName", "keyName") ||
            (line && !can_import(line) && !named_pair(aws)))
            continue;
        if (!line && !named_pair(aws) && text_equal(name, config->head_type->name))
            result = error_set(error,
                               "the public half of %s is not known; name it as "
                               "auth.ssh_public_key, or give the head a KeyName",
                               json_get_text(facts, "ssh_private_key", ""));
        else if (!pair &&
                 !(pair = line && can_import(line) ? import_pair(aws, line, error)
                                                   : xstrdup(named_pair(aws))) &&
                 line)
            result = -1;
        if (pair)
            json_set_text(json_object_get(type, "request"), "KeyName", pair);
    }
    free(pair);
    free(leaf);
    return result;
}

/* EC2 gives a public address at a machine's launch, and it has one at every start from then on. */
static void warn_of_public_addresses(struct cloud *cloud, const json_t *types)
{
    struct instances list = {0};
    if (cloud_is_private(cloud))
        cloud_list_all(&cloud->provider, &list, &(struct error){0});
    for (const struct instance *each = list.items; each < list.items + list.count; each++)
        if (instance_is_live(each) && cloud_is_ours(&cloud->provider, each) &&
            *json_get_text(each->raw, "ipAddress", "") &&
            !aws_asks_for_public_address(json_object_get(types, each->machine.type)))
            cloud_say(cloud,
                      "warning: the machine %s has a public address, despite use_internal_ips; "
                      "`raytop down` and `raytop up` replace it with one that has none",
                      each->machine.id);
    instances_free(&list);
}

static void note_url(const struct aws *aws, json_t *facts, const char *key, enum service service)
{
    char *url = aws_url(aws, service);
    json_set_text(facts, key, url);
    free(url);
}

int aws_prepare(struct cloud *cloud, json_t *facts, struct error *error)
{
    struct aws *aws = aws_of(cloud);
    json_t *types = json_object_get(facts, "types"), *images = json_object();
    json_set_text(facts, "region", aws->region);
    note_url(aws, facts, "ec2", SERVICE_EC2);
    note_url(aws, facts, "iam", SERVICE_IAM);
    bool is_ready = hardware_add_types(cloud, types, look_up_type, images, error) == 0 &&
                    aws_choose_subnets(aws, types, error) == 0 &&
                    aws_prepare_role(aws, types, error) == 0 && /* first: it is slowest to spread */
                    prepare_key(aws, facts, error) == 0 &&
                    aws_prepare_groups(aws, types, error) == 0;
    json_decref(images);
    if (is_ready)
        warn_of_public_addresses(cloud, types);
    return is_ready ? 0 : -1;
}
