#include "core/node/listeners.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/node/proc.h"
#include "lib/files.h"
#include "lib/text.h"

enum { MAX_TABLE_BYTES = 256 << 20, WORD_DIGITS = 8 };
enum { FIELD_LOCAL = 1, FIELD_REMOTE = 2, FIELD_STATE = 3, FIELD_INODE = 9, FIELD_COUNT };

#define ESTABLISHED "01"
#define LISTENING "0A"

/* The kernel prints an address as 32-bit numbers, each in the machine's own byte order. */
static bool parse_address(struct listener *listener, const char *text)
{
    size_t digits = strspn(text, "0123456789ABCDEF");
    bool is_ipv4 = digits == WORD_DIGITS, is_any = true;
    uint32_t words[4];
    if ((!is_ipv4 && digits != WORD_DIGITS * ARRAY_COUNT(words)) || text[digits] != ':')
        return false;
    for (size_t i = 0; i < digits / WORD_DIGITS; i++) {
        char word[WORD_DIGITS + 1] = "";
        memcpy(word, text + i * WORD_DIGITS, WORD_DIGITS);
        words[i] = (uint32_t)strtoul(word, NULL, 16);
        is_any &= !words[i];
    }
    listener->port = (uint16_t)strtoul(text + digits + 1, NULL, 16);
    if (is_any)
        snprintf(listener->host, sizeof listener->host, "%s", is_ipv4 ? "127.0.0.1" : "::1");
    else
        inet_ntop(is_ipv4 ? AF_INET : AF_INET6, words, listener->host, sizeof listener->host);
    return true;
}

static void parse_line(struct listeners *list, char *line, bool wants_peers)
{
    char *fields[FIELD_COUNT], *rest;
    for (size_t i = 0; i < FIELD_COUNT; i++)
        if (!(fields[i] = strtok_r(i ? NULL : line, " ", &rest)))
            return;
    struct listener listener = {.inode = strtoull(fields[FIELD_INODE], NULL, 10)};
    bool is_wanted = text_equal(fields[FIELD_STATE], wants_peers ? ESTABLISHED : LISTENING);
    if (is_wanted && parse_address(&listener, fields[wants_peers ? FIELD_REMOTE : FIELD_LOCAL]))
        *ARRAY_PUSH(list->items, list->count, list->capacity) = listener;
}

static void parse_table(struct listeners *list, const char *table, bool wants_peers)
{
    char *copy = xstrdup(table), *rest = copy;
    for (char *line; (line = strsep(&rest, "\n"));)
        parse_line(list, line, wants_peers);
    free(copy);
}

void listeners_parse(struct listeners *list, const char *table)
{
    parse_table(list, table, false);
}

static void read_tables(struct listeners *list, bool wants_peers)
{
    struct buf tables = {0};
    file_read("/proc/net/tcp", MAX_TABLE_BYTES, &tables, &(struct error){0});
    file_read("/proc/net/tcp6", MAX_TABLE_BYTES, &tables, &(struct error){0});
    parse_table(list, buf_text(&tables), wants_peers);
    buf_free(&tables);
}

void listeners_read(struct listeners *list)
{
    read_tables(list, false);
}

void listeners_read_peers(struct listeners *list)
{
    read_tables(list, true);
}

static const struct listener *first_on(const struct listeners *list, int port)
{
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].port == port)
            return &list->items[i];
    return NULL;
}

bool listeners_have(const struct listeners *list, int port)
{
    return first_on(list, port);
}

const struct listener *listeners_of(const struct listeners *list, pid_t pid, int port)
{
    char path[32], target[64];
    snprintf(path, sizeof path, "/proc/%d/fd", (int)pid);
    DIR *folder = opendir(path);
    if (!folder)
        return errno == EACCES ? first_on(list, port) : NULL;
    size_t best = list->count;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        ssize_t length = readlinkat(dirfd(folder), entry->d_name, target, sizeof target - 1);
        target[length > 0 ? length : 0] = '\0';
        uint64_t inode = proc_socket_inode(target);
        for (size_t i = 0; inode && i < best; i++)
            if (list->items[i].inode == inode && (!port || list->items[i].port == port))
                best = i;
    }
    closedir(folder);
    return best < list->count ? &list->items[best] : NULL;
}

void listeners_free(struct listeners *list)
{
    free(list->items);
    *list = (struct listeners){0};
}
