#include "tui/batch/submit_array.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/model/state/job_spec.h"
#include "lib/command_file.h"
#include "lib/files.h"
#include "lib/text.h"
#include "tui/command/print.h"

enum { MAX_FILE_BYTES = 4 * JOB_MAX_LINES_BYTES, READ_BYTES = 64 << 10 };

static int read_input(struct buf *bytes, struct error *error)
{
    for (ssize_t count = 1; count && bytes->length <= MAX_FILE_BYTES;) {
        count = read(STDIN_FILENO, buf_reserve(bytes, READ_BYTES), READ_BYTES);
        if (count < 0 && errno != EINTR)
            return error_errno(error, "cannot read standard input");
        buf_commit(bytes, count > 0 ? (size_t)count : 0);
    }
    return bytes->length > MAX_FILE_BYTES ? error_usage(error, "standard input has more than %s",
                                                        text_bytes(MAX_FILE_BYTES).text)
                                          : 0;
}

static int check_limits(const struct command_file *file, struct error *error)
{
    size_t bytes = 0;
    for (size_t i = 0; i < file->lines.count; i++) {
        size_t length = strlen(file->lines.items[i]);
        if (length > JOB_MAX_LINE_BYTES)
            return error_usage(error, "line %" PRId64 " is longer than %s; put it in a script",
                               indices_at(&file->numbers, (int64_t)i),
                               text_bytes(JOB_MAX_LINE_BYTES).text);
        bytes += length;
    }
    if (file->lines.count > JOB_MAX_LINES || bytes > JOB_MAX_LINES_BYTES)
        return error_usage(error,
                           "it has %zu commands of %s, and one job takes at most %d, of %s "
                           "together; split the file, or use --array",
                           file->lines.count, text_bytes((int64_t)bytes).text, JOB_MAX_LINES,
                           text_bytes(JOB_MAX_LINES_BYTES).text);
    return 0;
}

/* They come with text that was copied from a web page or a word processor, and may be meant. */
static void warn_of_lookalikes(const struct command_file *file)
{
    static const char *const kinds[][2] = {{"\xc2\xa0", "a no-break space"},
                                           {"“", "a curly quote"},
                                           {"‘", "a curly quote"},
                                           {" –", "a long dash"}};
    for (size_t i = 0; i < file->lines.count; i++) {
        for (size_t kind = 0; kind < ARRAY_COUNT(kinds); kind++) {
            if (!strstr(file->lines.items[i], kinds[kind][0]))
                continue;
            print_note("warning: line %" PRId64 " has %s, which a shell takes for a plain letter",
                       indices_at(&file->numbers, (int64_t)i), kinds[kind][1]);
            return;
        }
    }
}

/* Takes all of the file's lines, unless the options have indices already. */
static int choose_lines(struct job_options *options, const struct command_file *file,
                        struct error *error)
{
    if (!options->array.count)
        indices_copy(&options->array, &file->numbers);
    for (int64_t i = 0; i < options->array.count; i++) {
        int64_t number = indices_at(&options->array, i);
        int64_t place = indices_position(&file->numbers, number);
        if (place < 0)
            return error_usage(error, "--array names line %" PRId64 ", where no command begins",
                               number);
        strv_add(&options->lines, file->lines.items[place]);
    }
    return 0;
}

static int read_lines(struct job_options *options, const char *path, struct error *error)
{
    struct buf bytes = {0};
    struct command_file file = {0};
    bool is_input = text_equal(path, "-");
    int result =
        is_input ? read_input(&bytes, error) : file_read(path, MAX_FILE_BYTES, &bytes, error);
    if (result < 0)
        error_format_prefix(error, "--each-line");
    else if (command_file_parse(&file, buf_text(&bytes), bytes.length, error) < 0 ||
             check_limits(&file, error) < 0 || choose_lines(options, &file, error) < 0)
        result = error_prefix(error, "%s", is_input ? "standard input" : path);
    if (result == 0)
        warn_of_lookalikes(&file);
    command_file_free(&file);
    buf_free(&bytes);
    return result;
}

/* LIST or LIST%N */
static int read_indices(struct job_options *options, const char *text, int64_t *limit,
                        struct error *error)
{
    char *list = xstrdup(text), *rest = list;
    strsep(&rest, "%");
    int result = indices_parse(&options->array, list, error);
    if (result == 0 && rest && *limit)
        result = error_usage(error, "give %%N or --max-running, but not both");
    else if (result == 0 && rest &&
             (!text_parse_int(rest, limit) || *limit < 1 || *limit > JOB_MAX_ELEMENTS))
        result = error_usage(error, "after %% comes how many run at once, as in 1-100%%4");
    free(list);
    return result < 0 ? error_prefix(error, "--array") : 0;
}

int submit_array_add(json_t *body, const struct invocation *invocation, struct error *error)
{
    const char *list = option_text(invocation, "array"),
               *path = option_text(invocation, "each-line");
    struct job_options options = {0};
    int64_t limit = 0;
    int result = option_int(invocation, "max-running", 0, JOB_MAX_ELEMENTS, &limit, error);
    if (result == 0 && list)
        result = read_indices(&options, list, &limit, error);
    if (result == 0 && path)
        result = read_lines(&options, path, error);
    if (result == 0) {
        json_set(body, "array", job_options_array(&options));
        json_set_int(body, "max_running", limit);
    }
    job_options_free(&options);
    return result;
}

const char *submit_array_name(const struct invocation *invocation)
{
    const char *path = option_text(invocation, "each-line");
    if (!path || invocation->args.count)
        return NULL;
    if (text_equal(path, "-") || text_starts_with(path, "/dev/"))
        return "lines";
    return strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
}
