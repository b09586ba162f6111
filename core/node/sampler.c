#include "core/node/sampler.h"

#include <math.h>
#include <stdlib.h>

#include "core/node/claims.h"
#include "core/node/gpu_report.h"
#include "core/node/gpu_watch.h"
#include "core/node/host.h"
#include "core/node/process_tree.h"
#include "lib/clock.h"
#include "lib/files.h"
#include "lib/json.h"

enum { CLAIMS_MS = 1500, CLAIMS_WITHOUT_GPUS_MS = 10000 };

/* The share of a resource by which its use must change before the core hears of it. */
static const double NOTABLE_SHARE = 0.02, NOTABLE_CPUS = 0.2;

struct sampler {
    const struct this_node *self;
    struct host host;
    struct gpu_watch *gpus;
    const struct families *families;
    json_t *reported;

    char *cluster_key;
    int presence; /* holds the claim that the cluster has a node on this host */
    json_t *claims;
    int64_t claims_ms;

    bool is_shared;
    struct process_tree jobs;
    int64_t jobs_busy_us, jobs_sampled_us;
};

void sampler_detect(struct sampler *sampler, void (*done)(void *data), void *data)
{
    host_free(&sampler->host);
    host_detect(&sampler->host, "");
    gpu_watch_detect(sampler->gpus, done, data);
}

const struct gpus *sampler_gpus(const struct sampler *sampler)
{
    return gpu_watch_reading(sampler->gpus);
}

json_t *sampler_hardware(const struct sampler *sampler)
{
    const struct gpus *gpus = sampler_gpus(sampler);
    json_t *hardware = json_object();
    json_set_number(hardware, "CPU", round(sampler->host.cpus * 100) / 100);
    json_set_int(hardware, "memory", sampler->host.memory);
    if (gpus->count) {
        struct buf kind = {0};
        json_set_int(hardware, "GPU", (int64_t)gpus->count);
        buf_add_text(&kind, "accelerator_type:");
        if (gpu_write_model(&kind, &gpus->devices[0]))
            json_set_int(hardware, kind.data, 1);
        buf_free(&kind);
    }
    return hardware;
}

void sampler_share_machine(struct sampler *sampler, bool is_shared)
{
    sampler->is_shared = is_shared;
    if (is_shared)
        gpu_watch_stop(sampler->gpus);
}

void sampler_announce(struct sampler *sampler, const char *cluster_key)
{
    json_t *claimant = json_pack("{soso}", "key", json_text(cluster_key), "cluster",
                                 json_text(sampler->self->cluster));
    file_close(sampler->presence);
    sampler->presence = cluster_key && !sampler->is_shared ? claim_make(CLAIM_NODE, claimant) : -1;
    xstrset(&sampler->cluster_key, cluster_key);
    json_decref(claimant);
}

void sampler_use_families(struct sampler *sampler, const struct families *families)
{
    sampler->families = families;
}

static void read_claims(struct sampler *sampler, bool always)
{
    int64_t period_ms = sampler_gpus(sampler)->count ? CLAIMS_MS : CLAIMS_WITHOUT_GPUS_MS;
    if (sampler->presence < 0 || (!always && clock_monotonic_ms() - sampler->claims_ms < period_ms))
        return;
    json_decref(sampler->claims);
    sampler->claims = claims_list();
    sampler->claims_ms = clock_monotonic_ms();
    for (size_t i = json_array_size(sampler->claims); i--;) {
        const json_t *claim = json_array_get(sampler->claims, i);
        if (json_has_text(claim, "subject", CLAIM_NODE) &&
            json_has_text(claim, "key", sampler->cluster_key))
            json_array_remove(sampler->claims, i);
    }
}

static void measure_jobs(struct sampler *sampler, double *cpus, int64_t *memory)
{
    size_t count;
    pid_t *runners = this_node_lock_holders(sampler->self, &count);
    if (count)
        process_tree_scan_with(&sampler->jobs, runners, count);
    else
        process_tree_free(&sampler->jobs);
    free(runners);
    int64_t busy_us = 0, now_us = clock_monotonic_us();
    *memory = 0;
    for (size_t i = 0; i < sampler->jobs.count; i++) {
        const struct process *process = &sampler->jobs.processes[i];
        busy_us += process->ancestry == ANCESTRY_OURS ? process->busy_us : 0;
        *memory += process->ancestry == ANCESTRY_OURS ? process->resident_bytes : 0;
    }
    /* A job that ends takes its time with it, which reads as a moment's rest. */
    *cpus = fmin(sampler->host.cpus, fmax(0, (double)(busy_us - sampler->jobs_busy_us) /
                                                 (double)(now_us - sampler->jobs_sampled_us + 1)));
    sampler->jobs_busy_us = busy_us;
    sampler->jobs_sampled_us = now_us;
}

static json_t *measure(struct sampler *sampler)
{
    json_t *load = json_object();
    double cpus;
    int64_t memory;
    if (sampler->is_shared) {
        measure_jobs(sampler, &cpus, &memory);
    } else {
        cpus = host_busy_cpus(&sampler->host, clock_monotonic_us());
        memory = host_used_memory(&sampler->host);
    }
    json_set_number(load, "cpus", round(cpus * 10) / 10);
    json_set_number(load, "cpu_count", round(sampler->host.cpus * 100) / 100);
    json_set_int(load, "memory", memory);
    json_set_int(load, "memory_total", sampler->host.memory);
    gpu_report_add(load, sampler_gpus(sampler), sampler->families, sampler->claims);
    return load;
}

static bool has_moved(const json_t *now, const json_t *before, const char *key, double by)
{
    return fabs(json_get_number(now, key, 0) - json_get_number(before, key, 0)) > by;
}

static bool memory_has_moved(const json_t *now, const json_t *before)
{
    return has_moved(now, before, "memory",
                     json_get_number(now, "memory_total", 0) * NOTABLE_SHARE);
}

static bool is_news(const json_t *now, const json_t *before)
{
    double cpus = fmax(NOTABLE_CPUS, json_get_number(now, "cpu_count", 0) * NOTABLE_SHARE);
    bool is_woken_or_at_rest =
        !json_get_int(now, "memory", 0) != !json_get_int(before, "memory", 0);
    return is_woken_or_at_rest || has_moved(now, before, "cpus", cpus) ||
           memory_has_moved(now, before) || gpu_report_is_news(now, before);
}

json_t *sampler_load(struct sampler *sampler, bool always)
{
    read_claims(sampler, always);
    json_t *load = measure(sampler);
    if (!always && !is_news(load, sampler->reported)) {
        json_decref(load);
        return NULL;
    }
    json_decref(sampler->reported);
    sampler->reported = json_incref(load);
    return load;
}

struct sampler *sampler_open(uv_loop_t *loop, const struct this_node *self)
{
    struct sampler *sampler = xcalloc(1, sizeof *sampler);
    sampler->self = self;
    sampler->presence = -1;
    sampler->gpus = gpu_watch_open(loop, self);
    return sampler;
}

void sampler_close(struct sampler *sampler)
{
    gpu_watch_close(sampler->gpus);
    host_free(&sampler->host);
    process_tree_free(&sampler->jobs);
    json_decref(sampler->reported);
    json_decref(sampler->claims);
    file_close(sampler->presence);
    free(sampler->cluster_key);
    free(sampler);
}
