#include "core/head/engine/ray/directory.h"

#include <stdlib.h>
#include <string.h>

#include "core/head/engine/ray/submission.h"
#include "core/head/server/agents.h"
#include "core/head/server/helpers.h"
#include "lib/local_files.h"
#include "lib/text.h"

enum { MAX_ANSWER_BYTES = 8192 };

struct ray_directory_question {
    struct run *run;
    struct helper *helper;
    struct buf answer;
};

#define REFUSE "refuse() { printf '" RAY_CANNOT_START "%s\\n' \"$*\" >&2; exit 126; }; "

/* check PATH SIZE CRC MTIME IS_RUN, as local_files_check(). */
#define CHECK                                                                                      \
    "check() { case $1 in /*) file=$1 ;; *) file=$PWD/$1 ;; esac; "                                \
    "if [ ! -f \"$file\" ]; then [ $5 = 0 ] || "                                                   \
    "refuse \"$RAYTOP_NODE_ID has no $file. " LOCAL_FILES_ADVICE "\"; "                            \
    "elif [ -n \"$is_shared\" ] && [ \"$(date -r \"$file\" +%s)\" -ge $4 ]; then :; "              \
    "elif [ $(wc -c <\"$file\") != $2 ] || "                                                       \
    "{ [ $3 != -1 ] && [ \"$(cksum <\"$file\")\" != \"$3 $2\" ]; }; then "                         \
    "refuse \"$file on $RAYTOP_NODE_ID differs from the $1 that you named. " LOCAL_FILES_ADVICE    \
    "\"; fi; }; "

static void add_start(struct buf *line, const struct job_spec *spec)
{
    if (!spec->options->cwd)
        return;
    buf_add_text(line, "cd ");
    ray_add_word(line, spec->options->cwd);
    buf_add_text(line, " 2>/dev/null || cd; ");
}

static void add_chdir(struct buf *line, const char *path)
{
    bool is_in_home = text_equal(path, "~") || text_starts_with(path, "~/");
    buf_printf(line, "folder=%s", is_in_home ? "$HOME" : *path == '/' ? "" : "$PWD/");
    ray_add_word(line, path + is_in_home);
    buf_add_text(line, "; cd \"$folder\" 2>/dev/null || "
                       "refuse \"--chdir: cannot enter $folder on $RAYTOP_NODE_ID\"; ");
}

static void add_checks(struct buf *line, const struct job_spec *spec)
{
    const json_t *files = json_object_get(spec->options->local_files, "files");
    buf_add_text(line, CHECK "is_shared=; set -- $(ls -di .); [ \"$1 $PWD\" != ");
    ray_add_word(line, json_get_text(spec->options->local_files, "inode", ""));
    buf_add_text(line, "' '");
    ray_add_word(line, spec->options->cwd ? spec->options->cwd : "");
    buf_add_text(line, " ] || is_shared=1; ");
    for (size_t i = 0; i < json_array_size(files); i++) {
        const json_t *file = json_array_get(files, i);
        char *path = json_bytes(json_object_get(file, "path"));
        buf_add_text(line, "check ");
        ray_add_word(line, path ? path : ".");
        buf_printf(line, " %" PRId64 " %" PRId64 " %" PRId64 " %d; ", json_get_int(file, "size", 0),
                   json_get_int(file, "crc", -1), json_get_int(file, "mtime", 0),
                   json_get_bool(file, "is_run"));
        free(path);
    }
}

void ray_directory_add_lines(struct buf *line, const struct job_spec *spec, bool is_attached)
{
    if (spec->options->chdir || spec->options->local_files)
        buf_add_text(line, REFUSE);
    if (!is_attached)
        add_start(line, spec);
    if (spec->options->chdir)
        add_chdir(line, spec->options->chdir);
    if (spec->options->local_files)
        add_checks(line, spec);
}

static void on_output(void *data, int stream, const char *bytes, size_t length)
{
    struct ray_directory_question *question = data;
    if (stream == 1 && question->answer.length < MAX_ANSWER_BYTES)
        buf_add(&question->answer, bytes, length);
}

static void on_done(void *data, const struct helper_result *result)
{
    struct ray_directory_question *question = data;
    question->helper = NULL;
    if (!result->error && result->exit_code == 0)
        job_note_directory(question->run->job, question->run->node->id,
                           buf_text(&question->answer));
}

struct ray_directory_question *ray_directory_ask(struct core *core, struct run *run)
{
    static const struct helper_handlers handlers = {.on_output = on_output, .on_done = on_done};
    const struct job_spec *spec = &run->job->spec;
    if (spec->options->snapshot || job_spec_runs_in_archive(spec) ||
        !agent_is_connected(run->node) || json_object_get(job_directories(run->job), run->node->id))
        return NULL;
    struct buf line = {0};
    const struct job_options place = {.cwd = spec->options->cwd, .chdir = spec->options->chdir};
    ray_directory_add_lines(&line, &(struct job_spec){.options = &place}, false);
    buf_add_text(&line, "printf %s \"$PWD\"");
    struct ray_directory_question *question = xcalloc(1, sizeof *question);
    question->run = run;
    question->helper = helper_run(core, run->node, &(struct helper_command){.script = line.data},
                                  &handlers, question);
    buf_free(&line);
    return question;
}

void ray_directory_free(struct ray_directory_question *question)
{
    if (!question)
        return;
    helper_close(question->helper);
    buf_free(&question->answer);
    free(question);
}
