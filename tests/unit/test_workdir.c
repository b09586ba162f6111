#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

#include "core/node/proc.h"
#include "core/node/workdir.h"
#include "lib/files.h"

static struct error error;
static bool next_read_fails;

/* As on NFS, where a directory that has opened may still not be read. */
struct dirent *readdir(DIR *folder) // NOLINT(readability-inconsistent-declaration-parameter-name)
{
    struct dirent *(*real)(DIR *) = dlsym(RTLD_NEXT, "readdir64");
    if (!next_read_fails)
        return real(folder);
    next_read_fails = false;
    errno = EIO;
    return NULL;
}

static void run(const char *line)
{
    assert_int_equal(system(line), 0); // NOLINT(cert-env33-c)
}

static int enter_scratch(void **state)
{
    char *folder = *state = xstrdup("/tmp/raytop-workdir.XXXXXX");
    return mkdtemp(folder) ? chdir(folder) : -1;
}

static int leave_scratch(void **state)
{
    int result = chdir("/") < 0 ? -1 : folder_remove(*state, &error);
    free(*state);
    return result;
}

static void a_directory_that_cannot_be_read_is_not_taken_for_empty(void **state)
{
    struct workdir workdir;
    struct comparison comparison;
    json_t *order = json_pack("{ss}", "snapshot", "any");
    run("mkdir -p job/work");
    workdir_open(&workdir, "job", order);
    assert_int_equal(workdir_save_index(&workdir, &workdir.index, &error), 0);
    run("echo weights >job/work/model.pt");

    next_read_fails = true;
    assert_false(workdir_release("job"));
    assert_true(file_exists("job/work/model.pt"));

    next_read_fails = true;
    workdir_compare(&workdir, &comparison);
    assert_non_null(strstr(comparison.problem, strerror(EIO)));
    comparison_free(&comparison);
    workdir_close(&workdir);
    json_decref(order);
}

static bool is_link(const char *path)
{
    struct stat file;
    return lstat(path, &file) == 0 && S_ISLNK(file.st_mode);
}

/* Shards of one size, each with a link that Ray has made a copy. */
static void copies_become_links_and_each_is_read_once(void **state)
{
    enum { ALL_SHARDS_BYTES = 100 * 4096 };
    struct tree tree;
    struct listing snapshot;
    run("mkdir given; cd given; for i in $(seq 100); do printf %4096d $i >f$i; ln -s f$i l$i; done;"
        ": >empty; ln -s empty to_empty; ln -s f1 left_out; ln -s f1 written;"
        "cp -rL . ../ray; cd ../ray; rm left_out; printf %4096d 0 >written");
    assert_int_equal(tree_scan(&tree, "given", NULL, &error), 0);
    listing_from_tree(&snapshot, &tree);

    int root = open("ray", O_PATH | O_CLOEXEC);
    int64_t before_bytes = proc_io_bytes(getpid(), "io");
    workdir_make_links(root, &snapshot);
    assert_in_range(proc_io_bytes(getpid(), "io") - before_bytes, 0, 2 * ALL_SHARDS_BYTES);

    assert_true(is_link("ray/l1") && is_link("ray/l100") && is_link("ray/to_empty"));
    assert_true(is_link("ray/left_out"));
    assert_false(is_link("ray/written") || is_link("ray/f1"));
    close(root);
    listing_free(&snapshot);
    tree_free(&tree);
}

#define IN_SCRATCH(test) cmocka_unit_test_setup_teardown(test, enter_scratch, leave_scratch)

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_SCRATCH(a_directory_that_cannot_be_read_is_not_taken_for_empty),
        IN_SCRATCH(copies_become_links_and_each_is_read_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
