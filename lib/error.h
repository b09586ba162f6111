/* A failure as the user will read it: the thing, the cause and the fix. The caller owns the
 * struct; a function that takes one returns -1 or NULL after filling it. */
#pragma once

#include <stdbool.h>

#include "lib/alloc.h"

/* The values are the program's exit statuses. */
enum error_kind { ERROR_NONE, ERROR_FAILED, ERROR_USAGE, ERROR_UNREACHABLE };

/* The causes that some caller acts on; most errors have none. The text is only for people. Codes
 * travel between programs by name and as exit statuses, so add new ones at the end. */
enum error_code {
    ERROR_NO_CODE,
    ERROR_CONNECTION_BROKE,   /* it was up, and the request may have been carried out */
    ERROR_CONNECTION_REFUSED, /* the host answered, but nothing listens on that port */
    ERROR_NEEDS_TERMINAL,     /* a login wants a passphrase or a second factor, and cannot ask */
    ERROR_OTHER_CLUSTER,      /* the head runs someone else's cluster of that name */
    ERROR_UNKNOWN_VERB,       /* the other program is older */
    ERROR_TOO_LARGE,
    ERROR_TRY_AGAIN,        /* the same request may succeed later */
    ERROR_MACHINE_GONE,     /* the provider no longer has it */
    ERROR_HOST_UNREACHABLE, /* transport.h explains these */
    ERROR_LOGIN_DENIED,
    ERROR_LOGIN_REFUSED,
    ERROR_NO_COMMON_ALGORITHM,
    ERROR_ASLEEP, /* the cluster's head is stopped, or is stopping; the request was not carried out
                   */
    ERROR_TAKEN_DOWN, /* the head itself says that the cluster is down */
    ERROR_CODE_COUNT
};

struct error {
    enum error_kind kind;
    enum error_code code;
    char text[2048];
};

void error_format(struct error *error, enum error_kind kind, const char *format, ...)
    PRINTF_LIKE(3, 4);
void error_format_errno(struct error *error, const char *format, ...) PRINTF_LIKE(2, 3);
void error_format_prefix(struct error *error, const char *format, ...) PRINTF_LIKE(2, 3);

/* The code decides the kind. */
void error_format_code(struct error *error, enum error_code code, const char *format, ...)
    PRINTF_LIKE(3, 4);

bool error_is(const struct error *error, enum error_code code);
const char *error_code_name(enum error_code code); /* NULL for ERROR_NO_CODE */
enum error_code error_code_named(const char *name);

/* For a program of ours that another of ours runs: it exits with error_status() and prints the
 * text, and its parent gets the same error back. A command that users run exits with the kind. */
int error_status(const struct error *error);
void error_from_status(struct error *error, int status, const char *text);

static inline int error_failure(void)
{
    return -1;
}

/* Each evaluates to -1, in a way that static analysis can see. */
#define error_set(error, ...) (error_format(error, ERROR_FAILED, __VA_ARGS__), error_failure())
#define error_usage(error, ...) (error_format(error, ERROR_USAGE, __VA_ARGS__), error_failure())
#define error_unreachable(error, ...)                                                              \
    (error_format(error, ERROR_UNREACHABLE, __VA_ARGS__), error_failure())
#define error_coded(error, code, ...) (error_format_code(error, code, __VA_ARGS__), error_failure())
/* "TEXT: strerror(errno)"; errno is kept. */
#define error_errno(error, ...) (error_format_errno(error, __VA_ARGS__), error_failure())
/* "TEXT: what it said before"; the kind and the code are kept. */
#define error_prefix(error, ...) (error_format_prefix(error, __VA_ARGS__), error_failure())
