/* Every way to cut, tear or change one small file. */
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/store/compact.h"
#include "lib/files.h"

#include <cmocka.h>

enum { RECORDS = 4, DAMAGED = -1 };

struct sample {
    struct buf file;
    size_t ends[RECORDS];
};

/* Record N adds one key, so the number of keys tells how many records were replayed. */
static int setup(void **state)
{
    struct sample *sample = xcalloc(1, sizeof *sample);
    struct record_position end = {.epoch = 1};
    for (int i = 0; i < RECORDS; i++) {
        struct keyset batch = {0};
        keyset_set(&batch, (char[]){'k', (char)('0' + i), '\0'}, xasprintf("{\"n\":%d}", i));
        keyset_set(&batch, "absent", NULL);
        (i == 0 ? record_encode_file : record_encode)(&sample->file, &batch, &end);
        sample->ends[i] = end.offset;
        keyset_clear(&batch);
    }
    *state = sample;
    return 0;
}

static int teardown(void **state)
{
    struct sample *sample = *state;
    buf_free(&sample->file);
    free(sample);
    return 0;
}

/* Decodes from a copy of exactly that size, so that ASan sees a read past the end. */
static int replayed(const char *data, size_t length, size_t zeros)
{
    char *copy = xcalloc(1, length + zeros);
    struct keyset contents = {0};
    struct record_position end;
    struct error error;
    bool torn;
    memcpy(copy, data, length);
    int status = record_decode_file(copy, length + zeros, &contents, &end, &torn, &error);
    int count = status < 0 ? DAMAGED : (int)keyset_count(&contents);
    if (status == 0)
        assert_int_equal(torn, end.offset < length);
    keyset_clear(&contents);
    free(copy);
    return count;
}

static void a_cut_keeps_the_whole_records_before_it(void **state)
{
    const struct sample *sample = *state;
    for (size_t length = 0; length <= sample->file.length; length++) {
        int whole = 0;
        while (whole < RECORDS && sample->ends[whole] <= length)
            whole++;
        assert_int_equal(replayed(sample->file.data, length, 0), whole ? whole : DAMAGED);
        assert_int_equal(replayed(sample->file.data, length, 99), whole ? whole : DAMAGED);
    }
}

static void a_hole_is_a_tear_only_in_the_last_record(void **state)
{
    struct sample *sample = *state;
    size_t last = sample->ends[RECORDS - 2];
    for (size_t from = 0; from < sample->file.length - 1; from++) {
        /* Without its newline, the record before is part of the last one. */
        size_t limit = from < last ? last - 1 : sample->file.length - 1;
        for (size_t to = from + 1; to <= limit; to++) {
            char *copy = xstrdup(sample->file.data);
            memset(copy + from, 0, to - from);
            assert_int_equal(replayed(copy, sample->file.length, 9),
                             from < last ? DAMAGED : RECORDS - 1);
            free(copy);
        }
    }
}

static void any_changed_byte_is_damage(void **state)
{
    struct sample *sample = *state;
    for (size_t at = 0; at < sample->file.length; at++) {
        char was = sample->file.data[at];
        for (int byte = 1; byte < 256; byte++) {
            sample->file.data[at] = (char)byte;
            assert_int_equal(replayed(sample->file.data, sample->file.length, 9),
                             (char)byte == was ? RECORDS : DAMAGED);
        }
        sample->file.data[at] = was;
    }
}

static void a_missing_record_is_damage(void **state)
{
    const struct sample *sample = *state;
    struct buf file = {0};
    buf_add(&file, sample->file.data, sample->ends[1]);
    buf_add_text(&file, sample->file.data + sample->ends[2]);
    assert_int_equal(replayed(file.data, file.length, 0), DAMAGED);
    buf_free(&file);
}

/* Returns whether it could. */
static bool compact(const struct buf *file, struct record_position *end, struct buf *copy)
{
    int from = memfd_create("from", 0), to = memfd_create("to", 0);
    struct error error;
    assert_int_equal(file_write_all(from, file->data, file->length), 0);
    assert_int_equal(ftruncate(from, (off_t)file->length + 99), 0);
    bool could = compact_copy(from, to, end, &error) == 0;
    char *path = xasprintf("/proc/self/fd/%d", to);
    assert_int_equal(file_read(path, SIZE_MAX / 2, copy, &error), 0);
    free(path);
    close(from);
    close(to);
    return could;
}

static void a_compaction_keeps_the_last_value_of_each_key(void **state)
{
    struct buf file = {0}, copy = {0};
    struct keyset wanted = {0}, found = {0};
    struct record_position end = {.epoch = 7}, reread;
    unsigned seed = 1;
    for (int i = 0; i < 300; i++) {
        struct keyset batch = {0};
        for (int left = i ? rand_r(&seed) % 4 : 100; left; left--) {
            char *key = xasprintf("k\t\\\n%d", rand_r(&seed) % 150);
            int width = rand_r(&seed) % (i % 50 ? 900 : i ? 200000 : 9);
            keyset_set(&batch, key, i && width % 3 == 0 ? NULL : xasprintf("%*d", width, i));
            free(key);
        }
        (i ? record_encode : record_encode_file)(&file, &batch, &end);
        keyset_apply(&wanted, &batch);
        keyset_clear(&batch);
    }
    assert_true(compact(&file, &end, &copy));
    struct error error;
    bool torn;
    assert_int_equal(record_decode_file(copy.data, copy.length, &found, &reread, &torn, &error), 0);
    assert_memory_equal(&reread, &end, sizeof end);
    assert_int_equal(keyset_count(&found), keyset_count(&wanted));
    for (const struct keyset_entry *entry = wanted.entries, *its; entry; entry = entry->hh.next) {
        HASH_FIND_STR(found.entries, entry->key, its);
        assert_string_equal(its ? its->value : "", entry->value);
    }
    buf_truncate(&file, 0);
    record_encode_file(&file, &wanted, &end);
    assert_int_equal(copy.length, file.length);
    keyset_clear(&wanted);
    keyset_clear(&found);
    buf_free(&file);
    buf_free(&copy);
}

static void a_file_whose_records_have_changed_is_not_compacted(void **state)
{
    struct sample *sample = *state;
    struct buf *file = &sample->file, copy = {0};
    struct keyset contents = {0};
    struct record_position end;
    struct error error;
    bool torn;
    assert_int_equal(record_decode_file(file->data, file->length, &contents, &end, &torn, &error),
                     0);
    size_t start = strcspn(file->data, "\n") + 1;
    for (size_t i = 0; i < RECORDS; start = sample->ends[i++])
        for (size_t at = start + RECORD_BODY_AT; at < sample->ends[i]; at++) {
            file->data[at] ^= 0x40;
            assert_false(compact(file, &end, &copy));
            file->data[at] ^= 0x40;
        }
    assert_true(compact(file, &end, &copy));
    keyset_clear(&contents);
    buf_free(&copy);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_cut_keeps_the_whole_records_before_it),
        cmocka_unit_test(a_compaction_keeps_the_last_value_of_each_key),
        cmocka_unit_test(a_file_whose_records_have_changed_is_not_compacted),
        cmocka_unit_test(a_hole_is_a_tear_only_in_the_last_record),
        cmocka_unit_test(any_changed_byte_is_damage),
        cmocka_unit_test(a_missing_record_is_damage),
    };
    return cmocka_run_group_tests(tests, setup, teardown);
}
