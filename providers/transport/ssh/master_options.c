/* A master's command line. What stands there wins over ~/.ssh/config, so it holds only what the
 * cluster file says and what raytop depends on. */
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "lib/files.h"
#include "lib/text.h"
#include "providers/transport/ssh/master.h"

enum { DEFAULT_SILENCE_MS = 75000, KEEP_ALIVES = 4 };

/* With AES instructions, OpenSSH's first choice costs several times what this does. */
#define CHEAP_CIPHER "aes256-gcm@openssh.com"

/* The local command runs once the socket listens. */
static const char *const for_every_master[] = {"-MN",
                                               "-oControlPersist=no",
                                               "-oPermitLocalCommand=yes",
                                               "-oLocalCommand=echo",
                                               "-oLogLevel=INFO",
                                               "-oRemoteCommand=none",
                                               "-oHashKnownHosts=no",
                                               "-oUpdateHostKeys=no",
                                               "-oCheckHostIP=no",
                                               NULL};

static const char *const when_isolated[] = {"-F/dev/null", "-oIdentitiesOnly=yes",
                                            "-oIdentityAgent=none",
                                            "-oGlobalKnownHostsFile=/dev/null", NULL};

/* Appends `text` so that ssh takes none of it for a token; as a word, it is in quotes too. */
static void add_literal(struct buf *out, const char *text, bool as_word)
{
    buf_add_text(out, as_word ? "\"" : "");
    for (; *text; text++) {
        if (*text == '%')
            buf_add_char(out, '%');
        else if (as_word && strchr("\"\\", *text))
            buf_add_char(out, '\\');
        buf_add_char(out, *text);
    }
    buf_add_text(out, as_word ? "\" " : "");
}

static void add_option(struct strv *argv, const char *name, const char *value, bool as_word)
{
    struct buf option = {0};
    buf_printf(&option, "-o%s=", name);
    add_literal(&option, value, as_word);
    strv_add_owned(argv, buf_take(&option));
}

/* Takes over `text`. Returns the file's path, which the caller frees. */
static char *write_file(const struct ssh_master *master, const char *leaf, char *text,
                        struct error *error)
{
    char *path = ssh_master_path(master, leaf);
    if (file_replace_unsynced(path, text, strlen(text), 0600, error) < 0)
        xstrset(&path, NULL);
    free(text);
    return path;
}

/* A named key would take the place of the default ones, so those are named after it. */
static void add_identities(struct strv *argv, const struct ssh_login *login)
{
    const struct strv *named = &login->options->target->identities;
    if (login->options->target->agent)
        add_option(argv, "IdentityAgent", login->options->target->agent, true);
    for (size_t i = 0; i < named->count; i++)
        add_option(argv, "IdentityFile", named->items[i], true);
    for (size_t i = 0; named->count && i < login->settings->identities.count; i++)
        strv_addf(argv, "-oIdentityFile=\"%s\"", login->settings->identities.items[i]);
}

static int pin_host_key(struct strv *argv, const struct ssh_master *master, const char *key,
                        struct error *error)
{
    char *path = write_file(master, "known_hosts", xasprintf("* %s\n", key), error);
    if (!path)
        return -1;
    strv_add(argv, "-oStrictHostKeyChecking=yes");
    strv_addf(argv, "-oUserKnownHostsFile=%s", path);
    free(path);
    return 0;
}

/* ssh looks in every file, and records a new host in the first. */
static int add_known_hosts(struct strv *argv, const struct ssh_login *login, struct error *error)
{
    const struct ssh_target *target = login->options->target;
    const struct ssh_settings *settings = login->settings;
    const char *alias = target->instance_id ? target->instance_id : target->host_key_alias;
    if (alias)
        strv_addf(argv, "-oHostKeyAlias=%s", alias);
    if (!settings->refuses_new_hosts || target->instance_id)
        strv_add(argv, "-oStrictHostKeyChecking=accept-new");
    struct buf files = {0};
    buf_add_text(&files, "-oUserKnownHostsFile=");
    add_literal(&files, target->record_in, true);
    for (size_t i = 0; i < target->known_hosts.count; i++)
        add_literal(&files, target->known_hosts.items[i], true);
    add_literal(&files, settings->known_hosts ? settings->known_hosts : "", false);
    strv_add_owned(argv, buf_take(&files));
    char *folder = path_parent(target->record_in);
    int result = folder_make(folder, error);
    free(folder);
    return result;
}

/* ssh shows the key to its KnownHostsCommand. Ours notes it, and passes on to the user's. */
static void add_host_key_note(struct strv *argv, const struct ssh_master *master,
                              const char *users_command)
{
    strv_addf(argv,
              "-oKnownHostsCommand=/bin/sh -c 'echo $1 >$0; shift; exec \"$@\"' %s/host_key %%K %s",
              master->folder, users_command ? users_command : "");
}

/* Of all our options, ssh passes only -F on to a jump host's ssh. This file adds what such a host
 * gets unless the user says otherwise: raytop's known hosts, the file's key, and a master, so that
 * the head and the workers behind it share one login there. */
static int add_jump_config(struct strv *argv, const struct ssh_master *master,
                           const struct ssh_target *target, struct error *error)
{
    static const char *const default_keys[] = {"rsa", "ecdsa", "ecdsa_sk", "ed25519", "ed25519_sk"};
    const struct passwd *account = getpwuid(getuid());
    struct buf text = {0};
    buf_printf(&text,
               "Include \"%s/.ssh/config\"\nInclude /etc/ssh/ssh_config\n"
               "ControlMaster auto\nControlPersist 1\nServerAliveInterval 20\n"
               "ControlPath %.*s/%%C\nStrictHostKeyChecking accept-new\nUserKnownHostsFile ",
               account ? account->pw_dir : "", (int)(strrchr(master->folder, '/') - master->folder),
               master->folder);
    add_literal(&text, target->record_in, true);
    buf_add_text(&text, "~/.ssh/known_hosts ~/.ssh/known_hosts2\n");
    for (size_t i = 0; i < target->identities.count; i++) {
        buf_add_text(&text, "\nIdentityFile ");
        add_literal(&text, target->identities.items[i], true);
    }
    for (size_t i = 0; target->identities.count && i < ARRAY_COUNT(default_keys); i++)
        buf_printf(&text, "\nIdentityFile ~/.ssh/id_%s", default_keys[i]);
    char *path = write_file(master, "config", buf_take(&text), error);
    if (!path)
        return -1;
    strv_addf(argv, "-F%s", path);
    if (target->proxy_jump)
        strv_addf(argv, "-J%s", target->proxy_jump);
    free(path);
    return 0;
}

static int add_proxy(struct strv *argv, const struct ssh_master *master,
                     const struct ssh_login *login, struct error *error)
{
    struct ssh_target resolved = *login->options->target;
    resolved.host = login->settings->host;
    resolved.user = login->settings->user;
    resolved.port = login->settings->port;
    struct buf line = {0};
    if (login->through_socket) {
        char *destination = xasprintf("[%s]:%d", resolved.host, resolved.port);
        ssh_master_add_client(&line, login->through_socket);
        text_quotef(&line, " -W %s master", destination);
        free(destination);
    } else if (resolved.proxy_command && ssh_target_add_proxy_line(&line, &resolved, error) < 0) {
        buf_free(&line);
        return -1;
    } else if (!resolved.proxy_command) {
        return login->settings->has_jump ? add_jump_config(argv, master, &resolved, error) : 0;
    }
    add_option(argv, "ProxyCommand", line.data, false);
    buf_free(&line);
    return 0;
}

/* ssh would count the time that a proxy spends on its own login, questions included. */
static void add_time_limits(struct strv *argv, const struct ssh_login *login)
{
    const struct openssh_options *options = login->options;
    int silence_ms = options->silence_ms ? options->silence_ms : DEFAULT_SILENCE_MS;
    int interval_ms = silence_ms / (KEEP_ALIVES + 1);
    strv_addf(argv, "-oServerAliveInterval=%d", (interval_ms + 999) / 1000);
    strv_addf(argv, "-oServerAliveCountMax=%d", KEEP_ALIVES);
    if (login->through_socket || !login->settings->has_proxy)
        strv_addf(argv, "-oConnectTimeout=%d", (options->connect_ms + 999) / 1000);
}

/* OpenSSH's post-quantum exchange takes five times as long as all the rest of a login. */
static void prefer_cheap_key_exchange(struct strv *argv, const char *allowed)
{
    static const char *const cheapest[] = {",ecdh-sha2-nistp256,", ",curve25519-sha256,"};
    char *list = xasprintf(",%s,", allowed ? allowed : "");
    for (size_t i = 0; i < ARRAY_COUNT(cheapest); i++) {
        if (strstr(list, cheapest[i])) {
            strv_addf(argv, "-oKexAlgorithms=%s%s", cheapest[i] + 1, allowed);
            break;
        }
    }
    free(list);
}

static bool has_aes_instructions(void)
{
#if defined(__x86_64__)
    return __builtin_cpu_supports("aes");
#elif defined(__aarch64__)
    return getauxval(AT_HWCAP) & HWCAP_AES;
#else
    return false;
#endif
}

/* Any list but OpenSSH's own, before version 10 or since, is the user's choice. */
static void prefer_cheap_cipher(struct strv *argv, const char *allowed)
{
    static const char *const defaults[] = {
        "chacha20-poly1305@openssh.com,aes128-ctr,aes192-ctr,aes256-ctr,"
        "aes128-gcm@openssh.com,aes256-gcm@openssh.com",
        "chacha20-poly1305@openssh.com,aes128-gcm@openssh.com,aes256-gcm@openssh.com,"
        "aes128-ctr,aes192-ctr,aes256-ctr"};
    for (size_t i = 0; i < ARRAY_COUNT(defaults); i++)
        if (text_equal(allowed, defaults[i]) && has_aes_instructions())
            strv_addf(argv, "-oCiphers=" CHEAP_CIPHER ",%s", allowed);
}

/* The key exchange is the one that libssh2 uses for the same host's tunnel. */
static void add_forward(struct strv *argv, const char *forward)
{
    if (!forward) {
        strv_add(argv, "-oClearAllForwardings=yes");
        return;
    }
    strv_addf(argv, "-R%s", forward);
    strv_add(argv, "-oExitOnForwardFailure=yes");
    strv_add(argv, "-oKexAlgorithms=^curve25519-sha256");
    if (has_aes_instructions())
        strv_add(argv, "-oCiphers=^" CHEAP_CIPHER);
}

int ssh_master_add_options(struct strv *argv, const struct ssh_master *master,
                           const struct ssh_login *login, struct error *error)
{
    const struct openssh_options *options = login->options;
    const struct ssh_target *target = options->target;
    strv_add_all(argv, (char *const *)for_every_master);
    strv_addf(argv, "-S%s/socket", master->folder);
    if (options->is_isolated)
        strv_add_all(argv, (char *const *)when_isolated);
    if (!options->prompter)
        strv_add(argv, "-oBatchMode=yes");
    if (login->is_only_for_host_key)
        strv_add(argv, "-oPreferredAuthentications=none");
    if (target->instance_id) /* a machine that is booting lacks our key for a while */
        strv_add(argv, "-oPasswordAuthentication=no");
    if (options->is_brief)
        prefer_cheap_key_exchange(argv, login->settings->key_exchanges);
    prefer_cheap_cipher(argv, login->settings->ciphers);
    add_forward(argv, options->remote_forward);
    if (options->learns_host_key)
        add_host_key_note(argv, master, login->settings->known_hosts_command);
    add_identities(argv, login);
    add_time_limits(argv, login);
    if ((target->host_key ? pin_host_key(argv, master, target->host_key, error)
                          : add_known_hosts(argv, login, error)) < 0 ||
        add_proxy(argv, master, login, error) < 0)
        return -1;
    ssh_target_add_arguments(argv, target);
    return 0;
}

/* Where the master refuses, ssh would log in for itself. The proxy command stops that. */
void ssh_master_add_client(struct buf *line, const char *socket)
{
    struct buf path = {0};
    add_literal(&path, socket, false);
    text_quotef(line,
                "ssh -F/dev/null -enone -oProxyCommand=\"sh -c 'echo its sshd allows no "
                "more commands at once: see MaxSessions there >&2'\" -S %s",
                path.data);
    buf_free(&path);
}
