/* One descriptor for each command. The command line, --help, the console's prompt, the manual page
 * and shell completion all read this table. An invocation owns all that it points to. */
#pragma once

#include "core/client/target.h"
#include "lib/json.h"
#include "lib/resources.h"

struct option_spec {
    const char *name;  /* without the dashes; a list ends with NULL */
    char letter;       /* or 0 */
    const char *value; /* what it takes, as in "N"; NULL for a flag */
    const char *help;
    bool repeats;
};

/* An option of Ray's that raytop does not take. */
struct refusal {
    const char *name;    /* a list ends with NULL */
    const char *instead; /* the reason, and what to type */
};

enum command_flags {
    COMMAND_READS_ONLY = 1,
    COMMAND_JSON = 2,           /* takes --json */
    COMMAND_RESOURCES = 4,      /* takes --cpus, --gpus, --memory and --resource */
    COMMAND_RUNS_ARGS = 8,      /* its arguments are a command: options end at the first of them */
    COMMAND_HISTORY = 16,       /* answers from the kept history when the cluster is down */
    COMMAND_NO_GUESS = 32,      /* see TARGET_NO_GUESS */
    COMMAND_OR_HERE = 64,       /* see TARGET_OR_HERE */
    COMMAND_NO_CLUSTER = 128,   /* takes none */
    COMMAND_MACHINES = 256,     /* reaches the machines, which --address cannot */
    COMMAND_RENAMES = 512,      /* takes --cluster-name */
    COMMAND_RAY_LOGGING = 1024, /* takes --log-style, --log-color and -v */
    COMMAND_RAY_ADDRESS = 2048, /* as in Ray, $RAY_ADDRESS comes before any guess */
    COMMAND_RAY_JOB = 4096,     /* one of `ray job`'s: takes --headers and --verify */
    COMMAND_ARGS_OR_CLUSTER = 8192, /* needs no argument where a cluster is named */
    COMMAND_RUNS_SCRIPT = 16384,    /* its first argument may be a script, as for `ray submit` */
    COMMAND_WITHOUT_RAY = 32768, /* has something to tell of a KubeRay cluster whose head is down */
};

enum { COMMAND_ANY_COUNT = -1 };

struct invocation;

struct command {
    const char *name;      /* one word, or two: "task run" */
    const char *alias;     /* another spelling, such as Ray's; or NULL */
    const char *arguments; /* for the usage line: "JOB…"; or NULL */
    const char *summary;   /* one line */
    const char *details;   /* more for --help; or NULL */
    const struct option_spec *options;
    const struct option_spec *more_options; /* a list that it shares with other commands */
    const char *const *args_options; /* any of these stands in for its arguments; ends with NULL */
    /* With COMMAND_RUNS_ARGS: more options, which Ray also takes after the first argument. */
    const struct option_spec *ray_options;
    const struct refusal *refusals;
    int min_args;
    int max_args;
    unsigned flags;
    /* Returns the exit status, or -1 having set the error. */
    int (*run)(struct invocation *invocation, struct error *error);
};

struct invocation {
    const struct command *command;
    const struct command *console; /* the fallback, or NULL */
    bool batch;
    bool json;
    char *cluster;   /* as typed, or NULL */
    char *address;   /* --address, or NULL */
    json_t *options; /* by name: true, a string, or an array of them */
    struct strv args;
    bool args_follow_dashes;
    struct target target; /* see invocation_target() */
    struct client *client;
    bool has_woken; /* the cluster, and given it no work yet; a failure then has it sleep again */
};

extern const struct command *const commands[]; /* ends with NULL */
extern const struct option_spec common_options[];

const struct command *command_find(const char *name);
/* Calls `visit` for every option that the command takes, the common ones too. */
void command_each_option(const struct command *command,
                         void (*visit)(void *data, const struct option_spec *option), void *data);
/* The same for those that the command has from Ray, and that may follow what it runs. */
void command_each_ray_option(const struct command *command,
                             void (*visit)(void *data, const struct option_spec *option),
                             void *data);
/* What to type in place of the option `name`, if that is one of Ray's that is refused; or NULL. */
const char *command_refusal(const struct command *command, const char *name);
bool command_is_in_group(const struct command *command,
                         const char *word); /* "job list" is in "job" */
bool command_is_group(const char *word);    /* the first of some command's two words */

/* The whole of a program's main(). `fallback` runs when no command is named; it may be NULL. */
int command_main(int argc, char **argv, const struct command *fallback);

/* Reads `words` (without the program's name). Free the invocation whether or not it succeeds. */
int invocation_parse(struct invocation *invocation, const struct strv *words,
                     const struct command *fallback, struct error *error);
void invocation_free(struct invocation *invocation);

/* Sets `address` from Ray's variables or this machine's Ray, where no cluster comes before them. */
int invocation_find_ray(struct invocation *invocation, struct error *error);
/* Whether the arguments start with a .py file that has no "--" before it. */
bool invocation_has_script(const struct invocation *invocation);

/* Resolved, and connected, on first use. */
const struct target *invocation_target(struct invocation *invocation, struct error *error);
struct client *invocation_client(struct invocation *invocation, struct error *error);
json_t *invocation_call(struct invocation *invocation, const char *verb, json_t *body,
                        struct error *error);
/* After a failure. A connection that broke may have done so because the cluster is asleep, as when
 * a laptop is opened again; `error` then says that instead. */
bool invocation_is_asleep(const struct invocation *invocation, struct error *error);
/* After ERROR_UNREACHABLE in the middle of following something: says so, and connects again. */
int invocation_reconnect(struct invocation *invocation, struct error *error);

/* client_stream(), asked again over a new connection whenever the old one breaks. `on_frame` can
 * update `body`, so that it goes on where it stopped. */
json_t *invocation_follow(struct invocation *invocation, const char *verb, json_t *body,
                          client_frame *on_frame, void *data, struct error *error);

/* Where the option is absent, those that give a value leave it alone. */
bool option_given(const struct invocation *invocation, const char *name);
const char *option_text(const struct invocation *invocation, const char *name); /* or NULL */
void option_list(const struct invocation *invocation, const char *name, struct strv *list);
int option_int(const struct invocation *invocation, const char *name, int64_t min, int64_t max,
               int64_t *value, struct error *error);
/* Fails unless it is one of `choices`, which end with NULL. It is put in lower case. */
int option_choice(const struct invocation *invocation, const char *name, const char *const *choices,
                  struct error *error);
int option_duration(const struct invocation *invocation, const char *name, int64_t *ms,
                    struct error *error);
int option_resources(const struct invocation *invocation, struct resources *resources,
                     struct error *error);

/* Who the cluster takes us for: see target_user(). Every call and follow says so in its "by". */
json_t *invocation_user(struct invocation *invocation);

/* Whether a person can be asked: not in batch, and at a terminal. */
bool invocation_may_ask(const struct invocation *invocation);
/* Asks a yes-or-no question on standard error; anything but yes is no. */
bool invocation_confirm(const char *format, ...) PRINTF_LIKE(1, 2);
