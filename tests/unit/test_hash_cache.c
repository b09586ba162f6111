/* Files that have not changed are not read again, and no change is missed for that. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "lib/clock.h"
#include "lib/files.h"
#include "lib/hash_cache.h"
#include "lib/paths.h"
#include "lib/tree_read.h"

enum { SMALL_FILES = 300, SMALL_BYTES = 8000, LARGE_BYTES = 3 << 20 };
enum { ALL_BYTES = SMALL_FILES * SMALL_BYTES + LARGE_BYTES, FEW_BYTES = 200000 };

static struct error error;

static void fill(const char *path, size_t size)
{
    char *bytes = xmalloc(size + 1);
    for (size_t i = 0; i < size; i++)
        bytes[i] = (char)random();
    assert_int_equal(file_replace_unsynced(path, bytes, size, 0644, &error), 0);
    free(bytes);
}

static void await_next_tick(void)
{
    for (int64_t ms = clock_now_ms(); clock_file_ns() / NS_A_MS <= ms + 1;)
        usleep(500);
}

static int enter(void **state)
{
    char *folder = *state = xstrdup("/var/tmp/raytop-hashes.XXXXXX");
    if (!mkdtemp(folder) || chdir(folder) < 0 || mkdir("from", 0700) < 0)
        return -1;
    fill("from/large", LARGE_BYTES);
    for (int i = 0; i < SMALL_FILES; i++) {
        char *path = xasprintf("from/%d", i);
        fill(path, SMALL_BYTES);
        free(path);
    }
    await_next_tick();
    return setenv(PATHS_RUNTIME_VARIABLE, folder, 1);
}

static int leave(void **state)
{
    int result = chdir("/") | folder_remove(*state, &error);
    free(*state);
    return result;
}

static int64_t bytes_read(void)
{
    char *text = file_peek("/proc/self/io");
    int64_t count = *text ? strtoll(text + strlen("rchar:"), NULL, 10) : -1;
    free(text);
    return count;
}

/* On an overlay or in memory, new files are read every time. */
static bool is_on_a_disk(void)
{
    struct statfs disk;
    assert_int_equal(statfs(".", &disk), 0);
    uint32_t kind = (uint32_t)disk.f_type;
    return kind == EXT4_SUPER_MAGIC || kind == XFS_SUPER_MAGIC || kind == BTRFS_SUPER_MAGIC;
}

static void assert_at_most(int64_t cost, int64_t limit)
{
    assert_in_range(cost, 0, is_on_a_disk() ? limit : ALL_BYTES + FEW_BYTES);
}

static int store(void *data, const struct hash *hash, const char *bytes, size_t length,
                 struct error *failure)
{
    struct blob_piece piece = {.length = length, .hash = *hash};
    return blobs_add("blobs", hash->text, &piece, 1, bytes, false, failure);
}

/* Scans, and checks the outcome by reading all. Gives the bytes that the scan itself read. */
static int64_t scan(struct tree *tree)
{
    struct buf recalled = {0}, read = {0};
    int64_t before = bytes_read();
    assert_int_equal(tree_scan(tree, "from", NULL, &error), 0);
    int64_t count = bytes_read() - before;
    tree_write_manifest(tree, &recalled);
    struct tree_reader *reader = tree_reader_open(tree, "from", store, NULL);
    assert_int_equal(tree_reader_read_all(reader, &error), 0);
    tree_reader_close(reader);
    tree_write_manifest(tree, &read);
    assert_int_equal(strcmp(recalled.data, read.data), 0);
    buf_free(&recalled);
    buf_free(&read);
    return count;
}

static int64_t scan_cost(void)
{
    struct tree tree;
    int64_t count = scan(&tree);
    tree_free(&tree);
    return count;
}

/* It keeps the inode, the size and the mtime. */
static void edit_on_the_quiet(const char *path)
{
    struct stat file;
    long noise = random();
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    assert_int_equal(fstat(fd, &file), 0);
    assert_int_equal(write(fd, &noise, sizeof noise), sizeof noise);
    assert_int_equal(futimens(fd, (struct timespec[]){file.st_atim, file.st_mtim}), 0);
    close(fd);
}

static void only_what_has_changed_is_read_again(void **state)
{
    assert_true(scan_cost() >= ALL_BYTES);
    assert_at_most(scan_cost(), FEW_BYTES);
    edit_on_the_quiet("from/7");
    assert_int_equal(unlink("from/100") | rename("from/200", "from/201"), 0);
    assert_int_equal(link("from/50", "from/50b"), 0);
    assert_at_most(scan_cost(), ALL_BYTES / 5);
    edit_on_the_quiet("from/large");
    assert_at_most(scan_cost(), ALL_BYTES);
}

static void a_file_of_this_tick_is_not_kept(void **state)
{
    struct tree tree;
    scan(&tree);
    struct hash_cache *cache = hash_cache_open("test", &tree, "from");
    struct tree_entry *entry = &tree.entries[0];
    struct stat file;
    int fd = open("from/0", O_RDONLY | O_CLOEXEC);
    assert_int_equal(fstat(fd, &file), 0);
    assert_true(hash_cache_may_keep(cache, entry, fd, &file) || !is_on_a_disk());
    bool is_kept;
    int64_t tick_ns;
    do {
        tick_ns = clock_file_ns();
        file.st_ctim = time_from_ns(tick_ns);
        hash_cache_stamp(entry, &file);
        is_kept = hash_cache_may_keep(cache, entry, fd, &file);
    } while (tick_ns != clock_file_ns());
    assert_false(is_kept);
    close(fd);
    hash_cache_close(cache);
    tree_free(&tree);
}

static void a_write_through_a_mapping_is_seen(void **state)
{
    int fd = open("from/large", O_RDWR | O_CLOEXEC);
    char *mapped = mmap(NULL, LARGE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
    assert_true(mapped != MAP_FAILED);
    for (int i = 0; i < 2; i++) {
        mapped[0]++;
        await_next_tick();
        scan_cost();
    }
    munmap(mapped, LARGE_BYTES);
}

static void a_damaged_cache_is_ignored(void **state)
{
    scan_cost();
    char *folder = paths_runtime(".hashes", NULL, &error);
    struct strv caches = folder_paths(folder);
    for (size_t i = 0; i < caches.count; i++) {
        edit_on_the_quiet(caches.items[i]);
        assert_true(scan_cost() >= ALL_BYTES);
        assert_int_equal(truncate(caches.items[i], 3), 0);
        assert_true(scan_cost() >= ALL_BYTES);
    }
    assert_true(caches.count || !is_on_a_disk());
    assert_at_most(scan_cost(), FEW_BYTES);
    strv_free(&caches);
    free(folder);
}

/* Gives the number of files that were not in place. */
static size_t place(struct tree *tree, int64_t *cost)
{
    struct tree_report report = {0};
    int64_t before = bytes_read();
    struct hash_cache *cache = tree_mark_in_place(tree, "to");
    *cost = bytes_read() - before;
    assert_int_equal(tree_unpack_from(tree, tree_source_in("blobs"), cache, "to", &report, &error),
                     0);
    tree_report_free(&report);
    size_t count = 0;
    for (size_t i = 0; i < tree->count; i++)
        count += !tree->entries[i].is_in_place;
    return count;
}

static void a_target_is_read_only_where_it_has_changed(void **state)
{
    struct tree tree;
    int64_t cost;
    scan(&tree);
    assert_int_equal(place(&tree, &cost), tree.count);
    assert_int_equal(place(&tree, &cost), 0);
    assert_at_most(cost, FEW_BYTES);
    await_next_tick();
    edit_on_the_quiet("to/7");
    edit_on_the_quiet("to/large");
    assert_int_equal(place(&tree, &cost), 2);
    assert_int_equal(place(&tree, &cost), 0);
    assert_at_most(cost, FEW_BYTES);
    tree_free(&tree);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(only_what_has_changed_is_read_again, enter, leave),
        cmocka_unit_test_setup_teardown(a_file_of_this_tick_is_not_kept, enter, leave),
        cmocka_unit_test_setup_teardown(a_write_through_a_mapping_is_seen, enter, leave),
        cmocka_unit_test_setup_teardown(a_damaged_cache_is_ignored, enter, leave),
        cmocka_unit_test_setup_teardown(a_target_is_read_only_where_it_has_changed, enter, leave),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
