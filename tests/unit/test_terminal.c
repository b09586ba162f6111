#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "core/node/viewers.h"
#include "core/protocol/screen.h"
#include "lib/clock.h"
#include "lib/files.h"
#include "lib/paths.h"
#include "tui/batch/detach_keys.h"
#include "tui/batch/submit_export.h"

#include <cmocka.h>
#include <sys/stat.h>
#include <unistd.h>

static void assert_holds(struct buf *bytes, const char *expected)
{
    assert_string_equal(buf_text(bytes), expected);
    buf_free(bytes);
}

/* A byte at a time, since a read may end anywhere. */
static void assert_replays(const char *output, const char *expected)
{
    struct screen screen = {0};
    struct buf replay = {0};
    for (; *output; output++)
        screen_follow(&screen, output, 1, &replay);
    assert_holds(&replay, expected);
}

static void a_replay_draws_the_same(void **state)
{
    const char *drawing = "\033[1;38;5;9mé\r\n\033[2J\033[3;4H\033(0q\033(B\0337\033[?25l";
    assert_replays(drawing, drawing);
}

static void a_replay_asks_the_terminal_nothing(void **state)
{
    assert_replays("a\033[6nb\033[cc\033[>cd\033[?ue\033[?2026$pf\033[18tg\033Zh\005", "abcdefgh");
    assert_replays("a\033]11;?\033\\b\033]52;c;eA==\ac\033P+q544e\033\\d\a", "abcd");
}

static void a_stray_byte_hides_at_most_a_line(void **state)
{
    assert_replays("a\033]junk\nb", "ab");
}

static void modes_are_entered_and_left(void **state)
{
    const char *output = "\033[?1049h\033[?1;1006h\033[?25l\033=\033[?2004h\033[?2004l\033[>1u";
    struct screen screen = {0};
    struct buf bytes = {0};
    screen_follow(&screen, output, strlen(output), NULL);
    assert_true(screen_is_alternate(&screen));
    screen_enter_modes(&screen, &bytes);
    assert_holds(&bytes, "\033[?1049h\033[?1h\033[?25l\033[?1006h\033=");
    screen_leave_modes(&screen, &bytes);
    assert_holds(&bytes, "\033[=0u\033[r\033[?1049l\033[?1l\033[?25h\033[?1006l\033>\033[m");

    screen_follow(&screen, "\033c", 2, NULL);
    screen_leave_modes(&screen, &bytes);
    assert_holds(&bytes, "\033[m");
}

static void assert_types(const char *first, const char *second, const char *sent, bool detaches)
{
    struct detach_keys keys = {0};
    struct buf out = {0};
    assert_int_equal(detach_keys_filter(&keys, first, strlen(first), &out) ||
                         detach_keys_filter(&keys, second, strlen(second), &out),
                     detaches);
    assert_holds(&out, sent);
    detach_keys_free(&keys);
}

static void only_the_two_keys_detach(void **state)
{
    assert_types("ls\034", "dx", "ls", true);
    assert_types("\033[92;5u", "d", "", true);
    assert_types("\033[27;5;92~d", "", "", true);
    assert_types("d\034", "xd", "d\034xd", false);
    assert_types("\034\034", "d", "\034d", false);
    assert_types("\033", "[A", "\033[A", false);
}

static void a_login_is_not_exported(void **state)
{
    const char *taken[] = {"PATH", "HF_TOKEN", "LANG", "VIRTUAL_ENV", "RAYTOP_MAX_OUTPUT", "HOMER"};
    const char *left[] = {"HOME",
                          "SSH_AUTH_SOCK",
                          "CUDA_VISIBLE_DEVICES",
                          "RAYTOP_HOME",
                          "RANK",
                          "BASH_FUNC_module%%",
                          ""};
    for (size_t i = 0; i < ARRAY_COUNT(taken); i++)
        assert_true(submit_export_takes(taken[i]));
    for (size_t i = 0; i < ARRAY_COUNT(left); i++)
        assert_false(submit_export_takes(left[i]));
}

static mode_t mode_of(const char *path)
{
    struct stat file;
    return stat(path, &file) == 0 ? file.st_mode : 0;
}

/* Under a Ray that was started with sudo, the terminal is root's and its node is not. */
static void a_deleted_socket_comes_back_for_the_nodes_account(void **state)
{
    enum { PATIENCE_MS = 10000 };
    char runtime[] = "/tmp/raytop-terminal.XXXXXX";
    struct error error;
    uv_loop_t loop;
    int ends[2];
    setenv(PATHS_RUNTIME_VARIABLE, mkdtemp(runtime), 1);
    assert_int_equal(pipe(ends), 0);
    uv_loop_init(&loop);
    char *path = xasprintf("%s/socket", runtime);
    struct viewers *viewers = viewers_open(&loop, path, ends[1], NULL, NULL, &error);
    mode_t mode = mode_of(path);

    assert_int_equal(folder_remove(runtime, &error), 0);
    int64_t deadline_ms = clock_monotonic_ms() + PATIENCE_MS;
    while (mode_of(path) != mode && clock_monotonic_ms() < deadline_ms)
        uv_run(&loop, UV_RUN_ONCE);
    assert_int_equal(mode_of(path), mode);

    /* A directory that root made would lock the node's account out. */
    char *theirs = xasprintf("%s-theirs/socket", runtime), *their_folder = path_parent(theirs);
    paths_make_room(theirs, &error);
    assert_int_equal(rmdir(their_folder), -1);

    viewers_close(viewers);
    uv_run(&loop, UV_RUN_DEFAULT);
    uv_loop_close(&loop);
    close(ends[0]);
    close(ends[1]);
    folder_remove(runtime, &error);
    free(their_folder);
    free(theirs);
    free(path);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_replay_draws_the_same),
        cmocka_unit_test(a_replay_asks_the_terminal_nothing),
        cmocka_unit_test(a_stray_byte_hides_at_most_a_line),
        cmocka_unit_test(modes_are_entered_and_left),
        cmocka_unit_test(only_the_two_keys_detach),
        cmocka_unit_test(a_login_is_not_exported),
        cmocka_unit_test(a_deleted_socket_comes_back_for_the_nodes_account),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
