/* One @reboot line in the account's crontab. The rest of that table is the user's, and is written
 * back only if it could be read whole. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/launcher/boot.h"
#include "lib/files.h"
#include "lib/paths.h"
#include "lib/text.h"

#define WHEN "@reboot "

/* A home on NFS may be mounted after cron has started. The table may set any SHELL. */
static const char awaiting[] =
    "for i in 1 2 3 4 5 6 7 8 9; do [ -e \"$0\" ] && exec /bin/sh \"$0\"; sleep 20; done";

static void add_line(struct buf *out, const struct boot_entry *entry)
{
    struct buf command = {0};
    text_quotef(&command, "/bin/sh -c %s %s %s", awaiting, entry->script, entry->mark);
    buf_add_text(out, WHEN);
    for (const char *at = command.data; *at; at++) {
        if (*at == '%') /* cron would end the command there */
            buf_add_char(out, '\\');
        buf_add_char(out, *at);
    }
    buf_add_char(out, '\n');
    buf_free(&command);
}

static bool is_ours(const char *line, size_t length, const struct boot_entry *entry)
{
    char *text = xstrndup(line, length - (line[length - 1] == '\n'));
    bool is = text_starts_with(text, WHEN) && text_ends_with(text, entry->mark);
    free(text);
    return is;
}

void boot_cron_edit(struct buf *out, const struct buf *table, const struct boot_entry *entry,
                    bool has_line)
{
    bool lacks_line = has_line;
    for (size_t at = 0, length; at < table->length; at += length) {
        const char *line = table->data + at, *end = memchr(line, '\n', table->length - at);
        length = end ? (size_t)(end - line) + 1 : table->length - at;
        if (!is_ours(line, length, entry)) {
            buf_add(out, line, length);
        } else if (lacks_line) {
            add_line(out, entry);
            lacks_line = false;
        }
    }
    if (lacks_line && out->length && out->data[out->length - 1] != '\n')
        buf_add_char(out, '\n');
    if (lacks_line)
        add_line(out, entry);
}

/* crontab fails alike for an account that has no table and for one that it cannot read, so only its
 * words tell. They are those of Vixie's cron and cronie, and of BusyBox. */
static int read_table(struct buf *table, struct error *error)
{
    struct error failure;
    if (boot_run((const char *[]){"crontab", "-l", NULL}, table, &failure) == 0)
        return 0;
    bool has_none = strstr(failure.text, "no crontab for") ||
                    (strstr(failure.text, "can't open") && strstr(failure.text, "No such file"));
    return has_none && !table->length ? 0
                                      : error_set(error, "`crontab -l` failed: %s", failure.text);
}

static int write_table(const struct buf *table, struct error *error)
{
    if (!table->length)
        return boot_run((const char *[]){"crontab", "-r", NULL}, NULL, error);
    char *path = paths_account("crontab.new", error);
    bool is_written = path && file_replace(path, table->data, table->length, 0600, error) == 0 &&
                      boot_run((const char *[]){"crontab", path, NULL}, NULL, error) == 0;
    if (path)
        unlink(path);
    free(path);
    return is_written ? 0 : error_prefix(error, "crontab did not take the table");
}

static int change(const struct boot_entry *entry, bool has_line, struct error *error)
{
    struct buf before = {0}, after = {0};
    char *path = paths_account("crontab.lock", error); /* against our other clusters */
    int lock = path ? file_lock(path, true, error) : -1;
    int result = lock < 0 ? -1 : read_table(&before, error);
    boot_cron_edit(&after, &before, entry, has_line);
    if (result == 0 && (after.length != before.length ||
                        memcmp(buf_text(&after), buf_text(&before), after.length) != 0))
        result = write_table(&after, error);
    file_close(lock);
    free(path);
    buf_free(&before);
    buf_free(&after);
    return result;
}

/* Where /proc hides other users' processes, the file that the daemon writes has to do. */
static bool is_cron_running(void)
{
    static const char *const names[] = {"cron\n", "crond\n"};
    struct strv pids = {0};
    bool is =
        !file_exists("/proc/1") && (file_exists("/run/crond.pid") || file_exists("/run/cron.pid"));
    folder_list("/proc", &pids, &(struct error){0});
    for (size_t i = 0; i < pids.count && !is; i++) {
        if (!isdigit((unsigned char)*pids.items[i]))
            continue;
        char *name = file_peek("/proc/%s/comm", pids.items[i]);
        is = text_is_among(name, names, ARRAY_COUNT(names));
        free(name);
    }
    strv_free(&pids);
    return is;
}

int boot_cron_add(const struct boot_entry *entry, struct error *error)
{
    return is_cron_running() ? change(entry, true, error)
                             : error_set(error, "cron does not run there");
}

int boot_cron_remove(const struct boot_entry *entry, struct error *error)
{
    return change(entry, false, error);
}
