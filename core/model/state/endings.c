#include "core/model/state/endings.h"

#include <stdlib.h>
#include <utlist.h>

#include "lib/fields.h"

struct page {
    int64_t number;
    uint16_t marks[ENDINGS_A_PAGE]; /* 0, or one more than a place in `kinds` */
    struct kind {
        struct ending ending;
        int uses; /* at 0 its place is free */
    } * kinds;
    size_t kind_count, kind_capacity;
    bool is_unsaved;
    struct page *next; /* among the unsaved */
};

struct endings {
    int64_t final_count;
    struct page *unsaved;
    int64_t page_count;
    struct page *pages[];
};

static const struct field fields[] = {
    FIELD("code", struct ending, code),
    FIELD("text", struct ending, text),
    FIELD("node", struct ending, node),
    FIELD("exit_code", struct ending, exit_code),
    FIELD("attempt", struct ending, attempt),
    FIELD("final", struct ending, is_final),
    {0},
};

static int64_t part_count(const struct job *job)
{
    return job->spec.gang ? job->spec.gang : job_element_count(job);
}

static struct page *find_page(const struct job *job, int64_t element)
{
    int64_t number = element / ENDINGS_A_PAGE;
    return job->progress->endings && number < job->progress->endings->page_count
               ? job->progress->endings->pages[number]
               : NULL;
}

static struct page *make_page(struct job *job, int64_t element)
{
    if (!job->progress->endings) {
        int64_t count = (part_count(job) + ENDINGS_A_PAGE - 1) / ENDINGS_A_PAGE;
        job_progress(job)->endings =
            xcalloc(1, sizeof *job->progress->endings + (size_t)count * sizeof(struct page *));
        job->progress->endings->page_count = count;
    }
    struct page **page = &job->progress->endings->pages[element / ENDINGS_A_PAGE];
    if (!*page) {
        *page = xcalloc(1, sizeof **page);
        (*page)->number = element / ENDINGS_A_PAGE;
    }
    return *page;
}

static uint16_t mark_for(struct page *page, const struct ending *ending)
{
    struct kind *spare = NULL;
    for (size_t i = 0; i < page->kind_count; i++) {
        if (fields_equal(fields, &page->kinds[i].ending, ending))
            return (uint16_t)(i + 1);
        if (!page->kinds[i].uses)
            spare = &page->kinds[i];
    }
    if (!spare)
        spare = ARRAY_PUSH(page->kinds, page->kind_count, page->kind_capacity);
    fields_free(fields, &spare->ending);
    spare->ending = *ending;
    spare->ending.code = xstrdup(ending->code);
    spare->ending.text = xstrdup(ending->text);
    spare->ending.node = xstrdup(ending->node);
    return (uint16_t)(spare - page->kinds + 1);
}

static void count_use(struct endings *endings, struct page *page, uint16_t mark, int change)
{
    if (!mark)
        return;
    page->kinds[mark - 1].uses += change;
    if (page->kinds[mark - 1].ending.is_final)
        endings->final_count += change;
}

static struct page *put(struct job *job, int64_t element, const struct ending *ending)
{
    struct page *page = make_page(job, element);
    uint16_t *mark = &page->marks[element % ENDINGS_A_PAGE];
    count_use(job->progress->endings, page, *mark, -1);
    *mark = ending ? mark_for(page, ending) : 0;
    count_use(job->progress->endings, page, *mark, 1);
    return page;
}

void endings_set(struct job *job, int64_t element, const struct ending *ending)
{
    if (element < 0 || element >= part_count(job) || (!ending && !endings_get(job, element)))
        return;
    struct page *page = put(job, element, ending);
    if (!page->is_unsaved)
        LL_PREPEND(job->progress->endings->unsaved, page);
    page->is_unsaved = true;
}

const struct ending *endings_get(const struct job *job, int64_t element)
{
    const struct page *page = find_page(job, element);
    uint16_t mark = page ? page->marks[element % ENDINGS_A_PAGE] : 0;
    return mark ? &page->kinds[mark - 1].ending : NULL;
}

int64_t endings_final_count(const struct job *job)
{
    return job->progress->endings ? job->progress->endings->final_count : 0;
}

/* Each kind of ending, with the elements of the page that had it, as in "3,10-17". */
json_t *endings_take_unsaved(struct job *job, int64_t *number)
{
    struct page *page = job->progress->endings ? job->progress->endings->unsaved : NULL;
    if (!page)
        return NULL;
    job->progress->endings->unsaved = page->next;
    page->is_unsaved = false;
    *number = page->number;

    struct indices *places = xcalloc(page->kind_count + 1, sizeof *places);
    for (int64_t i = 0; i < ENDINGS_A_PAGE; i++)
        if (page->marks[i])
            indices_append(&places[page->marks[i] - 1], i, 1, 1);
    json_t *record = json_pack("{s[]}", "endings");
    for (size_t i = 0; i < page->kind_count; i++) {
        if (!places[i].count)
            continue;
        struct buf list = {0};
        indices_write(&list, &places[i], SIZE_MAX);
        json_t *kind = fields_to_json(fields, &page->kinds[i].ending);
        json_set_text(kind, "at", buf_text(&list));
        json_append(record, "endings", kind);
        buf_free(&list);
        indices_free(&places[i]);
    }
    free(places);
    return record;
}

static void load_kind(struct job *job, int64_t first, const json_t *kind)
{
    struct ending ending = {0};
    struct indices places = {0};
    fields_from_json(fields, &ending, kind);
    if (ending.code && ending.text)
        indices_parse(&places, json_get_text(kind, "at", ""), &(struct error){0});
    for (int64_t i = 0; i < places.count; i++) {
        int64_t place = indices_at(&places, i);
        if (place >= ENDINGS_A_PAGE || first + place >= part_count(job))
            break;
        put(job, first + place, &ending);
    }
    indices_free(&places);
    fields_free(fields, &ending);
}

void endings_load(struct job *job, int64_t page, const json_t *record)
{
    const json_t *kinds = json_object_get(record, "endings");
    if (page < 0 || page > (part_count(job) - 1) / ENDINGS_A_PAGE)
        return;
    make_page(job,
              page * ENDINGS_A_PAGE); /* an empty one too, so that its key is deleted in time */
    for (size_t i = 0; i < json_array_size(kinds); i++)
        load_kind(job, page * ENDINGS_A_PAGE, json_array_get(kinds, i));
}

int64_t endings_next_page(const struct job *job, int64_t from)
{
    for (; job->progress->endings && from < job->progress->endings->page_count; from++)
        if (job->progress->endings->pages[from])
            return from;
    return -1;
}

void endings_free(struct endings *endings)
{
    for (int64_t number = 0; endings && number < endings->page_count; number++) {
        struct page *page = endings->pages[number];
        for (size_t i = 0; page && i < page->kind_count; i++)
            fields_free(fields, &page->kinds[i].ending);
        if (page)
            free(page->kinds);
        free(page);
    }
    free(endings);
}
