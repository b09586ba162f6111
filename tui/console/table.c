#include "tui/console/table.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "lib/json.h"
#include "lib/text.h"
#include "tui/console/packer.h"

enum { BATCH = 256, RING = 2 * TABLE_OPEN_ROWS };

/* The rows that were read last, unpacked. One that is read again while it is in the older half of
 * the ring goes to the front, so whatever was just read has half a turn to live. */
struct open_rows {
    struct packer *packer;
    json_t *ring[RING];
    uint64_t count;
    json_t *scratch; /* the row that was last placed */
};

static void push(struct row_list *list, struct row *row)
{
    list->items = xgrow(list->items, list->count, &list->capacity, sizeof(struct row *));
    list->items[list->count++] = row;
}

static void free_row(const struct table *table, struct row *row)
{
    if (table->open)
        free(row->packed);
    else
        json_decref(row->json);
    free(row->key.text);
    free(row);
}

void table_init(struct table *table, const struct table_kind *kind)
{
    *table = (struct table){.kind = kind, .sort_column = TABLE_UNSORTED};
    for (const struct column *column = kind->columns;
         column->name && table->column_count < TABLE_MAX_COLUMNS; column++)
        table->columns[table->column_count++] = column;
    if (kind->packs) {
        table->open = xcalloc(1, sizeof *table->open);
        table->open->packer = packer_new();
        table->open->count = RING; /* so that a row with `opened` 0 is out of the ring */
    }
}

static void free_open_rows(struct open_rows *open)
{
    for (size_t i = 0; i < RING; i++)
        json_decref(open->ring[i]);
    json_decref(open->scratch);
    packer_free(open->packer);
    free(open);
}

void table_free(struct table *table)
{
    for (size_t i = table->queue_done; i < table->queue.count; i++)
        if (table->queue.items[i]->removed)
            free_row(table, table->queue.items[i]);
    struct row *row = table->rows;
    HASH_CLEAR(hh, table->rows);
    while (row) {
        struct row *next = row->hh.next;
        free_row(table, row);
        row = next;
    }
    if (table->open)
        free_open_rows(table->open);
    free(table->horizon.text);
    free(table->order.items);
    free(table->queue.items);
    free(table->filter);
    free(table->awaited);
}

struct row *table_find(const struct table *table, const char *id)
{
    struct row *row = NULL;
    if (id)
        HASH_FIND_STR(table->rows, id, row);
    return row;
}

/* Takes the reference. */
static json_t *keep_open(struct open_rows *open, struct row *row, json_t *json)
{
    row->opened = ++open->count;
    json_decref(open->ring[row->opened % RING]);
    return open->ring[row->opened % RING] = json;
}

json_t *table_row(const struct table *table, struct row *row)
{
    struct open_rows *open = table->open;
    if (!open)
        return row->json;
    uint64_t age = open->count - row->opened;
    json_t *kept = open->ring[row->opened % RING];
    if (age < TABLE_OPEN_ROWS)
        return kept;
    return keep_open(open, row,
                     age < RING ? json_incref(kept) : packer_unpack(open->packer, row->packed));
}

/* As table_row(), but good only until the next glance. It is for going through very many rows. */
static const json_t *glance_at(const struct table *table, const struct row *row)
{
    struct open_rows *open = table->open;
    if (!open)
        return row->json;
    packer_unpack_over(open->packer, row->packed, &open->scratch);
    return open->scratch;
}

json_t *table_json(const struct table *table, const char *id)
{
    struct row *row = table_find(table, id);
    return row ? table_row(table, row) : NULL;
}

size_t table_total(const struct table *table)
{
    return HASH_COUNT(table->rows) + table->lacking;
}

size_t table_length(const struct table *table)
{
    return table->order.count + (table->filter ? 0 : table->lacking);
}

static void enqueue(struct table *table, struct row *row)
{
    if (!row->queued)
        push(&table->queue, row);
    row->queued = true;
}

static struct row *add_row(struct table *table, const char *id, const json_t *json)
{
    struct row *row = xcalloc(1, sizeof *row + strlen(id) + 1);
    memcpy(row->id, id, strlen(id) + 1);
    row->key.serial = table->kind->serial ? (uint64_t)json_get_int(json, table->kind->serial, 0)
                                          : table->serial++;
    HASH_ADD_STR(table->rows, id, row);
    return row;
}

void table_put(struct table *table, const char *id, json_t *json)
{
    struct row *row = table_find(table, id);
    json_t *before = row ? json_incref(table_row(table, row)) : NULL;
    if (!row)
        row = add_row(table, id, json);
    if (table->open) {
        free(row->packed);
        row->packed = packer_pack(table->open->packer, json);
        row->opened = 0;
    } else {
        json_decref(row->json);
        row->json = json_incref(json);
    }
    row->generation = table->generation;
    enqueue(table, row);
    if (table->on_change)
        table->on_change(table->data, before, json);
    json_decref(before);
}

void table_remove(struct table *table, const char *id)
{
    struct row *row = table_find(table, id);
    if (!row)
        return;
    HASH_DEL(table->rows, row);
    table_mark(table, row, false);
    row->removed = true;
    enqueue(table, row);
    if (table->on_change)
        table->on_change(table->data, table_row(table, row), NULL);
}

void table_begin_sweep(struct table *table)
{
    table->generation++;
}

void table_end_sweep(struct table *table)
{
    struct row *row, *next;
    HASH_ITER (hh, table->rows, row, next)
        if (row->generation != table->generation)
            table_remove(table, row->id);
}

static int compare(const struct table *table, const struct sort_key *a, const struct sort_key *b)
{
    int order = a->group - b->group;
    if (!order)
        order = (a->number > b->number) - (a->number < b->number);
    if (!order && a->text && b->text)
        order = strverscmp(a->text, b->text);
    if (!order)
        order = (a->serial > b->serial) - (a->serial < b->serial);
    if (!order) /* rows are found by their keys, so no two may be equal, whatever the core sends */
        order = ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
    return table->reversed ? -order : order;
}

static int compare_items(const void *a, const void *b, void *table)
{
    return compare(table, &(*(struct row *const *)a)->key, &(*(struct row *const *)b)->key);
}

/* Where the row with this key is, or belongs, among the first `count`. */
static size_t place_of(const struct table *table, const struct sort_key *key, size_t count)
{
    size_t low = 0;
    while (low < count) {
        size_t middle = low + (count - low) / 2;
        if (compare(table, &table->order.items[middle]->key, key) < 0)
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}

void table_set_horizon(struct table *table, const json_t *last)
{
    table->rearranging |= table->is_partial && !last && table->queue.count;
    table->is_partial = last != NULL;
    table->lacking = 0;
    free(table->horizon.text);
    table->horizon = (struct sort_key){0};
    if (!last)
        return;
    table->horizon.serial = (uint64_t)json_get_int(last, table->kind->serial, 0);
    table->kind->rank(last, &table->horizon);
}

bool table_lacks_rows(const struct table *table, size_t count)
{
    if (!table->is_partial)
        return false;
    if (table->filter || table->sort_column != TABLE_UNSORTED || table->reversed)
        return true;
    /* Each row that is still to be placed may be one of the first. */
    size_t unplaced = table->queue.count - table->queue_done;
    return count > place_of(table, &table->horizon, table->order.count) + unplaced;
}

static void make_key(const struct table *table, const json_t *json, struct sort_key *key)
{
    free(key->text);
    *key = (struct sort_key){.serial = key->serial};
    if (table->sort_column == TABLE_UNSORTED) {
        if (table->kind->rank)
            table->kind->rank(json, key);
        return;
    }
    const struct column *column = table->columns[table->sort_column];
    if (column->order) {
        key->number = column->order(json, table->ordered_ms);
        return;
    }
    if (column->number[0]) {
        const json_t *value = json_object_get(json, column->number[0]);
        key->number = json_number_value(
            column->number[1] ? json_object_get(value, column->number[1]) : value);
        return;
    }
    struct buf cell = {0};
    column_cell(&cell, column, json, table->ordered_ms);
    key->text = xstrdup(buf_text(&cell));
    buf_free(&cell);
}

static const struct column *column_of_word(const struct table *table, const char *word)
{
    for (const struct column *column = table->kind->columns; column->name; column++)
        if (text_starts_with(word, column->name) && word[strlen(column->name)] == ':')
            return column;
    return NULL;
}

/* `text` is what a word without a column is looked for in. It is written when first needed. */
static bool holds_word(const struct table *table, const json_t *row, struct buf *text,
                       const char *word)
{
    const struct column *column = column_of_word(table, word);
    if (!column) {
        for (column = text->length ? NULL : table->kind->columns; column && column->name;
             column++) {
            if (!text_equal(column->name, table->kind->unsearched))
                column_cell(text, column, row, table->now_ms);
            buf_add_char(text, ' ');
        }
        return strcasestr(buf_text(text), word);
    }
    const char *wanted = word + strlen(column->name) + 1;
    struct buf cell = {0};
    column_cell(&cell, column, row, table->now_ms);
    bool holds = *wanted && text_equal(column->name, "user")
                     ? text_equal(buf_text(&cell), wanted)
                     : strcasestr(buf_text(&cell), wanted) != NULL;
    buf_free(&cell);
    return holds;
}

static bool passes_filter(const struct table *table, const json_t *row)
{
    if (!table->filter)
        return true;
    struct buf text = {0};
    bool passes = true;
    char *words = xstrdup(table->filter), *rest = NULL;
    for (char *word = strtok_r(words, " ", &rest); word && passes;
         word = strtok_r(NULL, " ", &rest)) {
        bool negated = word[0] == '!';
        passes = !word[negated] || negated != holds_word(table, row, &text, word + negated);
    }
    free(words);
    buf_free(&text);
    return passes;
}

static void sort_batch(struct table *table, struct row **batch, size_t count)
{
    qsort_r(batch, count, sizeof(struct row *), compare_items, table);
}

static void take_out(struct table *table, struct row **batch, size_t count)
{
    size_t places[BATCH + 1];
    sort_batch(table, batch, count);
    for (size_t i = 0; i < count; i++)
        places[i] = place_of(table, &batch[i]->key, table->order.count);
    places[count] = table->order.count;
    for (size_t i = 0; i < count; i++)
        memmove(table->order.items + places[i] - i, table->order.items + places[i] + 1,
                (places[i + 1] - places[i] - 1) * sizeof(struct row *));
    table->order.count -= count;
}

static void merge_in(struct table *table, struct row **batch, size_t count)
{
    size_t end = table->order.count;
    sort_batch(table, batch, count);
    for (size_t i = 0; i < count; i++)
        push(&table->order, NULL);
    for (size_t left = count; left > 0; left--) {
        size_t place = place_of(table, &batch[left - 1]->key, end);
        memmove(table->order.items + place + left, table->order.items + place,
                (end - place) * sizeof(struct row *));
        table->order.items[place + left - 1] = batch[left - 1];
        end = place;
    }
}

bool table_work(struct table *table, int64_t now_ms)
{
    size_t count = MIN(table->queue.count - table->queue_done, (size_t)BATCH), moved = 0;
    if (count == 0)
        return false;
    struct row **rows = table->queue.items + table->queue_done, *batch[BATCH];
    int cursor = table_cursor(table);
    bool lost_selection = false;
    table->now_ms = now_ms;
    table->ordered_ms = table->ordered_ms ? table->ordered_ms : now_ms;

    for (size_t i = 0; i < count; i++)
        if (rows[i]->listed)
            batch[moved++] = rows[i];
    take_out(table, batch, moved);

    moved = 0;
    for (size_t i = 0; i < count; i++) {
        struct row *row = rows[i];
        row->queued = false;
        const json_t *json = row->removed ? NULL : glance_at(table, row);
        row->listed = json && passes_filter(table, json);
        lost_selection |= row == table->selected && !row->listed;
        if (row->listed)
            make_key(table, json, &(batch[moved++] = row)->key);
        else if (row->removed)
            free_row(table, row);
    }
    merge_in(table, batch, moved);

    if (lost_selection) {
        table->selected = NULL;
        if (!table->rearranging)
            table_select(table, cursor);
    }
    table->queue_done += count;
    if (table->queue_done == table->queue.count) {
        table->queue_done = table->queue.count = 0;
        table->rearranging = false;
    }
    if (table->awaited)
        table_select_id(table, table->awaited);
    return true;
}

void table_refresh_order(struct table *table)
{
    for (size_t i = 0; i < table->order.count; i++)
        enqueue(table, table->order.items[i]);
}

static void rearrange(struct table *table)
{
    /* What was on top comes first, so that a filter seems to be done at once. */
    for (size_t i = 0; i < table->order.count; i++) {
        table->order.items[i]->listed = false;
        enqueue(table, table->order.items[i]);
    }
    if (table->filter)
        for (struct row *row = table->rows; row; row = row->hh.next)
            enqueue(table, row);
    table->order.count = 0;
    table->ordered_ms = 0;
    table->rearranging = table->queue.count > 0;
}

void table_set_filter(struct table *table, const char *filter)
{
    filter = filter && *filter ? filter : NULL;
    if (text_equal(filter, table->filter))
        return;
    rearrange(table);
    xstrset(&table->filter, filter);
}

void table_set_sort(struct table *table, int column, bool reversed)
{
    rearrange(table);
    table->sort_column = column;
    table->reversed = reversed;
    table->selected = NULL;
}

int table_cursor(const struct table *table)
{
    const struct row *row = table->selected;
    return row && row->listed ? (int)place_of(table, &row->key, table->order.count) : 0;
}

struct row *table_current(const struct table *table)
{
    return table->order.count ? table->order.items[table_cursor(table)] : NULL;
}

void table_select(struct table *table, int64_t index)
{
    xstrset(&table->awaited, NULL);
    if (table->order.count)
        table->selected = table->order.items[MAX(0, MIN(index, (int64_t)table->order.count - 1))];
}

void table_select_id(struct table *table, const char *id)
{
    struct row *row = table_find(table, id);
    if (row && row->listed)
        table->selected = row;
    xstrset(&table->awaited, row && (row->listed || !row->queued) ? NULL : id);
}

void table_mark(struct table *table, struct row *row, bool marked)
{
    if (row->marked != marked && !row->removed)
        table->marked = marked ? table->marked + 1 : table->marked - 1;
    row->marked = marked && !row->removed;
}

void table_clear_marks(struct table *table)
{
    for (struct row *row = table->rows; row && table->marked; row = row->hh.next)
        table_mark(table, row, false);
}
