/* `raytop-node results`: carries out one order on a job's folder. The order comes on standard
 * input, and frames and the answer go to standard output, all in RESP; see docs/protocol.md. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/node/modes.h"
#include "core/node/workdir.h"
#include "lib/clock.h"
#include "lib/files.h"
#include "lib/json.h"
#include "lib/paths.h"

enum { PROGRESS_GAP_MS = 500, FRAME_BYTES = 1 << 20, TAKE_OVER_US = 5000 };

struct task {
    struct this_node self;
    struct resp_reader *input;
    struct workdir workdir;
    struct client *client;
};

/* Whoever asked has gone if this fails, and nothing is left to do. */
static void send_out(struct buf *message)
{
    if (file_write_all(STDOUT_FILENO, message->data, message->length) < 0)
        _exit(ERROR_UNREACHABLE);
    buf_free(message);
}

static void send_frame(const char *verb, json_t *body, const char *bytes, size_t length)
{
    struct buf message = {0};
    resp_write_verb(&message, verb, body, bytes, length);
    json_decref(body);
    send_out(&message);
}

static void report_progress(int64_t done, int64_t total)
{
    static int64_t reported_ms;
    if (clock_monotonic_ms() - reported_ms < PROGRESS_GAP_MS)
        return;
    reported_ms = clock_monotonic_ms();
    send_frame("progress",
               json_pack("{sIsI}", "done", (json_int_t)done, "total", (json_int_t)total), NULL, 0);
}

static int read_message(struct task *task, struct resp_message *message, struct error *error)
{
    for (int result; (result = resp_reader_next(task->input, message, error)) <= 0;) {
        char bytes[64 << 10];
        ssize_t count = result ? 0 : TEMP_FAILURE_RETRY(read(STDIN_FILENO, bytes, sizeof bytes));
        if (count <= 0)
            return error_usage(error, "raytop-node results reads an order of the core's");
        resp_reader_feed(task->input, bytes, (size_t)count);
    }
    return 0;
}

static int connect_and_index(struct task *task, bool stamps, struct error *error)
{
    task->client = client_open(task->self.socket, error);
    return task->client ? workdir_make_index(&task->workdir, task->client, stamps, error) : -1;
}

static json_t *absent(void)
{
    return json_pack("{sb}", "absent", true);
}

static void open_again(struct workdir *workdir)
{
    struct workdir old = *workdir;
    workdir_open(workdir, old.base, old.order);
    workdir_close(&old);
}

static json_t *collect(struct task *task, struct error *error)
{
    if (!task->workdir.root)
        return json_pack("{sbsb}", "absent", true, "was_there", workdir_was_there(&task->workdir));
    if (json_get_bool(task->workdir.order, "shelters")) {
        workdir_shelter(&task->workdir);
        open_again(&task->workdir);
    }
    return !task->workdir.root ? absent()
           : connect_and_index(task, false, error) < 0
               ? NULL
               : workdir_collect(&task->workdir, task->client, report_progress, error);
}

static int make_ready(struct task *task, struct error *error)
{
    struct workdir *workdir = &task->workdir;
    const char *link = json_get_text(workdir->order, "link", NULL);
    if (link && !workdir_adopt(workdir->base, link))
        return file_exists(link)
                   ? error_set(error, "the directory from before Ray was started again "
                                      "still holds results that the head lacks")
                   : error_set(error, "Ray has not unpacked it at %s", link);
    if (!link && workdir_unpack(&task->self, workdir->base, workdir->order, error) < 0)
        return -1;
    open_again(workdir);
    if (!workdir->root)
        return error_set(error, "%s/work has gone", workdir->base);
    if (connect_and_index(task, true, error) < 0)
        return -1;
    if (json_get_bool(workdir->order, "restores"))
        return workdir_restore(workdir, task->client, report_progress, error);
    return workdir->has_index ? 0 : workdir_save_index(workdir, &workdir->index, error);
}

static json_t *prepare(struct task *task, struct error *error)
{
    struct error disk;
    if (make_ready(task, error) == 0)
        return json_object();
    return this_node_check_disk(&task->self, &disk) < 0
               ? json_pack("{so}", "hindrance", json_text(disk.text))
               : NULL;
}

static json_t *clear(struct task *task, struct error *error)
{
    struct workdir *workdir = &task->workdir;
    if (workdir->is_in_place || json_get_bool(workdir->order, "force"))
        return workdir_remove(workdir, error) < 0 ? NULL : json_object();
    return json_pack("{sb}", "changed", !workdir_release(workdir->base));
}

static json_t *list(struct task *task, struct error *error)
{
    const struct workdir *workdir = &task->workdir;
    if (!workdir->root)
        return absent();
    if (!workdir->has_index && connect_and_index(task, false, error) < 0)
        return NULL;
    struct comparison comparison;
    struct buf text = {0};
    workdir_compare(workdir, &comparison);
    for (size_t i = 0; i < comparison.entries.count; i++) {
        struct entry *entry = &comparison.entries.entries[i];
        if (entry->flags & ENTRY_UNKEPT)
            entry->kept_ms = json_get_int(workdir->order, "time", 0);
        bool is_own = entry_is_own(entry);
        entry->flags &= ENTRY_AS_SUBMITTED;
        if (is_own)
            listing_write_entry(&text, entry);
    }
    for (size_t at = 0; at < text.length; at += FRAME_BYTES)
        send_frame("entries", json_object(), text.data + at, MIN(text.length - at, FRAME_BYTES));
    json_t *answer =
        json_pack("{sisisiso}", "part", workdir->part, "layer", workdir->layer, "attempt",
                  workdir->attempt, "problem", json_text(comparison.problem));
    buf_free(&text);
    comparison_free(&comparison);
    return answer;
}

/* Returns the body of the frame that ends the file, or NULL with errno. */
static json_t *send_content(int fd, char *chunk)
{
    struct stat file;
    struct entry before = {0}, after = {0};
    if (fd < 0 || fstat(fd, &file) < 0)
        return NULL;
    entry_take_stat(&before, &file);
    bool is_unsettled = workdir_file_has_writer(fd);
    int64_t sent = 0;
    for (ssize_t count = LISTING_CHUNK_BYTES; count == LISTING_CHUNK_BYTES && sent < before.size;
         sent += count) {
        count = pread(fd, chunk, (size_t)MIN(before.size - sent, LISTING_CHUNK_BYTES), sent);
        if (count < 0)
            return NULL;
        if (count)
            send_frame("chunk", json_object(), chunk, (size_t)count);
    }
    if (fstat(fd, &file) == 0)
        entry_take_stat(&after, &file);
    return json_pack("{sIsIsb}", "size", (json_int_t)sent, "mtime", (json_int_t)before.mtime_ns,
                     "unsettled", is_unsettled || after.mtime_ns != before.mtime_ns);
}

static void send_file(const struct workdir *workdir, const char *name, char *chunk)
{
    char *path = xasprintf("%s/%s", workdir->root ? workdir->root : workdir->base, name);
    errno = ENOENT;
    int fd = workdir->root ? open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;
    json_t *end = send_content(fd, chunk);
    if (!end) {
        struct error error;
        error_format_errno(&error, "cannot read %s", path);
        bool is_missing = errno == ENOENT || errno == ENOTDIR || errno == EISDIR;
        end =
            json_pack("{sbso}", "gone", true, "problem", json_text(is_missing ? NULL : error.text));
    }
    send_frame("end", end, NULL, 0);
    file_close(fd);
    free(path);
}

static json_t *read_files(struct task *task, struct error *error)
{
    struct resp_message message;
    char *chunk = xmalloc(LISTING_CHUNK_BYTES);
    int result;
    while ((result = read_message(task, &message, error)) == 0 && message.count &&
           message.fields[0].length)
        send_file(&task->workdir, message.fields[0].data, chunk);
    free(chunk);
    return result < 0 ? NULL : json_object();
}

static const struct order {
    const char *verb;
    json_t *(*run)(struct task *task, struct error *error);
    bool only_reads;
} orders[] = {
    {"collect", collect, false}, {"prepare", prepare, false}, {"clear", clear, false},
    {"list", list, true},        {"read", read_files, true},
};

/* The core gives one order at a time, so it has given up on whoever holds the lock. That process
 * may wait for ever on a connection that has gone silent. */
static int take_over(const struct this_node *self, const char *kind, struct error *error)
{
    int lock;
    while ((lock = this_node_lock(self, kind, error)) < 0 && errno == EWOULDBLOCK) {
        pid_t holder = this_node_lock_holder(self, kind);
        if (holder > 1)
            kill(holder, SIGKILL);
        usleep(TAKE_OVER_US);
    }
    return lock;
}

static json_t *carry_out(struct task *task, const struct order *order, const json_t *body,
                         struct error *error)
{
    /* The folder may be that of an earlier node on this machine. */
    const char *origin = json_get_text(body, "origin", ""),
               *link = json_get_text(body, "link", NULL);
    char *leaf = xasprintf("nodes/%s/%s/%s", origin, link ? "ray" : "jobs", task->self.id);
    char *base = paths_cluster(task->self.cluster, leaf), *kind = xasprintf("results.%s", origin);
    int lock = order->only_reads ? -1 : take_over(&task->self, kind, error);
    json_t *answer = NULL;
    if (order->only_reads || lock >= 0) {
        if (link)
            workdir_adopt(base, link);
        workdir_open(&task->workdir, base, body);
        answer = order->run(task, error);
        workdir_close(&task->workdir);
    }
    if (lock >= 0)
        this_node_unlock(&task->self, kind, lock);
    free(kind);
    free(base);
    free(leaf);
    return answer;
}

static json_t *serve(struct task *task, struct error *error)
{
    struct resp_message message;
    if (read_message(task, &message, error) < 0)
        return NULL;
    const struct order *order = NULL;
    for (size_t i = 0; i < ARRAY_COUNT(orders); i++)
        order = resp_is(&message, orders[i].verb) ? &orders[i] : order;
    json_t *body = resp_json(&message, 1), *answer = NULL;
    if (order && is_safe_name(json_get_text(body, "origin", NULL)))
        answer = carry_out(task, order, body, error);
    else
        error_format(error, ERROR_USAGE, "that is no order on a job's directory");
    json_decref(body);
    return answer;
}

int results_main(int argc, char **argv)
{
    struct task task = {0};
    struct error error;
    if (this_node_parse(&task.self, argc, argv, &error) < 0)
        return this_node_finish(&task.self, &error);
    task.input = resp_reader_new();
    json_t *answer = serve(&task, &error);
    struct buf text = {0}, message = {0};
    if (answer) {
        json_write(&text, answer);
        resp_write_string(&message, text.data, text.length);
    } else {
        resp_write_error(&message, &error);
    }
    send_out(&message);
    buf_free(&text);
    json_decref(answer);
    client_close(task.client);
    resp_reader_free(task.input);
    return this_node_finish(&task.self, NULL);
}
