#include "lib/error.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

enum { CODE_STATUS_BASE = 80 }; /* above sysexits.h, below the shell's own */

static const struct {
    const char *name;
    enum error_kind kind;
} codes[ERROR_CODE_COUNT] = {
    [ERROR_NO_CODE] = {NULL, ERROR_FAILED},
    [ERROR_CONNECTION_BROKE] = {"connection_broke", ERROR_UNREACHABLE},
    [ERROR_CONNECTION_REFUSED] = {"connection_refused", ERROR_FAILED},
    [ERROR_NEEDS_TERMINAL] = {"needs_terminal", ERROR_UNREACHABLE},
    [ERROR_OTHER_CLUSTER] = {"other_cluster", ERROR_FAILED},
    [ERROR_UNKNOWN_VERB] = {"unknown_verb", ERROR_USAGE},
    [ERROR_TOO_LARGE] = {"too_large", ERROR_USAGE},
    [ERROR_TRY_AGAIN] = {"try_again", ERROR_FAILED},
    [ERROR_MACHINE_GONE] = {"machine_gone", ERROR_FAILED},
    [ERROR_HOST_UNREACHABLE] = {"host_unreachable", ERROR_UNREACHABLE},
    [ERROR_LOGIN_DENIED] = {"login_denied", ERROR_UNREACHABLE},
    [ERROR_LOGIN_REFUSED] = {"login_refused", ERROR_UNREACHABLE},
    [ERROR_NO_COMMON_ALGORITHM] = {"no_common_algorithm", ERROR_UNREACHABLE},
    [ERROR_ASLEEP] = {"asleep", ERROR_UNREACHABLE},
    [ERROR_TAKEN_DOWN] = {"taken_down", ERROR_UNREACHABLE},
};

/* Formats into a copy, because an argument may be the error's own text. */
PRINTF_LIKE(3, 0)
static void compose(struct error *error, const char *tail, const char *format, va_list args)
{
    int saved = errno;
    char text[sizeof error->text];
    vsnprintf(text, sizeof text, format, args);
    size_t length = strlen(text);
    if (tail && length + 2 < sizeof text) {
        size_t kept = strnlen(tail, sizeof text - length - 3);
        text[length++] = ':';
        text[length++] = ' ';
        memcpy(text + length, tail, kept);
        length += kept;
        text[length] = '\0';
    }
    memcpy(error->text, text, length + 1);
    errno = saved;
}

void error_format(struct error *error, enum error_kind kind, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    compose(error, NULL, format, args);
    va_end(args);
    error->kind = kind;
    error->code = ERROR_NO_CODE;
}

void error_format_code(struct error *error, enum error_code code, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    compose(error, NULL, format, args);
    va_end(args);
    error->kind = codes[code].kind;
    error->code = code;
}

void error_format_errno(struct error *error, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    compose(error, strerror(errno), format, args);
    va_end(args);
    error->kind = ERROR_FAILED;
    error->code = ERROR_NO_CODE;
}

void error_format_prefix(struct error *error, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    compose(error, error->text, format, args);
    va_end(args);
}

bool error_is(const struct error *error, enum error_code code)
{
    return error->kind != ERROR_NONE && error->code == code;
}

const char *error_code_name(enum error_code code)
{
    return code < ERROR_CODE_COUNT ? codes[code].name : NULL;
}

enum error_code error_code_named(const char *name)
{
    for (enum error_code code = ERROR_NO_CODE + 1; name && code < ERROR_CODE_COUNT; code++)
        if (strcmp(codes[code].name, name) == 0)
            return code;
    return ERROR_NO_CODE;
}

int error_status(const struct error *error)
{
    if (error->kind == ERROR_NONE)
        return ERROR_FAILED;
    return error->code ? CODE_STATUS_BASE + (int)error->code : (int)error->kind;
}

void error_from_status(struct error *error, int status, const char *text)
{
    if (status > CODE_STATUS_BASE && status < CODE_STATUS_BASE + ERROR_CODE_COUNT)
        error_format_code(error, status - CODE_STATUS_BASE, "%s", text);
    else if (status == ERROR_USAGE || status == ERROR_UNREACHABLE)
        error_format(error, status, "%s", text);
    else
        error_format(error, ERROR_FAILED, "%s", text);
}
