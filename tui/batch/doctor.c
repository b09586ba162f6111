#include <stdlib.h>
#include <string.h>

#include "core/protocol/node_name.h"
#include "lib/clock.h"
#include "lib/text.h"
#include "tui/batch/diagnosis.h"
#include "tui/batch/node_call.h"
#include "tui/command/print.h"

enum { SURVEY_MS = 30000, PORT_MS = 5000, OUTPUT_MAX_BYTES = 64 << 10 };
enum { RAY_GCS_PORT = 6379, RAY_WORKER_PORT = 10002, RENDEZVOUS_PORT = 29500 };

struct patient {
    const char *id;
    const char *address;
    const char *head_address; /* where it has another for the head than the head's own */
    bool is_head;
    struct buf output;
    int64_t answered_ms;
};

struct doctor {
    const struct target *target;
    json_t *findings;
    struct patient *patients; /* the nodes that answer, any head first */
    size_t count;
    bool runs_ray;
    int ray_port; /* on the head */
};

static void admit(struct doctor *doctor, const json_t *nodes)
{
    doctor->patients = xcalloc(json_array_size(nodes) + 1, sizeof *doctor->patients);
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        const json_t *node = json_array_get(nodes, i);
        const char *id = row_own_name(node), *state = json_get_text(node, "state", "");
        if (row_is_up(node))
            doctor->patients[doctor->count++] =
                (struct patient){.id = id,
                                 .address = json_get_text(node, "address", ""),
                                 .head_address = json_get_text(node, "head_address", NULL),
                                 .is_head = json_has_text(node, "role", "head")};
        else if (text_equal(state, "lost") || text_equal(state, "failed"))
            finding_add(doctor->findings, "ssh", id, FINDING_PROBLEM,
                        "fix what it names, then run `raytop up`", "%s: %s", state,
                        json_get_text(node, "failure", "no reason is known"));
        else if (!text_equal(state, "drained"))
            finding_add(doctor->findings, "ssh", id, FINDING_WARNING, "ask again when it is up",
                        "it is still %s, and was not checked", state);
    }
}

static void gather(struct node_call *call, int fd, const char *bytes, size_t length)
{
    struct patient *patient = call->data;
    if (patient->output.length < OUTPUT_MAX_BYTES)
        buf_add(&patient->output, bytes, length);
    if (!patient->answered_ms)
        patient->answered_ms = clock_now_ms();
}

/* A node that does not run the script is reported, and checked no further. */
static void ask_all(struct doctor *doctor, const char *script, bool in_login)
{
    size_t count = doctor->count;
    struct node_call *calls = xcalloc(count + 1, sizeof *calls);
    for (size_t i = 0; i < count; i++) {
        calls[i] = (struct node_call){
            .node = doctor->patients[i].id, .on_output = gather, .data = &doctor->patients[i]};
        node_call_start(&calls[i], doctor->target, "EXEC",
                        json_pack("{sssb}", "script", script, "login", in_login));
    }
    node_call_await(calls, count, SURVEY_MS);
    doctor->count = 0;
    for (size_t i = 0; i < count; i++) {
        node_call_close(&calls[i]);
        if (calls[i].status >= 0) {
            doctor->patients[doctor->count++] = doctor->patients[i];
            continue;
        }
        finding_add(doctor->findings, "ssh", calls[i].node, FINDING_PROBLEM,
                    in_login ? "see whether ~/.profile or ~/.bashrc there waits for something"
                             : "see whether it is overloaded; `raytop events` may say more",
                    "it does not run a %s: %s", in_login ? "login shell" : "command",
                    calls[i].error.text);
        buf_free(&doctor->patients[i].output);
    }
    free(calls);
}

struct route {
    const struct patient *from, *to;
    const char *address; /* of `to` */
    int port;
    struct patient lookup; /* its output starts with the address that `from` has for `to` */
};

/* Each worker to the head and back, and to the next worker: all pairs would be too many. */
static size_t list_routes(const struct doctor *doctor, struct route *routes)
{
    const struct patient *head = doctor->patients;
    size_t count = 0;
    for (size_t i = 1; i < doctor->count; i++) {
        const struct patient *worker = &doctor->patients[i];
        int port = doctor->runs_ray ? RAY_WORKER_PORT : RENDEZVOUS_PORT;
        routes[count++] = (struct route){
            .from = worker, .to = head, .port = doctor->runs_ray ? doctor->ray_port : port};
        routes[count++] = (struct route){.from = head, .to = worker, .port = port};
        if (doctor->count > 2)
            routes[count++] = (struct route){
                .from = worker, .to = i + 1 < doctor->count ? worker + 1 : head + 1, .port = port};
    }
    for (struct route *route = routes; route < routes + count; route++)
        route->address = route->to == head && route->from->head_address ? route->from->head_address
                                                                        : route->to->address;
    return count;
}

/* A name counts as the node that uses it resolves it. */
static void look_up_names(const struct doctor *doctor, struct route *routes, size_t count)
{
    struct node_call *calls = xcalloc(count + 1, sizeof *calls);
    for (size_t i = 0; i < count; i++) {
        const char *name = routes[i].address;
        if (strchr(name, ':') || !name[strspn(name, "0123456789.")]) {
            buf_add_text(&routes[i].lookup.output, name);
            continue;
        }
        calls[i] = (struct node_call){
            .node = routes[i].from->id, .on_output = gather, .data = &routes[i].lookup};
        node_call_start(&calls[i], doctor->target, "EXEC",
                        json_pack("{s[sss]}", "command", "getent", "ahosts", name));
    }
    node_call_await(calls, count, SURVEY_MS);
    for (size_t i = 0; i < count; i++) {
        struct buf *address = &routes[i].lookup.output;
        node_call_close(&calls[i]);
        buf_truncate(address, calls[i].status ? 0 : strcspn(buf_text(address), " \t"));
    }
    free(calls);
}

static void try_route(const struct doctor *doctor, struct route *route, struct node_call *call)
{
    struct buf *address = &route->lookup.output;
    *call = (struct node_call){.node = route->from->id, .ends_at_start = true, .status = -1};
    if (address->length)
        node_call_start(call, doctor->target, "FORWARD",
                        json_pack("{sosi}", "host", json_text(address->data), "port", route->port));
    else
        error_format(&call->error, ERROR_FAILED, "the name does not resolve there");
    buf_free(address);
}

/* A refusal shows that packets get there, which is all that can be known of a port not yet used. */
static void check_ports(struct doctor *doctor)
{
    struct route *routes = xcalloc(3 * doctor->count + 1, sizeof *routes);
    size_t count = list_routes(doctor, routes), before = json_array_size(doctor->findings);
    struct node_call *calls = xcalloc(count + 1, sizeof *calls);
    look_up_names(doctor, routes, count);
    for (size_t i = 0; i < count; i++)
        try_route(doctor, &routes[i], &calls[i]);
    node_call_await(calls, count, PORT_MS + 10 * (int)count);
    for (size_t i = 0; i < count; i++) {
        bool is_its_name = text_equal(routes[i].to->id, routes[i].address);
        node_call_close(&calls[i]);
        if (calls[i].status < 0 && !error_is(&calls[i].error, ERROR_CONNECTION_REFUSED))
            finding_add(
                doctor->findings, "ports", calls[i].node,
                doctor->runs_ray ? FINDING_PROBLEM : FINDING_WARNING,
                doctor->runs_ray
                    ? "Ray needs TCP between all nodes; allow it in the firewall or security group"
                    : "jobs that span nodes need TCP between them; allow it in the firewall",
                "it cannot reach %s%s%s, port %d: %s", routes[i].to->id, is_its_name ? "" : " at ",
                is_its_name ? "" : routes[i].address, routes[i].port, calls[i].error.text);
    }
    if (before == json_array_size(doctor->findings))
        finding_add(doctor->findings, "ports", NULL, FINDING_OK, NULL,
                    count ? "the nodes reach each other" : "there is only one node to check");
    free(calls);
    free(routes);
}

static void note_unchecked(json_t *findings)
{
    static const char *const checks[] = {"ports", "clocks", "versions"};
    for (size_t i = 0; i < ARRAY_COUNT(checks); i++)
        finding_add(findings, checks[i], NULL, FINDING_WARNING, "ask again when the head is up",
                    "they were not checked, since that needs the head");
}

static void examine(struct doctor *doctor, const json_t *status)
{
    doctor->runs_ray = json_has_text(status, "engine", "ray");
    doctor->ray_port = (int)json_get_int(json_object_get(status, "ray"), "port", RAY_GCS_PORT);
    admit(doctor, json_object_get(status, "nodes"));
    if (doctor->runs_ray)
        diagnose_ray(doctor->findings, status);
    diagnose_gpus(doctor->findings, status);
    diagnose_logins(doctor->findings, status);
    int64_t asked_ms = clock_now_ms();
    ask_all(doctor, diagnosis_machine_script, false);
    ask_all(doctor, diagnosis_software_script, true);
    if (!doctor->count)
        return;
    finding_add(doctor->findings, "ssh", NULL, FINDING_OK, NULL, "commands run on %zu node%s",
                doctor->count, text_plural((int64_t)doctor->count));

    struct readout *readouts = xcalloc(doctor->count, sizeof *readouts);
    for (size_t i = 0; i < doctor->count; i++) {
        const struct patient *patient = &doctor->patients[i];
        readouts[i] = (struct readout){patient->id, buf_text(&patient->output), asked_ms,
                                       patient->answered_ms};
    }
    if (doctor->patients->is_head) {
        check_ports(doctor);
        diagnose_clocks(doctor->findings, readouts, doctor->count);
        diagnose_disks(doctor->findings, readouts, doctor->count);
        diagnose_versions(doctor->findings, readouts, doctor->count, doctor->runs_ray);
    } else {
        diagnose_disks(doctor->findings, readouts, doctor->count);
        note_unchecked(doctor->findings);
    }
    for (size_t i = 0; i < doctor->count; i++)
        buf_free(&doctor->patients[i].output);
    free(readouts);
}

/* The checks know each node by its name. */
static void add_ids(json_t *findings, const json_t *nodes)
{
    json_t *ids = json_object(), *row;
    size_t i;
    json_array_foreach (nodes, i, row)
        json_object_set(ids, row_own_name(row), json_object_get(row, "id"));
    json_array_foreach (findings, i, row) {
        json_t *id = json_object_get(ids, row_node_name(row));
        json_object_set(row, "node_name", json_object_get(row, "node"));
        if (id)
            json_object_set(row, "node", id);
    }
    json_decref(ids);
}

static void print_finding(const json_t *finding)
{
    static const char indent[] = "                   ";
    const char *node = json_get_text(finding, "node_name", NULL),
               *mend = json_get_text(finding, "mend", NULL);
    printf("%-8s %-9s %s%s", json_get_text(finding, "level", ""),
           json_get_text(finding, "check", ""), node ? node : "", node ? ": " : "");
    print_lines(stdout, json_get_text(finding, "text", ""), indent);
    if (mend)
        printf("%sTo fix it: %s\n", indent, mend);
}

/* On Ray, the status after every node has looked at its Ray afresh. */
static json_t *fresh_status(struct invocation *invocation, struct error *error)
{
    json_t *status = invocation_call(invocation, "STATUS", NULL, error);
    if (!json_has_text(status, "engine", "ray"))
        return status;
    json_decref(status);
    json_decref(invocation_call(invocation, "RAY.CHECK", NULL, error));
    return invocation_call(invocation, "STATUS", NULL, error);
}

static int run(struct invocation *invocation, struct error *error)
{
    json_t *status = fresh_status(invocation, error), *finding;
    if (!status && (error->kind != ERROR_UNREACHABLE || error_is(error, ERROR_ASLEEP) ||
                    !invocation->target.name))
        return -1;
    struct doctor doctor = {.target = &invocation->target, .findings = json_array()};
    if (status)
        examine(&doctor, status);
    else
        finding_add(doctor.findings, "ssh", "head", FINDING_PROBLEM, NULL, "%s", error->text);
    add_ids(doctor.findings, json_object_get(status, "nodes"));
    int result = 0;
    size_t i;
    json_array_foreach (doctor.findings, i, finding) {
        if (json_has_text(finding, "level", "problem"))
            result = status ? ERROR_FAILED : ERROR_UNREACHABLE;
        if (!invocation->json)
            print_finding(finding);
    }
    if (invocation->json)
        print_json(doctor.findings);
    json_decref(doctor.findings);
    json_decref(status);
    free(doctor.patients);
    return result;
}

const struct command command_doctor = {
    .name = "doctor",
    .summary = "Check Ray, SSH, GPUs, ports, clocks, disks and versions, and say how to fix each",
    .details =
        "It changes nothing. It exits 1 if there is a problem; warnings alone leave it at 0.",
    .flags = COMMAND_MACHINES | COMMAND_READS_ONLY | COMMAND_JSON,
    .run = run,
};
