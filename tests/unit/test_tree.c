/* Trees come back as they were scanned, and no manifest can write outside its place. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zip.h>

#include "core/head/engine/ray/zip_tree.h"
#include "lib/clock.h"
#include "lib/files.h"
#include "lib/paths.h"
#include "lib/patterns.h"
#include "lib/text.h"
#include "lib/tree_read.h"

#define SENDER "00000000000000000000000000000000"

static struct error error;

/* Each test runs inside a folder of its own. */
static int enter(void **state)
{
    char *folder = xstrdup("/tmp/raytop-tree.XXXXXX");
    *state = folder;
    return mkdtemp(folder) ? chdir(folder) | setenv(PATHS_RUNTIME_VARIABLE, folder, 1) : -1;
}

static int leave(void **state)
{
    int result = chdir("/") | folder_remove(*state, &error);
    free(*state);
    return result;
}

static void put(const char *path, const char *text, mode_t mode)
{
    char *parent = path_parent(path);
    assert_int_equal(folder_make(parent, &error), 0);
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    assert_int_equal(file_write_all(fd, text, strlen(text)) | fchmod(fd, mode) | close(fd), 0);
    free(parent);
}

static struct hash tree_hash(const struct tree *tree)
{
    struct buf manifest = {0};
    tree_write_manifest(tree, &manifest);
    struct hash hash = hash_bytes(manifest.data, manifest.length);
    buf_free(&manifest);
    return hash;
}

static struct hash store(const char *text)
{
    struct blob_piece piece = {0, strlen(text), hash_bytes(text, strlen(text))};
    assert_int_equal(blobs_add("blobs", SENDER, &piece, 1, text, false, &error), 0);
    return piece.hash;
}

static void assert_lists(const struct tree_options *options, const char *expected)
{
    struct tree tree;
    struct buf paths = {0};
    assert_int_equal(tree_scan(&tree, "from", options, &error), 0);
    for (size_t i = 0; i < tree.count; i++)
        buf_printf(&paths, "%s%s", i ? " " : "", tree.entries[i].path);
    assert_string_equal(buf_text(&paths), expected);
    buf_free(&paths);
    tree_free(&tree);
}

static int unpack_text(const char *entries)
{
    struct tree tree;
    char *manifest = xasprintf("{\"format\":1,\"entries\":[%s]}", entries);
    int result = tree_parse(&tree, manifest, strlen(manifest), &error);
    if (result == 0)
        result = tree_unpack(&tree, "blobs", "to", &error);
    tree_free(&tree);
    free(manifest);
    return result;
}

static void a_tree_comes_back_with_its_modes_links_and_odd_names(void **state)
{
    put("from/run.sh", "echo", 0755);
    put("from/deep/er/caf\xe9 \n\"x", "", 0400);
    assert_int_equal(mkdir("from/empty", 0750) | symlink("../nowhere", "from/deep/link"), 0);
    assert_int_equal(mkfifo("from/pipe", 0600), 0);
    store("echo");
    store("");

    struct tree scanned, loaded, again;
    struct buf manifest = {0};
    assert_int_equal(tree_scan(&scanned, "from", NULL, &error), 0);
    assert_int_equal(scanned.count, 6);
    tree_write_manifest(&scanned, &manifest);
    assert_int_equal(tree_load(&loaded, "blobs", store(manifest.data).text, &error), 0);
    assert_int_equal(tree_unpack(&loaded, "blobs", "to/be", &error), 0);
    assert_int_equal(tree_scan(&again, "to/be", NULL, &error), 0);
    assert_string_equal(tree_hash(&again).text, tree_hash(&scanned).text);

    struct stat before, after;
    put("to/be/other", "stays", 0600);
    assert_int_equal(stat("to/be/run.sh", &before), 0);
    assert_int_equal(tree_unpack(&loaded, "blobs", "to/be", &error), 0);
    assert_int_equal(stat("to/be/run.sh", &after), 0);
    assert_int_equal(before.st_ino, after.st_ino);
    assert_true(file_exists("to/be/other"));
    buf_free(&manifest);
    tree_free(&scanned);
    tree_free(&loaded);
    tree_free(&again);
}

static void set_time(const char *path, int64_t ns)
{
    struct timespec time = time_from_ns(ns);
    assert_int_equal(utimensat(AT_FDCWD, path, (struct timespec[]){time, time}, 0), 0);
}

static int64_t time_of(const char *path)
{
    struct stat file;
    assert_int_equal(stat(path, &file), 0);
    return time_to_ns(file.st_mtim);
}

static void times_are_kept_and_those_of_the_future_keep_their_order(void **state)
{
    const int64_t past_ns = 1500000000123456789, hour_ns = 3600000000000;
    static const char *const names[] = {"from/old", "from/a", "from/b", "from/c"};
    const int64_t soon_ns = clock_file_ns() + hour_ns;
    const int64_t times[] = {past_ns, soon_ns + hour_ns, soon_ns, soon_ns};
    for (size_t i = 0; i < ARRAY_COUNT(names); i++) {
        put(names[i], "text", 0644);
        set_time(names[i], times[i]);
    }
    store("text");
    struct tree tree, touched;
    assert_int_equal(tree_scan(&tree, "from", NULL, &error), 0);
    assert_int_equal(tree_unpack(&tree, "blobs", "to", &error), 0);
    assert_int_equal(time_of("to/old"), past_ns);
    assert_true(time_of("to/a") <= clock_file_ns());
    assert_true(time_of("to/b") < time_of("to/a") && time_of("to/b") > past_ns);
    assert_int_equal(time_of("to/b"), time_of("to/c"));

    set_time("from/old", past_ns + 1);
    assert_int_equal(tree_scan(&touched, "from", NULL, &error), 0);
    assert_string_not_equal(tree_hash(&touched).text, tree_hash(&tree).text);
    assert_string_equal(tree_content_hash(&touched).text, tree_content_hash(&tree).text);
    assert_int_equal(tree_unpack(&touched, "blobs", "to", &error), 0);
    assert_int_equal(time_of("to/old"), past_ns + 1);
    tree_free(&touched);
    tree_free(&tree);
}

static void what_has_gone_or_become_something_else_is_left_out(void **state)
{
    static const char *const names[] = {"from/a", "from/b", "from/c", "from/d/e", "from/stays"};
    struct tree tree;
    for (size_t i = 0; i < ARRAY_COUNT(names); i++)
        put(names[i], "", 0644);
    assert_int_equal(tree_scan(&tree, "from", NULL, &error), 0);
    assert_int_equal(unlink("from/b") | mkdir("from/b", 0700), 0);
    assert_int_equal(unlink("from/c") | symlink("stays", "from/c"), 0);
    assert_int_equal(folder_remove("from/d", &error) | rename("from/a", "from/d"), 0);
    struct tree_reader *reader = tree_reader_open(&tree, "from", NULL, NULL);
    assert_int_equal(tree_reader_read_all(reader, &error), 0);
    tree_reader_close(reader);
    assert_int_equal(tree.count, 2);
    assert_string_equal(tree.entries[1].path, "stays");
    tree_free(&tree);
}

static void one_file_goes_to_a_name_or_into_a_folder(void **state)
{
    struct tree tree;
    put("from/a", "text", 0644);
    store("text");
    assert_int_equal(tree_scan(&tree, "from/a", NULL, &error), 0);
    assert_int_equal(tree_unpack(&tree, "blobs", "x/b", &error), 0);
    assert_int_equal(tree_unpack(&tree, "blobs", "x", &error), 0);
    assert_int_equal(tree_unpack(&tree, "blobs", "y/", &error), 0);
    assert_true(file_exists("x/b") && file_exists("x/a") && file_exists("y/a"));
    tree_free(&tree);
}

static void patterns_mean_what_they_do_in_git_and_rsync(void **state)
{
    static const struct {
        const char *pattern;
        const char *path; /* a folder's ends in a slash */
        bool in_git, in_rsync;
    } cases[] = {
        {"*.o", "a/b/c.o", true, true}, {"/a", "a", true, true},
        {"/b", "a/b", false, false},    {"b/c", "a/b/c", false, true},
        {"a/", "a", false, false},      {"a/", "x/a/", true, true},
        {"a/*", "a/b/c", false, false}, {"a/**", "a/", false, false},
        {"a/**", "a/b/c", true, true},  {"**/.git", ".git/", true, true},
        {"a/**/z", "a/z", true, false}, {"a/**/z", "a/z/y/z", true, true},
        {"f[0-9]?", "f1x", true, true}, {"\\#a", "#a", true, false},
        {"", "a", false, false},        {"/", "a/", false, false},
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        char *copy = xstrdup(cases[i].path), *rest = copy;
        const char *names[8];
        size_t count = 0;
        while (rest && *rest)
            names[count++] = strsep(&rest, "/");
        struct patterns git = {0};
        struct excludes rsync = {0};
        struct strv options = {0};
        bool is_folder = text_ends_with(cases[i].path, "/");
        char *path = xstrndup(cases[i].path, strlen(cases[i].path) - is_folder);
        patterns_add(&git, cases[i].pattern, PATTERN_GIT, 0);
        strv_add(&options, cases[i].pattern);
        excludes_add_options(&rsync, &options);
        if (patterns_match(&git, names, count, is_folder) != cases[i].in_git ||
            (excludes_judge(&rsync, path, is_folder) == EXCLUSION_OUT) != cases[i].in_rsync)
            fail_msg("%s on %s", cases[i].pattern, cases[i].path);
        patterns_free(&git);
        excludes_free(&rsync);
        strv_free(&options);
        free(path);
        free(copy);
    }
}

static void a_scan_obeys_excludes_nested_ignore_files_and_only(void **state)
{
    static const char *const files[] = {"a.log", "data/x", "keep.log", "m/b.log", "m/top", "n/top"};
    for (size_t i = 0; i < ARRAY_COUNT(files); i++) {
        char *path = xasprintf("from/%s", files[i]);
        put(path, "", 0644);
        free(path);
    }
    put("from/.gitignore", "# logs\r\n*.log  \r\n!keep.log\n\ndata/", 0644);
    put("from/m/.gitignore", "!b.log\n/top\n", 0644);
    struct strv excludes = {0}, filters = {0}, only = {0};
    strv_add(&excludes, ".git*");
    strv_add(&filters, ".gitignore");
    strv_add(&only, "./data/");
    strv_add(&only, "*/*.log");
    assert_lists(&(struct tree_options){.excludes = &excludes, .is_working_dir = true},
                 "keep.log m m/b.log n n/top");
    assert_lists(&(struct tree_options){.excludes = &excludes, .filters = &filters}, "m n n/top");
    assert_lists(&(struct tree_options){.only = &only}, "data data/x m m/b.log");
    strv_free(&excludes);
    strv_free(&filters);
    strv_free(&only);
}

static void a_folder_that_is_too_large_is_named_with_its_largest_parts(void **state)
{
    struct tree tree;
    put("from/data/a", "", 0644);
    put("from/small", "1234", 0644);
    assert_int_equal(truncate("from/data/a", 3LL << 30), 0);
    assert_int_equal(tree_scan(&tree, "from", &(struct tree_options){.max_bytes = 1 << 30}, &error),
                     -1);
    assert_int_equal(error.kind, ERROR_USAGE);
    assert_non_null(strstr(error.text, "the largest: data/ (3"));
    assert_non_null(strstr(error.text, "small (4 B)"));
    tree_free(&tree);
}

static void no_manifest_writes_outside_its_place(void **state)
{
    static const char *const paths[] = {"../outside/x", "/x", "a/../../outside/x", "", ".", "a//b"};
    struct hash hash = store("text");
    assert_int_equal(mkdir("outside", 0700) | mkdir("to", 0700), 0);
    for (size_t i = 0; i < ARRAY_COUNT(paths); i++) {
        char *entry = xasprintf("[\"f\",\"%s\",420,4,\"%s\"]", paths[i], hash.text);
        assert_int_equal(unpack_text(entry), -1);
        assert_non_null(strstr(error.text, "outside its directory"));
        free(entry);
    }
    char *through =
        xasprintf("[\"l\",\"l\",511,0,\"../outside\"],[\"f\",\"l/x\",420,4,\"%s\"]", hash.text);
    char *onto =
        xasprintf("[\"l\",\"m\",511,0,\"../outside/x\"],[\"f\",\"m\",2541,4,\"%s\"]", hash.text);
    struct stat file;
    assert_int_equal(unpack_text(through), -1);
    assert_int_equal(unpack_text(onto), 0);
    assert_int_equal(unpack_text("[\"f\",\"x\",420,4,\"../../etc/hostname\"]"), -1);
    assert_false(file_exists("outside/x"));
    assert_int_equal(lstat("to/m", &file), 0);
    assert_int_equal(file.st_mode, S_IFREG | 0755); /* it asked for setuid too */
    free(through);
    free(onto);
}

static void a_blob_appears_whole_and_checked_or_not_at_all(void **state)
{
    struct hash hash = hash_bytes("abcdef", 6);
    struct blob_piece first = {0, 3, {""}}, last = {3, 3, hash};
    assert_int_equal(blobs_add("blobs", SENDER, &first, 1, "abc", true, &error), 0);
    assert_int_equal(blobs_add("blobs", SENDER, &last, 1, "xyz", true, &error), -1);
    assert_int_equal(blobs_add("blobs", SENDER, &last, 1, "def", true, &error), -1);
    assert_false(blobs_touch("blobs", hash.text));
    assert_int_equal(blobs_add("blobs", SENDER, &first, 1, "abc", true, &error), 0);
    assert_int_equal(blobs_add("blobs", SENDER, &last, 1, "def", true, &error), 0);
    assert_true(blobs_touch("blobs", hash.text));

    char *path = blobs_path("blobs", hash.text);
    char *entry = xasprintf("[\"f\",\"x\",420,6,\"%s\"]", hash.text);
    put(path, "abcdeF", 0600);
    assert_int_equal(unpack_text(entry), -1);
    assert_non_null(strstr(error.text, "damaged"));
    assert_false(file_exists("to/x") || file_exists(path));
    free(entry);
    free(path);
}

static bool is_named(void *data, const char *hash)
{
    return text_equal(data, hash);
}

static void a_sweep_spares_what_is_kept_or_was_used_lately(void **state)
{
    struct hash blobs[] = {store("kept"), store("used"), store("old")};
    for (size_t i = 0; i < ARRAY_COUNT(blobs); i++) {
        char *path = blobs_path("blobs", blobs[i].text);
        assert_int_equal(utimensat(AT_FDCWD, path, (struct timespec[]){{1, 0}, {1, 0}}, 0), 0);
        free(path);
    }
    assert_true(blobs_touch("blobs", blobs[1].text));
    blobs_sweep("blobs", clock_now_ms() - 3600000, is_named, blobs[0].text);
    for (size_t i = 0; i < ARRAY_COUNT(blobs); i++)
        assert_int_equal(blobs_touch("blobs", blobs[i].text), i < 2);
}

static int take_blob(void *data, const struct hash *hash, const char *bytes, size_t length,
                     struct error *failure)
{
    return blobs_add("blobs", SENDER, &(struct blob_piece){0, length, *hash}, 1, bytes, false,
                     failure);
}

/* Gives the content of from/large. The rest are 300 small files. */
static struct buf store_mixed_tree(struct tree *tree)
{
    struct buf large = {0};
    for (int line = 0; large.length < 5 << 20; line++)
        buf_printf(&large, "%x\n", line);
    put("from/large", large.data, 0644);
    for (int i = 0; i < 300; i++) {
        char *path = xasprintf("from/small/%d", i);
        put(path, i ? path : "", 0644);
        free(path);
    }
    assert_int_equal(tree_scan(tree, "from", NULL, &error), 0);
    struct tree_reader *reader = tree_reader_open(tree, "from", take_blob, NULL);
    assert_int_equal(tree_reader_read_all(reader, &error), 0);
    tree_reader_close(reader);
    return large;
}

static void chunks_and_bundles_are_listed_and_unpacked(void **state)
{
    struct tree tree, loaded, again;
    struct buf large = store_mixed_tree(&tree), manifest = {0};
    struct tree_blobs blobs = tree_list_blobs(&tree);
    struct strv stored = folder_paths("blobs");
    assert_in_range(tree.entries[0].part_count, 3, 10);
    assert_in_range(blobs.count, 20, 150);
    assert_int_equal(blobs.count, stored.count);
    for (size_t i = 0; i < blobs.count; i++) {
        struct stat file;
        assert_int_equal(stat(stored.items[i], &file), 0);
        assert_string_equal(blobs.items[i].hash.text, basename(stored.items[i]));
        assert_int_equal(blobs.items[i].size, file.st_size);
    }
    tree_write_manifest(&tree, &manifest);
    assert_int_equal(tree_parse(&loaded, manifest.data, manifest.length, &error), 0);
    assert_int_equal(tree_unpack(&loaded, "blobs", "to", &error), 0);
    assert_int_equal(tree_scan(&again, "to", NULL, &error), 0);
    assert_string_equal(tree_hash(&again).text, tree_hash(&tree).text);
    tree_free(&again);
    tree_free(&loaded);
    tree_free(&tree);
    strv_free(&stored);
    free(blobs.items);
    buf_free(&manifest);
    buf_free(&large);
}

static void among_many_small_files_the_first_that_is_damaged_is_named(void **state)
{
    struct tree tree;
    struct buf large = store_mixed_tree(&tree);
    const size_t damaged[] = {120, 280};
    for (size_t i = 0; i < ARRAY_COUNT(damaged); i++) {
        struct tree_entry *entry = &tree.entries[damaged[i]];
        struct tree_part part = tree_part(entry, 0);
        free(entry->parts);
        entry->parts = xmalloc(sizeof *entry->parts);
        entry->parts[0] = part;
        entry->part_count = 1;
        entry->hash = hash_bytes("other", 5);
    }
    struct tree_report report = {0};
    assert_int_equal(tree_unpack_from(&tree, tree_source_in("blobs"), NULL, "to", &report, &error),
                     -1);
    assert_int_equal(report.done, damaged[0]);
    assert_non_null(strstr(error.text, tree.entries[damaged[0]].path));
    for (size_t i = 0; i <= damaged[0]; i++) {
        char *path = tree_entry_target(&tree, &tree.entries[i], "to");
        assert_int_equal(file_exists(path), i < damaged[0]);
        free(path);
    }
    tree_report_free(&report);
    tree_free(&tree);
    buf_free(&large);
}

static void a_manifest_may_be_any_json_but_must_be_whole(void **state)
{
    static const char text[] =
        "{ \"entries\" : [ [ \"f\" , \"caf\\u00e9 \\\"x\\\"\" , 420 , 7 , \"" SENDER "\" ,\n"
        "9223372036854775807] ] , \"other\" : [ { } ] , \"file\" : true , \"format\" : 1 }";
    static const char newer[] = "{\"format\":3,\"entries\":[0]}";
    struct tree tree;
    assert_int_equal(tree_parse(&tree, text, strlen(text), &error), 0);
    assert_true(tree.is_file && tree.entries->size == 7 && tree.entries->mtime_ns == INT64_MAX);
    assert_string_equal(tree.entries->path, "caf\u00e9 \"x\"");
    tree_free(&tree);
    for (size_t length = 0; length < strlen(text); length++) {
        assert_int_equal(tree_parse(&tree, text, length, &error), -1);
        tree_free(&tree);
    }
    assert_int_equal(tree_parse(&tree, newer, strlen(newer), &error), -1);
    assert_non_null(strstr(error.text, "newer raytop"));
}

static void assert_zip_holds(zip_t *zip, const char *name, const char *content)
{
    size_t length = strlen(content);
    char *bytes = xmalloc(length + 1);
    zip_file_t *file = zip_fopen(zip, name, 0);
    assert_non_null(file);
    assert_int_equal(zip_fread(file, bytes, length + 1), length);
    assert_memory_equal(bytes, content, length);
    zip_fclose(file);
    free(bytes);
}

static void chunks_and_bundles_are_zipped_for_ray(void **state)
{
    struct tree tree;
    struct buf large = store_mixed_tree(&tree), zipped = {0};
    assert_int_equal(zip_tree(&tree, "blobs", "", &zipped, &error), 0);
    assert_int_equal(file_replace_unsynced("zip", zipped.data, zipped.length, 0600, &error), 0);
    zip_t *zip = zip_open("zip", ZIP_RDONLY | ZIP_CHECKCONS, NULL);
    assert_non_null(zip);
    assert_zip_holds(zip, "large", large.data);
    assert_zip_holds(zip, "small/0", "");
    assert_zip_holds(zip, "small/7", "from/small/7");
    assert_zip_holds(zip, "small/299", "from/small/299");
    zip_discard(zip);
    assert_int_equal(folder_remove("blobs", &error), 0);
    assert_int_equal(zip_tree(&tree, "blobs", "", &zipped, &error), -1);
    assert_non_null(strstr(error.text, "cannot read the stored file"));
    tree_free(&tree);
    buf_free(&zipped);
    buf_free(&large);
}

static void a_large_file_that_is_one_blob_still_opens(void **state)
{
    struct tree tree;
    struct buf large = store_mixed_tree(&tree), found = {0};
    char *entry = xasprintf("[\"f\",\"x\",420,%zu,\"%s\"]", large.length, store(large.data).text);
    assert_int_equal(unpack_text(entry), 0);
    assert_int_equal(file_read("to/x", large.length, &found, &error), 0);
    assert_string_equal(found.data, large.data);
    tree_free(&tree);
    buf_free(&found);
    buf_free(&large);
    free(entry);
}

#define IN_FOLDER(test) cmocka_unit_test_setup_teardown(test, enter, leave)

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_FOLDER(a_tree_comes_back_with_its_modes_links_and_odd_names),
        IN_FOLDER(times_are_kept_and_those_of_the_future_keep_their_order),
        IN_FOLDER(what_has_gone_or_become_something_else_is_left_out),
        IN_FOLDER(one_file_goes_to_a_name_or_into_a_folder),
        IN_FOLDER(patterns_mean_what_they_do_in_git_and_rsync),
        IN_FOLDER(a_scan_obeys_excludes_nested_ignore_files_and_only),
        IN_FOLDER(a_folder_that_is_too_large_is_named_with_its_largest_parts),
        IN_FOLDER(no_manifest_writes_outside_its_place),
        IN_FOLDER(a_blob_appears_whole_and_checked_or_not_at_all),
        IN_FOLDER(chunks_and_bundles_are_listed_and_unpacked),
        IN_FOLDER(among_many_small_files_the_first_that_is_damaged_is_named),
        IN_FOLDER(a_manifest_may_be_any_json_but_must_be_whole),
        IN_FOLDER(chunks_and_bundles_are_zipped_for_ray),
        IN_FOLDER(a_large_file_that_is_one_blob_still_opens),
        IN_FOLDER(a_sweep_spares_what_is_kept_or_was_used_lately),
    };
    umask(022);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
