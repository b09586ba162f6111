/* A thread that follows the job of a driver started by hand. */
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "core/client/libraytop/handle.h"
#include "lib/files.h"
#include "lib/json.h"

enum { GRACE_MS = 3000, STEP_MS = 10, LAST_OUTPUT_S = 5 };

struct echo {
    struct client *client;
    char *job;
    bool is_quiet;
    atomic_bool is_ending;
    pthread_t thread;
};

static int copy_output(void *data, const struct resp_message *frame, struct error *error)
{
    if (resp_is(frame, "data") && frame->count > 2)
        file_write_all(STDERR_FILENO, frame->fields[2].data, frame->fields[2].length);
    return 0;
}

static void end_this_process(struct echo *echo)
{
    kill(getpid(), SIGTERM);
    for (int waited_ms = 0; waited_ms < GRACE_MS && !echo->is_ending; waited_ms += STEP_MS)
        usleep(STEP_MS * 1000);
    if (!echo->is_ending)
        kill(getpid(), SIGKILL);
}

static void *follow(void *data)
{
    struct echo *echo = data;
    struct error error;
    json_t *body = json_pack("{sssb}", "job", echo->job, "follow", true);
    json_t *answer = client_stream(echo->client, echo->is_quiet ? "WAIT" : "LOGS", body,
                                   copy_output, NULL, &error);
    const json_t *job = echo->is_quiet ? answer : json_object_get(answer, "job");
    bool was_cancelled = json_has_text(job, "state", "cancelled");
    json_decref(answer);
    if (was_cancelled && !echo->is_ending)
        end_this_process(echo);
    return NULL;
}

static void echo_free(struct echo *echo)
{
    client_close(echo->client);
    free(echo->job);
    free(echo);
}

struct echo *echo_start(const struct target *target, const char *job, bool is_quiet,
                        struct error *error)
{
    struct echo *echo = xcalloc(1, sizeof *echo);
    echo->client = target_connect(target, error);
    echo->job = xstrdup(job);
    echo->is_quiet = is_quiet;
    if (echo->client && thread_start(&echo->thread, follow, echo, error) == 0)
        return echo;
    echo_free(echo);
    return NULL;
}

void echo_expect_end(struct echo *echo)
{
    if (echo)
        echo->is_ending = true;
}

void echo_finish(struct echo *echo)
{
    if (!echo)
        return;
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += LAST_OUTPUT_S;
    if (pthread_timedjoin_np(echo->thread, NULL, &until)) {
        shutdown(client_fd(echo->client), SHUT_RDWR);
        pthread_join(echo->thread, NULL);
    }
    echo_free(echo);
}
