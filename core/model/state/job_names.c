#include "core/model/state/job_names.h"

#include <stdlib.h>
#include <string.h>
#include <uthash.h>
#include <utlist.h>

#include "lib/text.h"

enum { JOBS_A_CHAIN = 4 }; /* at most, on average */

static struct job **chain_of(const struct job_names *names, const char *name)
{
    unsigned hash;
    HASH_VALUE(name, strlen(name), hash);
    return &names->chains[hash % names->chain_count];
}

static void append(struct job_names *names, struct job *job)
{
    struct job **chain = chain_of(names, job->spec.name);
    DL_APPEND2(*chain, job, name_prev, name_next);
}

void job_names_rebuild(struct job_names *names, struct job *jobs)
{
    free(names->chains);
    names->chain_count = 2 * names->job_count / JOBS_A_CHAIN + 1;
    names->chains = xcalloc(names->chain_count, sizeof(struct job *));
    for (struct job *job = jobs; job; job = job->next)
        append(names, job);
}

void job_names_add(struct job_names *names, struct job *jobs, struct job *job)
{
    if (++names->job_count > JOBS_A_CHAIN * names->chain_count)
        job_names_rebuild(names, jobs);
    else
        append(names, job);
}

static void take_out(struct job_names *names, struct job *job, const char *name)
{
    struct job **chain = chain_of(names, name);
    DL_DELETE2(*chain, job, name_prev, name_next);
}

void job_names_remove(struct job_names *names, struct job *job)
{
    take_out(names, job, job->spec.name);
    names->job_count--;
}

/* A chain's first job points back to its last. */
static struct job *before_in_chain(const struct job *job)
{
    return job->name_prev->name_next ? job->name_prev : NULL;
}

void job_names_move(struct job_names *names, struct job *job, const char *old_name)
{
    take_out(names, job, old_name);
    struct job **chain = chain_of(names, job->spec.name);
    struct job *before = *chain && (*chain)->number < job->number ? (*chain)->name_prev : NULL;
    while (before && before->number > job->number)
        before = before_in_chain(before);
    DL_APPEND_ELEM2(*chain, before, job, name_prev, name_next);
}

void job_names_free(struct job_names *names)
{
    free(names->chains);
}

static struct job *search_forward(struct job *job, const char *name)
{
    while (job && !text_equal(job->spec.name, name))
        job = job->name_next;
    return job;
}

static struct job *search_back(struct job *job, const char *name)
{
    while (job && !text_equal(job->spec.name, name))
        job = before_in_chain(job);
    return job;
}

struct job *job_names_oldest(const struct job_names *names, const char *name)
{
    return names->chains ? search_forward(*chain_of(names, name), name) : NULL;
}

struct job *job_names_newest(const struct job_names *names, const char *name)
{
    const struct job *first = names->chains ? *chain_of(names, name) : NULL;
    return first ? search_back(first->name_prev, name) : NULL;
}

struct job *job_names_older(const struct job *job)
{
    return search_back(before_in_chain(job), job->spec.name);
}

struct job *job_names_newer(const struct job *job)
{
    return search_forward(job->name_next, job->spec.name);
}
