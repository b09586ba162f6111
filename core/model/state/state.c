#include "core/model/state/state.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "lib/json.h"
#include "lib/text.h"

static const char *const level_names[] = {
    [EVENT_INFO] = "info",
    [EVENT_WARNING] = "warning",
    [EVENT_FAILURE] = "failure",
};

void state_init(struct state *state)
{
    *state = (struct state){
        .events = xcalloc(STATE_MAX_EVENTS, sizeof *state->events),
        .removals = xcalloc(STATE_MAX_REMOVALS, sizeof *state->removals),
    };
}

static void event_clear(struct event *event)
{
    if (!event->number)
        return;
    free(event->code);
    free(event->node);
    free(event->node_name);
    free(event->job);
    free(event->text);
}

void state_free(struct state *state)
{
    while (state->nodes)
        state_remove_node(state, state->nodes);
    state->with_tasks_count = 0;
    while (state->jobs)
        state_remove_job(state, state->jobs);
    while (state->warnings)
        state_clear_warning(state, state->warnings->key);
    for (size_t i = 0; i < STATE_MAX_EVENTS; i++)
        event_clear(&state->events[i]);
    for (size_t i = 0; i < STATE_MAX_REMOVALS; i++)
        free(state->removals[i].id);
    job_names_free(&state->names);
    hashtab_free(&state->job_ids);
    hashtab_free(&state->job_tokens);
    free(state->with_tasks);
    free(state->events);
    free(state->removals);
}

struct node *state_node(const struct state *state, const char *id)
{
    struct node *node;
    HASH_FIND_STR(state->nodes, id, node);
    return node;
}

struct node *state_head(const struct state *state)
{
    return state_node(state, NODE_HEAD_ID);
}

static struct hashtab_key id_of(const struct hashtab_link *link)
{
    return hashtab_text(CONTAINER_OF(link, struct job, by_id)->id);
}

static struct hashtab_key token_of(const struct hashtab_link *link)
{
    return hashtab_text(CONTAINER_OF(link, struct job, by_token)->spec.token);
}

struct job *state_job(const struct state *state, const char *id)
{
    struct hashtab_link *link = hashtab_find(&state->job_ids, id_of, hashtab_text(id));
    return link ? CONTAINER_OF(link, struct job, by_id) : NULL;
}

struct job *state_job_with_token(const struct state *state, const char *token)
{
    struct hashtab_link *link =
        token ? hashtab_find(&state->job_tokens, token_of, hashtab_text(token)) : NULL;
    return link ? CONTAINER_OF(link, struct job, by_token) : NULL;
}

struct job *state_newest_job(const struct state *state)
{
    return state->jobs ? state->jobs->prev : NULL;
}

struct job *state_job_before(const struct job *job)
{
    return job->prev->next ? job->prev : NULL;
}

/* Ray may give an id again once the job that had it is deleted there. */
struct job_alias {
    struct job **jobs;
    size_t count;
    UT_hash_handle hh;
    char id[];
};

static struct job_alias *find_submission(const struct state *state, const char *id)
{
    struct job_alias *submission;
    HASH_FIND_STR(state->submissions, id, submission);
    return submission;
}

struct job *state_submission(const struct state *state, const char *submission_id)
{
    const struct job_alias *submission = find_submission(state, submission_id);
    struct job *found = NULL;
    for (size_t i = 0; submission && i < submission->count; i++)
        if (!found || submission->jobs[i]->number > found->number)
            found = submission->jobs[i];
    return found;
}

static void add_submission(struct state *state, struct job *job)
{
    struct job_alias *submission = find_submission(state, job->spec.options->submission_id);
    if (!submission) {
        size_t length = strlen(job->spec.options->submission_id);
        submission = xcalloc(1, sizeof *submission + length + 1);
        memcpy(submission->id, job->spec.options->submission_id, length);
        HASH_ADD_KEYPTR(hh, state->submissions, submission->id, length, submission);
    }
    submission->jobs = xrealloc(submission->jobs, (submission->count + 1) * sizeof(struct job *));
    submission->jobs[submission->count++] = job;
}

void state_drop_submission_id(struct state *state, struct job *job)
{
    if (!job->spec.options->submission_id)
        return;
    struct job_alias *submission = find_submission(state, job->spec.options->submission_id);
    xstrset(&job_spec_options(&job->spec)->submission_id, NULL);
    for (size_t i = 0; i < submission->count; i++)
        if (submission->jobs[i] == job)
            submission->jobs[i] = submission->jobs[--submission->count];
    if (submission->count)
        return;
    HASH_DEL(state->submissions, submission);
    free(submission->jobs);
    free(submission);
}

static void count_job(struct state *state, struct job *job)
{
    state->job_counts[job->counted_as = job->state]++;
    DL_APPEND2(state->in_state[job->counted_as], job, state_prev, state_next);
}

static void uncount_job(struct state *state, struct job *job)
{
    state->job_counts[job->counted_as]--;
    DL_DELETE2(state->in_state[job->counted_as], job, state_prev, state_next);
}

/* Where it is, or belongs. */
static size_t place_with_tasks(const struct state *state, const struct job *job)
{
    size_t low = 0, high = state->with_tasks_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (state->with_tasks[middle]->number < job->number)
            low = middle + 1;
        else
            high = middle;
    }
    while (low < state->with_tasks_count && state->with_tasks[low] != job &&
           state->with_tasks[low]->number == job->number) /* a damaged store may repeat one */
        low++;
    return low;
}

void state_note_tasks(struct state *state, struct job *job)
{
    size_t place = place_with_tasks(state, job), count = state->with_tasks_count;
    if (place < count && state->with_tasks[place] == job)
        return;
    struct job **jobs = state->with_tasks =
        xgrow(state->with_tasks, count, &state->with_tasks_capacity, sizeof(struct job *));
    memmove(jobs + place + 1, jobs + place, (count - place) * sizeof(struct job *));
    jobs[place] = job;
    state->with_tasks_count++;
}

static void forget_tasks(struct state *state, const struct job *job)
{
    struct job **jobs = state->with_tasks;
    size_t place = place_with_tasks(state, job);
    if (place < state->with_tasks_count && jobs[place] == job)
        memmove(jobs + place, jobs + place + 1,
                (--state->with_tasks_count - place) * sizeof(struct job *));
}

void state_add_node(struct state *state, struct node *node)
{
    HASH_ADD_KEYPTR(hh, state->nodes, node->id, strlen(node->id), node);
    state_show(state, &node->entity);
}

void state_add_job(struct state *state, struct job *job)
{
    if (!job->number)
        job->number = state->last_job_number + 1;
    if (job->number > state->last_job_number)
        state->last_job_number = job->number;
    if (!job->id) {
        char id[24];
        snprintf(id, sizeof id, "%" PRIu64, job->number);
        job_set_id(job, id);
    }
    DL_APPEND(state->jobs, job);
    hashtab_add(&state->job_ids, id_of, &job->by_id);
    job_names_add(&state->names, state->jobs, job);
    if (job->spec.token)
        hashtab_add(&state->job_tokens, token_of, &job->by_token);
    if (job->spec.options->submission_id)
        add_submission(state, job);
    if (job->progress->tasks)
        state_note_tasks(state, job);
    count_job(state, job);
    state_show(state, &job->entity);
}

static int by_arrival(const struct job *a, const struct job *b)
{
    return (a->number > b->number) - (a->number < b->number);
}

void state_sort_jobs(struct state *state)
{
    DL_SORT(state->jobs, by_arrival);
    job_names_rebuild(&state->names, state->jobs);
}

static void unlist(struct state *state, struct entity *entity)
{
    if (state->unsaved == entity)
        state->unsaved = entity->next;
    DL_DELETE(state->changed, entity);
}

static void forget(struct state *state, struct entity *entity, const char *id)
{
    unlist(state, entity);
    struct removal *removal = &state->removals[state->removal_count++ % STATE_MAX_REMOVALS];
    removal->kind = entity->kind;
    xstrset(&removal->id, id);
    state->version++;
}

void state_remove_node(struct state *state, struct node *node)
{
    forget(state, &node->entity, node->id);
    HASH_DEL(state->nodes, node);
    node_free(node);
}

void state_remove_job(struct state *state, struct job *job)
{
    uncount_job(state, job);
    state_drop_submission_id(state, job);
    forget(state, &job->entity, job->id);
    job_names_remove(&state->names, job);
    forget_tasks(state, job);
    DL_DELETE(state->jobs, job);
    hashtab_remove(&state->job_ids, id_of, &job->by_id);
    if (job->spec.token)
        hashtab_remove(&state->job_tokens, token_of, &job->by_token);
    job_free(job);
}

void state_show(struct state *state, struct entity *entity)
{
    if (entity->version)
        unlist(state, entity);
    DL_APPEND(state->changed, entity);
    if (entity->is_unsaved && !state->unsaved)
        state->unsaved = entity;
    entity->version = ++state->version;
    struct job *job = entity->kind == ENTITY_JOB ? CONTAINER_OF(entity, struct job, entity) : NULL;
    if (job && job->counted_as != job->state) {
        uncount_job(state, job);
        count_job(state, job);
    }
}

void state_save(struct state *state, struct entity *entity)
{
    entity->is_unsaved = true;
    state_show(state, entity);
}

struct entity *state_take_unsaved(struct state *state)
{
    while (state->unsaved && !state->unsaved->is_unsaved)
        state->unsaved = state->unsaved->next;
    if (state->unsaved)
        state->unsaved->is_unsaved = false;
    return state->unsaved;
}

struct entity *state_changed_since(const struct state *state, uint64_t version)
{
    struct entity *oldest = state->changed;
    if (!oldest || oldest->version > version)
        return oldest;
    struct entity *first = NULL;
    for (struct entity *entity = oldest->prev; entity->version > version; entity = entity->prev)
        first = entity;
    return first;
}

const struct event *state_add_event(struct state *state, struct event *event)
{
    if (!event->number)
        event->number = state->last_event_number + 1;
    if (event->number > state->last_event_number)
        state->last_event_number = event->number;
    struct event *slot = &state->events[event->number % STATE_MAX_EVENTS];
    event_clear(slot);
    *slot = *event;
    state->version++;
    return slot;
}

const struct event *state_event(const struct state *state, uint64_t number)
{
    const struct event *slot = &state->events[number % STATE_MAX_EVENTS];
    return number && slot->number == number ? slot : NULL;
}

json_t *state_events_after(const struct state *state, uint64_t *number, size_t limit)
{
    if (state->last_event_number > STATE_MAX_EVENTS &&
        *number < state->last_event_number - STATE_MAX_EVENTS)
        *number = state->last_event_number - STATE_MAX_EVENTS;
    json_t *rows = json_array();
    while (*number < state->last_event_number && json_array_size(rows) < limit) {
        const struct event *event = state_event(state, ++*number);
        if (event)
            json_array_append_new(rows, event_to_json(event));
    }
    return rows;
}

const char *state_past_node(const struct state *state, const char *word)
{
    const struct event *event;
    for (uint64_t number = state->last_event_number; (event = state_event(state, number)); number--)
        if (text_equal(event->node_name, word) || text_equal(event->node, word))
            return event->node;
    return NULL;
}

const char *event_node_name(const struct event *event)
{
    return event->node_name ? event->node_name : event->node;
}

json_t *event_to_json(const struct event *event)
{
    json_t *object = json_object();
    json_set_int(object, "number", (int64_t)event->number);
    json_set_time(object, "time", event->time_ms);
    json_set_text(object, "level", level_names[event->level]);
    json_set_text(object, "code", event->code);
    json_set_text(object, "node", event->node);
    json_set_text(object, "node_name", event_node_name(event));
    json_set_text(object, "job", event->job);
    json_set_text(object, "text", event->text);
    return object;
}

void event_from_json(struct event *event, const json_t *object)
{
    *event = (struct event){
        .number = (uint64_t)json_get_int(object, "number", 0),
        .time_ms = json_get_time(object, "time"),
        .code = xstrdup(json_get_text(object, "code", "")),
        .node = json_bytes(json_object_get(object, "node")),
        .node_name = json_bytes(json_object_get(object, "node_name")),
        .job = json_bytes(json_object_get(object, "job")),
        .text = json_bytes(json_object_get(object, "text")),
    };
    if (!event->text)
        event->text = xstrdup("");
    for (size_t i = 0; i < ARRAY_COUNT(level_names); i++)
        if (text_equal(json_get_text(object, "level", NULL), level_names[i]))
            event->level = (enum event_level)i;
}

bool state_warn(struct state *state, const char *key, const struct why *why)
{
    struct warning *warning;
    HASH_FIND_STR(state->warnings, key, warning);
    bool is_new = !warning;
    if (is_new) {
        warning = xcalloc(1, sizeof *warning);
        warning->key = xstrdup(key);
        HASH_ADD_KEYPTR(hh, state->warnings, warning->key, strlen(key), warning);
    }
    if (why_copy(&warning->why, why))
        state->version++;
    return is_new;
}

void state_clear_warning(struct state *state, const char *key)
{
    struct warning *warning;
    HASH_FIND_STR(state->warnings, key, warning);
    if (!warning)
        return;
    HASH_DEL(state->warnings, warning);
    why_clear(&warning->why);
    free(warning->key);
    free(warning);
    state->version++;
}
