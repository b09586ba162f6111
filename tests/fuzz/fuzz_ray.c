/* Any bytes from a dashboard give rows or an error, and a log comes out the same in any pieces. */
#include <stdlib.h>
#include <string.h>

#include "core/head/engine/ray/census.h"
#include "core/head/engine/ray/output.h"
#include "core/head/engine/ray/report.h"
#include "core/head/engine/ray/serve_counts.h"
#include "core/head/engine/ray/submission.h"

static const struct job_options no_options;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void read_lists(const char *body, size_t length)
{
    static ray_reader *const readers[] = {ray_read_nodes,  ray_read_tasks, ray_read_actors,
                                          ray_read_groups, ray_read_jobs,  ray_read_hardware};
    for (size_t i = 0; i < ARRAY_COUNT(readers); i++) {
        struct ray_list list = {0};
        struct error error;
        if (readers[i](&list, body, length, &error) < 0 && (list.root || list.count))
            abort();
        if (readers[i] == ray_read_groups)
            RAY_EACH (ray_group, group, &list)
                ray_group_bundle(group, 0);
        if (readers[i] == ray_read_jobs)
            RAY_EACH (ray_job, job, &list)
                ray_job_ending(job, &(struct job_spec){.options = &no_options});
        ray_list_free(&list);
    }
}

static const struct node *find_no_node(const void *data, const char *ray_id)
{
    return NULL;
}

static void take_census(const char *body, size_t length)
{
    struct ray_census census = {0};
    struct error error;
    struct strv lines = {0};
    ray_read_tasks(&census.tasks, body, length, &error);
    ray_read_tasks(&census.failed, body, length, &error);
    ray_read_all_actors(&census.actors, body, length, &error);
    ray_census_doubts(&census, 3, &lines);
    struct task_record *record = ray_census_count(
        &census, &(struct ray_census_terms){&(struct job_spec){.options = &no_options},
                                            .find_node = find_no_node});
    task_record_describe(record, true, 0, &lines);
    json_t *stored = task_record_to_json(record);
    task_record_free(task_record_from_json(stored));
    json_decref(stored);
    task_record_free(record);
    strv_free(&lines);
    ray_census_free(&census);
}

static void read_reports(const char *body, size_t length)
{
    struct ray_node node = {.id = "n", .address = "10.0.0.1", .is_alive = true};
    struct ray_report report = {0};
    struct ray_usage usage;
    struct resources used;
    struct error error;
    double pinned;
    ray_resources_add(&node.total, "CPU", 2);
    if (ray_report_read(&report, body, length, &error) == 0 &&
        ray_report_node_usage(&report, &node, &usage, &pinned))
        ray_usage_used(&usage, &used);
    struct ray_list listed = {.root = json_object()};
    json_t *groups =
        ray_report_placed_groups(&report, &(struct ray_list){.rows = &node, .count = 1});
    ray_list_add_groups(&listed, groups);
    ray_list_free(&listed);
    json_decref(groups);
    ray_report_free(&report);
    ray_report_read_text(&report, body);
    ray_usage_used(&report.usage, &used);
    ray_report_free(&report);
}

static void filter(const char *log, size_t length, size_t cut, struct buf *out)
{
    struct ray_output output;
    ray_output_init(&output, "j", "R");
    strv_add(&output.secrets, "aab");
    strv_add(&output.secrets, "aabab");
    ray_output_add(&output, log, cut, out);
    ray_output_add(&output, log + cut, length - cut, out);
    ray_output_finish(&output, out);
    ray_output_free(&output);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct buf body = {0}, whole = {0}, halves = {0};
    buf_add(&body, data, size);
    read_lists(buf_text(&body), size);
    read_reports(buf_text(&body), size);
    take_census(buf_text(&body), size);
    ray_read_serve_counts(&(struct ray_serve_counts){0}, buf_text(&body));
    filter(buf_text(&body), size, size, &whole);
    filter(buf_text(&body), size, size / 2, &halves);
    if (whole.length != halves.length ||
        memcmp(buf_text(&whole), buf_text(&halves), whole.length) != 0)
        abort();
    ray_read_failure(&whole, buf_text(&body));
    buf_free(&halves);
    buf_free(&whole);
    buf_free(&body);
    return 0;
}
