#include "core/launcher/boot.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "lib/blobs.h"
#include "lib/files.h"
#include "lib/paths.h"
#include "lib/spawn.h"
#include "lib/text.h"

#define SCRIPT "at-boot"
#define IN_CRONTAB "at-boot.cron" /* exists while the crontab may have our line */

/* A cloud's head also boots when `up` or `down` starts it, and they must have the first word: the
 * core of a launch that is about to be replaced would order workers. */
enum { CLOUD_DELAY_S = 120 };

int boot_run(const char *const *argv, struct buf *output, struct error *error)
{
    struct strv env = {0};
    struct buf said = {0};
    strv_add_all(&env, environ);
    strv_set_env(&env, "LC_ALL", "C");
    int status = spawn_run(&(struct spawn){.argv = (char *const *)argv, .env = env.items}, output,
                           &said, error);
    if (status > 0 && said.length)
        error_format(error, ERROR_FAILED, "%.*s", (int)strcspn(said.data, "\n"), said.data);
    else if (status > 0)
        error_format(error, ERROR_FAILED, "%s exited with status %d", argv[0], status);
    buf_free(&said);
    strv_free(&env);
    return status ? -1 : 0;
}

static struct boot_entry entry_of(const char *cluster)
{
    char *script = paths_cluster(cluster, SCRIPT);
    return (struct boot_entry){cluster, script,
                               xasprintf("raytop-%.12s", hash_bytes(script, strlen(script)).text)};
}

static void entry_free(struct boot_entry *entry)
{
    free(entry->script);
    free(entry->mark);
}

/* The store may be a Redis that is not up yet, so the script tries for ten minutes. */
static void compose(struct buf *text, const char *cluster, const char *program, bool is_on_cloud)
{
    static const char *const kept[] = {"PATH", "USER", "LANG"};
    char *home = paths_home(), *log = paths_cluster(cluster, "core/core.log");
    struct utsname host;
    uname(&host);
    buf_add_text(text, "# Starts the cluster's core after a reboot. `raytop up` writes this file,\n"
                       "# and `raytop down` removes it.\n");
    text_quotef(text, "[ \"$(uname -n)\" = %s ] || exit 0\nexport RAYTOP_HOME=%s\n", host.nodename,
                home);
    for (size_t i = 0; i < ARRAY_COUNT(kept); i++)
        if (env_value(kept[i]))
            text_quotef(text, "export %s=%s\n", kept[i], env_value(kept[i]));
    if (is_on_cloud)
        buf_printf(text, "sleep %d\n", CLOUD_DELAY_S);
    text_quotef(text,
                "tries=0\n"
                "while [ -e \"$0\" ] && [ $tries -lt 60 ]; do\n"
                "  %s core %s >>%s 2>&1 && break\n"
                "  tries=$((tries + 1)); sleep 10\n"
                "done\n",
                program, cluster, log);
    free(log);
    free(home);
}

static int write_script(const struct boot_entry *entry, bool is_on_cloud, struct error *error)
{
    if (!text_is_clean(entry->script) || strchr(entry->script, '\\'))
        return error_set(error, "neither systemd nor cron can be given the path of raytop's "
                                "directory, which holds a backslash or a control character");
    char *program = paths_program("raytopd", error);
    if (!program)
        return -1;
    struct buf text = {0};
    compose(&text, entry->cluster, program, is_on_cloud);
    int result = file_replace(entry->script, text.data, text.length, 0600, error);
    buf_free(&text);
    free(program);
    return result;
}

static int use_cron(const struct boot_entry *entry, struct error *error)
{
    char *note = paths_cluster(entry->cluster, IN_CRONTAB);
    bool was_used = file_exists(note);
    int result = was_used ? 0 : file_replace(note, "", 0, 0600, error);
    if (result == 0 && (result = boot_cron_add(entry, error)) < 0 && !was_used)
        unlink(note);
    free(note);
    return result;
}

/* The crontab of an account that never had our line is not even read. */
static int leave_cron(const struct boot_entry *entry, struct error *error)
{
    char *note = paths_cluster(entry->cluster, IN_CRONTAB);
    int result = file_exists(note) ? boot_cron_remove(entry, error) : 0;
    if (result == 0)
        unlink(note);
    free(note);
    return result;
}

/* Lingering changes the whole account, so it is turned on only where cron cannot be used. */
static int choose_way(const struct boot_entry *entry, json_t *answer, struct error *error)
{
    struct error systemd, cron, ignored;
    bool has_systemd = boot_systemd_check(&systemd) == 0;
    bool lingers = has_systemd && boot_systemd_lingers();
    if (lingers && boot_systemd_add(entry, &systemd) == 0) {
        json_set_text(answer, "way", "systemd");
        leave_cron(entry, &ignored); /* at worst both start it, and the second finds it running */
        return 0;
    }
    if (use_cron(entry, &cron) == 0) {
        json_set_text(answer, "way", "cron");
        boot_systemd_remove(entry, &ignored);
        return 0;
    }
    if (has_systemd && !lingers && boot_systemd_linger(&systemd) == 0 &&
        boot_systemd_add(entry, &systemd) == 0) {
        json_set_text(answer, "way", "systemd");
        json_set_bool(answer, "lingers", true);
        return 0;
    }
    json_set_bool(answer, "has_systemd", has_systemd);
    return error_set(error, "%s; %s", systemd.text, cron.text);
}

json_t *boot_arrange(const char *cluster, bool is_on_cloud)
{
    struct boot_entry entry = entry_of(cluster);
    struct error error;
    json_t *answer = json_object();
    if (write_script(&entry, is_on_cloud, &error) < 0 || choose_way(&entry, answer, &error) < 0)
        json_set_text(answer, "problem", error.text);
    entry_free(&entry);
    return answer;
}

json_t *boot_remove(const char *cluster)
{
    struct boot_entry entry = entry_of(cluster);
    struct error error = {0};
    json_t *answer = json_object();
    if (unlink(entry.script) < 0 && errno != ENOENT)
        error_format_errno(&error, "cannot delete %s", entry.script);
    boot_systemd_remove(&entry, &error);
    if (leave_cron(&entry, &error) < 0)
        error_format_prefix(
            &error, "the crontab keeps a line that ends in %s, and now does nothing", entry.mark);
    if (error.kind)
        json_set_text(answer, "problem", error.text);
    entry_free(&entry);
    return answer;
}
