#include "config/machines.h"

#include <stdlib.h>
#include <string.h>

#include "config/slurm.h"
#include "lib/json.h"
#include "lib/text.h"

#define GIB 1073741824.0

static void put(struct resources *resources, const char *name, double value)
{
    if (value > 0)
        resources_set(resources, name, resource_amount(name, value));
}

/* 0 for a family that has none, or is not known here. */
static double ec2_gpus(const char *name, double cpus)
{
    static const char *const alike[] = {"g4dn.", "g5.", "g6.", "g6e."};
    for (size_t i = 0; i < ARRAY_COUNT(alike); i++)
        if (text_starts_with(name, alike[i]))
            return cpus == 192 ? 8 : cpus == 48 || cpus == 96 ? 4 : 1;
    if (text_starts_with(name, "p3"))
        return cpus < 64 ? cpus / 8 : 8;
    return text_starts_with(name, "p4") || (text_starts_with(name, "p5") && cpus == 192) ? 8 : 0;
}

static double ec2_gib_per_cpu(const char *name)
{
    if (name[1] < '5' || name[1] > '9')
        return 0;
    return *name == 'c' ? 2 : *name == 'm' ? 4 : *name == 'r' ? 8 : 0;
}

/* FAMILY.large has 2 CPUs, and FAMILY.Nxlarge 4N. */
static void guess_ec2(const char *name, struct resources *resources)
{
    const char *size = strchr(name, '.');
    char *rest;
    if (!size)
        return;
    double times = (double)strtol(++size, &rest, 10);
    double cpus = text_equal(size, "large")    ? 2
                  : text_equal(size, "xlarge") ? 4
                  : text_equal(rest, "xlarge") ? 4 * times
                                               : 0;
    double gpus = ec2_gpus(name, cpus);
    if (!cpus || (!gpus && strchr("gp", *name)))
        return; /* its CPUs alone would pass for all that it has */
    put(resources, "CPU", cpus);
    put(resources, "GPU", gpus);
    put(resources, "memory", cpus * ec2_gib_per_cpu(name) * GIB);
}

/* FAMILY-CLASS-CPUS, [FAMILY-]custom-CPUS-MIB or a2-CLASS-GPUSg. */
static void guess_gce(const char *path, const json_t *accelerators, struct resources *resources)
{
    const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    const char *custom = strstr(name, "custom-"), *last = strrchr(name, '-');
    char *rest;
    if (!last)
        return;
    double number = (double)strtol(custom ? custom + strlen("custom-") : last + 1, &rest, 10),
           gpus = 0;
    for (size_t i = 0; i < json_array_size(accelerators); i++)
        gpus += json_get_number(json_array_get(accelerators, i), "acceleratorCount", 0);
    if (text_equal(rest, "g")) {
        put(resources, "GPU", number);
        put(resources, "CPU", text_starts_with(name, "a2-") && number <= 8 ? 12 * number : 0);
        return;
    }
    if (text_starts_with(name, "g2-"))
        gpus = number == 24 || number >= 48 ? number / 12 : 1;
    put(resources, "CPU", custom || !*rest ? number : 0);
    put(resources, "GPU", gpus);
    if (custom && *rest == '-')
        put(resources, "memory", (double)strtol(rest + 1, NULL, 10) * GIB / 1024);
    else if (strstr(name, "-standard-") && strchr("ceng", *name))
        put(resources, "memory", number * GIB * (text_starts_with(name, "n1-") ? 3.75 : 4));
}

void machines_guess(const struct config *config, const struct config_node_type *type,
                    struct resources *resources)
{
    const json_t *machine = type->node_config;
    if (config->provider == PROVIDER_AWS)
        guess_ec2(json_get_text(machine, "InstanceType", ""), resources);
    else if (config->provider == PROVIDER_GCP)
        guess_gce(json_get_text(machine, "machineType", ""),
                  json_object_get(machine, "guestAccelerators"), resources);
    else if (config->provider == PROVIDER_SLURM)
        slurm_asked_resources(machine, resources);
}

const char *machines_gpu_model(const struct config *config, const struct config_node_type *type)
{
    /* By how the name of an instance type, a machine type or an accelerator begins. */
    static const char *const models[][2] = {
        {"g4dn.", "T4"},
        {"g5.", "A10G"},
        {"g6.", "L4"},
        {"g6e.", "L40S"},
        {"p3", "V100"},
        {"p4d.", "A100-40G"},
        {"p4de.", "A100-80G"},
        {"p5.", "H100"},
        {"p5e", "H200"},
        {"a2-ultragpu-", "A100-80G"},
        {"a2-", "A100-40G"},
        {"a3-ultragpu-", "H200"},
        {"a3-", "H100"},
        {"g2-", "L4"},
        {"nvidia-tesla-t4", "T4"},
        {"nvidia-tesla-v100", "V100"},
        {"nvidia-tesla-p100", "P100"},
        {"nvidia-tesla-p4", "P4"},
    };
    const json_t *machine = type->node_config;
    const char *name = config->provider == PROVIDER_AWS
                           ? json_get_text(machine, "InstanceType", "")
                           : basename(json_get_text(machine, "machineType", ""));
    const char *accelerator = basename(json_get_text(
        json_array_get(json_object_get(machine, "guestAccelerators"), 0), "acceleratorType", ""));
    for (size_t i = 0; i < ARRAY_COUNT(models); i++)
        if (text_starts_with(name, models[i][0]) || text_starts_with(accelerator, models[i][0]))
            return models[i][1];
    return NULL;
}

/* Ray's head gets an allocation of its own. */
bool machines_spare_head(const struct config *config)
{
    return config->provider == PROVIDER_SLURM && config->engine != ENGINE_RAY;
}

const char *machines_tpu(const json_t *node_config)
{
    const json_t *accelerator = json_object_get(node_config, "acceleratorConfig");
    const char *size = basename(json_get_text(node_config, "machineType", ""));
    if (json_object_get(node_config, "acceleratorType") || accelerator)
        return json_get_text(node_config, "acceleratorType",
                             json_get_text(accelerator, "type", "its accelerator"));
    return text_starts_with(size, "ct") || text_starts_with(size, "tpu") ? size : NULL;
}
