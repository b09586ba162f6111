#include "core/model/state/selection.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "lib/json.h"
#include "lib/text.h"

/* A foreign job is listed under its submission id, which Ray may since have given to another. */
static struct job *find_by_id(const struct state *state, const char *word)
{
    struct job *found = state_job(state, word);
    struct job *newest = found && found->kind != JOB_FOREIGN ? NULL : state_submission(state, word);
    return newest ? newest : found;
}

/* The user's own newest, or else anybody's. */
static struct job *find_by_name(const struct state *state, const char *name, const char *user)
{
    struct job *newest = job_names_newest(&state->names, name), *own = newest;
    while (user && own && !text_equal(own->spec.user, user))
        own = job_names_older(own);
    return own ? own : newest;
}

static int refuse_word(const struct state *state, const char *word, struct error *error)
{
    int64_t number;
    if (text_parse_int(word, &number) && number > 0 && (uint64_t)number <= state->last_job_number)
        return error_set(
            error,
            "job %s is no longer kept; raytop.keep_jobs and keep_jobs_for say how long "
            "ended jobs are kept",
            word);
    return error_set(error, "there is no job '%s'; `raytop jobs` lists them", word);
}

struct job *selection_find(const struct state *state, const char *word, struct asker asker,
                           struct error *error)
{
    struct job *job = find_by_id(state, word);
    if (job)
        return job;
    job = find_by_name(state, word, asker.user);
    if (!job) {
        refuse_word(state, word, error);
    } else if (asker.owns_only && asker.user && !text_equal(job->spec.user, asker.user)) {
        error_format(error, ERROR_FAILED,
                     "%s has no job named '%s'. The newest of that name is %s's; if you mean it, "
                     "give its id, %s",
                     asker.user, word, job->spec.user, job->id);
        job = NULL;
    }
    return job;
}

struct job *selection_find_part(const struct state *state, const char *word, struct asker asker,
                                int64_t *index, struct error *error)
{
    const char *dot = strrchr(word, '.');
    *index = -1;
    if (!dot || dot == word || dot[1] == '-' || find_by_id(state, word) ||
        find_by_name(state, word, asker.user) || !text_parse_int(dot + 1, index))
        return selection_find(state, word, asker, error);
    char *start = xstrndup(word, (size_t)(dot - word));
    struct job *job = selection_find(state, start, asker, error);
    free(start);
    return job;
}

int selection_read_states(const json_t *names, unsigned *states, struct error *error)
{
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        unsigned bit = name && strcasecmp(name, "held") == 0 ? SELECTION_HELD : 0;
        for (enum job_state state = JOB_PENDING; name && state <= JOB_ENDED; state++)
            bit |= (unsigned)(strcasecmp(name, job_state_name(state)) == 0) << state;
        /* In plain words a job that succeeded has ended too, not only one whose end is unknown. */
        if (bit == 1U << JOB_ENDED)
            bit |= 1U << JOB_SUCCEEDED | 1U << JOB_FAILED | 1U << JOB_CANCELLED;
        if (!bit)
            return error_usage(error,
                               "--state takes pending, held, running, succeeded, failed, cancelled "
                               "or ended, not '%.40s'",
                               name ? name : "");
        *states |= bit;
    }
    return 0;
}

static void add_id(struct job_selection *selection, struct job *job)
{
    json_set_bool(selection->ids, job->id, true);
    if (!selection->oldest || job->number < selection->oldest->number)
        selection->oldest = job;
    if (!selection->newest || job->number > selection->newest->number)
        selection->newest = job;
}

static int read_word(struct job_selection *selection, const struct state *state, const char *word,
                     struct error *error)
{
    struct job *job = find_by_id(state, word);
    if (job)
        add_id(selection, job);
    else if (find_by_name(state, word, NULL))
        json_object_set_new_nocheck(selection->names, word, json_true());
    else
        return refuse_word(state, word, error);
    return 0;
}

static bool has_wildcards(const char *pattern)
{
    return strpbrk(pattern, "*?[\\");
}

static const char *find_only_name(const struct job_selection *selection)
{
    if (selection->name && !has_wildcards(selection->name))
        return selection->name;
    return !selection->oldest && json_object_size(selection->names) == 1
               ? json_object_iter_key(json_object_iter(selection->names))
               : NULL;
}

int selection_read(struct job_selection *selection, const struct state *state, const json_t *object,
                   struct error *error)
{
    *selection = (struct job_selection){.user = json_get_text(object, "user", NULL),
                                        .name = json_get_text(object, "name", NULL),
                                        .since_ms = json_get_int(object, "since_ms", 0),
                                        .ids = json_object(),
                                        .names = json_object()};
    struct strv words = {0};
    json_to_strv(json_object_get(object, "jobs"), &words);
    int result =
        selection_read_states(json_object_get(object, "states"), &selection->states, error);
    for (size_t i = 0; i < words.count && result == 0; i++)
        result = read_word(selection, state, words.items[i], error);
    strv_free(&words);
    selection->only_name = find_only_name(selection);
    return result;
}

/* A name such as run[3] also means itself. */
static bool matches(const char *pattern, const char *text)
{
    return !pattern || text_equal(pattern, text) ||
           (has_wildcards(pattern) && fnmatch(pattern, text, 0) == 0);
}

bool selection_takes(const struct job_selection *selection, const struct job *job)
{
    unsigned state = 1U << job->state | (job_is_held(job) ? SELECTION_HELD : 0);
    if ((selection->states && !(selection->states & state)) ||
        job->submitted_ms < selection->since_ms || !matches(selection->name, job->spec.name))
        return false;
    if (selection->oldest && json_object_get(selection->ids, job->id))
        return true;
    bool has_words = json_object_size(selection->ids) || json_object_size(selection->names);
    return (!has_words || json_object_get(selection->names, job->spec.name)) &&
           matches(selection->user, job->spec.user);
}

static bool has_only_ids(const struct job_selection *selection)
{
    return selection->oldest && !json_object_size(selection->names);
}

static struct job *first_of_newest(const struct job_selection *selection, const struct state *state,
                                   int64_t count)
{
    struct job *job = selection->only_name ? job_names_newest(&state->names, selection->only_name)
                      : has_only_ids(selection) ? selection->newest
                                                : state_newest_job(state);
    while (job && (count -= selection_takes(selection, job)) > 0) {
        struct job *older = selection->only_name ? job_names_older(job) : state_job_before(job);
        if (!older)
            break;
        job = older;
    }
    return job;
}

struct job *selection_start(const struct job_selection *selection, const struct state *state,
                            uint64_t after, int64_t count)
{
    if (count > 0)
        return first_of_newest(selection, state, count);
    /* Most jobs have their number for an id, so a page need not walk past all the pages before. */
    char id[24];
    snprintf(id, sizeof id, "%" PRIu64, after);
    struct job *job = state_job(state, id);
    if (job && job->number == after &&
        (!selection->only_name || text_equal(job->spec.name, selection->only_name)))
        return job;
    if (selection->only_name)
        return job_names_oldest(&state->names, selection->only_name);
    return has_only_ids(selection) ? selection->oldest : state->jobs;
}

struct job *selection_next(const struct job_selection *selection, const struct job *job)
{
    if (selection->only_name)
        return job_names_newer(job);
    return has_only_ids(selection) && job->number >= selection->newest->number ? NULL : job->next;
}

void selection_free(struct job_selection *selection)
{
    json_decref(selection->ids);
    json_decref(selection->names);
}
