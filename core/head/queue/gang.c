/* What the ranks of a gang need in order to find each other: their variables, and a port.
 *
 * The port is chosen before any rank starts, and is stored with each of their runs. The node of
 * rank 0 says which port is free there, and the core makes sure that no other gang has that one,
 * since a gang may take minutes before it listens. */
#include "core/head/queue/private.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/head/server/head_address.h"
#include "core/head/server/helpers.h"
#include "lib/clock.h"
#include "lib/json.h"
#include "lib/spawn.h"
#include "lib/text.h"
#include "lib/timer.h"

/* Above the ports of Ray's workers, and below torch's defaults and those that Linux gives to
 * outgoing connections. */
enum { FIRST_PORT = 20000, PORT_COUNT = 9000 };
enum { ANSWER_MS = HELPER_START_MS + 5000, MAX_QUESTIONS = 20 };

struct port_question {
    struct queue_entry *entry;
    struct helper *helper;
    struct timer *timer;
    int port; /* the one that was proposed last */
    int count;
};

/* What the user has set, or NULL. Variables that are expanded on the node have no value here. */
static const char *given(const struct job *job, const char *name)
{
    const char *value = env_get(job->spec.options->env.items, name);
    return value ? value
                 : json_get_text(json_object_get(job->spec.options->runtime_env, "env_vars"), name,
                                 NULL);
}

static int port_of(const struct run *run)
{
    return (int)json_get_int(run->notes, "port", 0);
}

bool gang_lacks_port(const struct run *run)
{
    return run->job->spec.gang && !port_of(run) && !given(run->job, "MASTER_PORT");
}

/* The first from `port` on that no gang has; or `port`, should they have them all. */
static int next_unheld(const struct queue *queue, int port)
{
    bool is_held[PORT_COUNT] = {0};
    for (const struct run *run = queue->runs; run; run = run->hh.next)
        if (run->job->spec.gang && port_of(run) >= FIRST_PORT)
            is_held[(port_of(run) - FIRST_PORT) % PORT_COUNT] = true;
    int at = (port - FIRST_PORT) % PORT_COUNT;
    for (int tried = 0; tried < PORT_COUNT && is_held[at]; tried++)
        at = (at + 1) % PORT_COUNT;
    return FIRST_PORT + at;
}

void gang_stop_asking(struct queue_entry *entry)
{
    struct port_question *question = entry->course->port_question;
    if (!question)
        return;
    helper_close(question->helper);
    timer_free(question->timer);
    free(question);
    entry_course(entry)->port_question = NULL;
}

/* Also where the node cannot be asked, as with --address. The port is then only likely to be free.
 */
static void settle(void *data)
{
    const struct port_question *question = data;
    struct queue_entry *entry = question->entry;
    int port = next_unheld(entry->queue, question->port);
    gang_stop_asking(entry);
    for (struct run *run = entry->job->runs; run; run = run->job_next) {
        if (run->is_preparing && !run->stop.text) {
            json_set_int(run->notes, "port", port);
            run_begin_when_durable(run);
        }
    }
}

static void ask(struct port_question *question);

static void on_answer(void *data, const struct helper_result *result)
{
    struct port_question *question = data;
    int64_t port = json_get_int(result->answer, "port", 0);
    bool is_free = port >= FIRST_PORT && port < FIRST_PORT + PORT_COUNT;
    question->helper = NULL;
    if (is_free)
        question->port = (int)port;
    if (is_free && next_unheld(question->entry->queue, question->port) != port &&
        question->count < MAX_QUESTIONS)
        ask(question);
    else
        settle(question);
}

/* From a random port, so that two clusters on one host seldom choose the same. */
static void ask(struct port_question *question)
{
    static const struct helper_handlers handlers = {.on_done = on_answer};
    struct queue *queue = question->entry->queue;
    const struct run *first = question->entry->job->runs;
    char digits[8];
    while (first && first->rank)
        first = first->job_next;
    random_hex(digits, sizeof digits);
    question->port = next_unheld(queue, FIRST_PORT + (int)(strtol(digits, NULL, 16) % PORT_COUNT));
    question->count++;
    if (first && queue->core->fleet && !first->node->is_external)
        question->helper = helper_find_port(queue->core, first->node, question->port, FIRST_PORT,
                                            FIRST_PORT + PORT_COUNT - 1, &handlers, question);
    timer_start(question->timer, question->helper ? ANSWER_MS : 0);
}

void gang_ask_for_port(struct queue_entry *entry)
{
    if (entry->course->port_question)
        return;
    struct port_question *question = entry_course(entry)->port_question =
        xcalloc(1, sizeof *question);
    question->entry = entry;
    question->timer = timer_new(entry->queue->core->loop, settle, question);
    ask(question);
}

/* By rank. The caller frees the array. */
static const char **list_addresses(const struct job *job)
{
    size_t size = (size_t)job->spec.gang;
    const char **addresses = xcalloc(size, sizeof *addresses);
    const struct node *elsewhere = NULL;
    for (const struct run *peer = job->runs; peer; peer = peer->job_next) {
        addresses[(size_t)peer->rank % size] = peer->node->address;
        if (!peer->node->machine.is_here && !peer->node->is_head)
            elsewhere = peer->node;
    }
    for (const struct run *peer = job->runs; peer && elsewhere; peer = peer->job_next)
        if (peer->node->is_head)
            addresses[(size_t)peer->rank % size] = head_address_for(peer->node, elsewhere);
    return addresses;
}

static struct label number_text(int64_t number)
{
    struct label label;
    snprintf(label.text, sizeof label.text, "%" PRId64, number);
    return label;
}

/* To torch each rank is a machine of its own, even where two share one. A rank sees only its own
 * GPUs, numbered from 0, so torch.cuda.set_device(LOCAL_RANK) can work with no other value. */
static void add_torch(const struct run *run, const char *master, struct strv *env)
{
    const struct job *job = run->job;
    int64_t gpus = resources_get(job->shape, "GPU") / RESOURCE_UNIT;
    struct label rank = number_text(run->rank), size = number_text(job->spec.gang),
                 processes = number_text(gpus > 1 ? gpus : 1), chosen = number_text(port_of(run));
    const char *address = given(job, "MASTER_ADDR") ? env_get(env->items, "MASTER_ADDR") : master;
    const char *port = port_of(run) ? chosen.text : env_get(env->items, "MASTER_PORT");
    const char *const variables[][2] = {
        {"MASTER_ADDR", address},
        {"MASTER_PORT", port},
        {"RANK", rank.text},
        {"WORLD_SIZE", size.text},
        {"LOCAL_RANK", "0"},
        {"LOCAL_WORLD_SIZE", "1"},
        {"NODE_RANK", rank.text},
        {"GROUP_RANK", rank.text},
        {"PET_MASTER_ADDR", address},
        {"PET_MASTER_PORT", port},
        {"PET_NNODES", size.text},
        {"PET_NODE_RANK", rank.text},
        {"PET_NPROC_PER_NODE", processes.text},
    };
    for (size_t i = 0; i < ARRAY_COUNT(variables); i++)
        if (variables[i][1] && !given(job, variables[i][0]))
            strv_set_env(env, variables[i][0], variables[i][1]);
}

void gang_environment(const struct run *run, struct strv *env)
{
    const char **addresses = list_addresses(run->job);
    int local_rank = 0;
    for (const struct run *peer = run->job->runs; peer; peer = peer->job_next)
        local_rank += peer->node == run->node && peer->rank < run->rank;
    struct buf peers = {0};
    for (int rank = 0; rank < run->job->spec.gang; rank++)
        buf_printf(&peers, "%s%s", rank ? "," : "", addresses[rank] ? addresses[rank] : "");
    strv_set_env(env, "RAYTOP_GANG_SIZE", number_text(run->job->spec.gang).text);
    strv_set_env(env, "RAYTOP_LOCAL_RANK", number_text(local_rank).text);
    strv_set_env(env, "RAYTOP_PEERS", buf_text(&peers));
    add_torch(run, addresses[0], env);
    buf_free(&peers);
    free(addresses);
}
