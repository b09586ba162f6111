/* The keys that open a new machine, and what becomes of one that nobody opens. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/files.h"
#include "lib/text.h"
#include "providers/cloud/backend.h"
#include "providers/transport/ssh/keys.h"
#include "providers/transport/ssh/target.h"

#define MADE_COMMENT "made-by-raytop"

enum { KEY_MAX_BYTES = 64 << 10, GUARD_PERIOD_S = 30 };

const char *login_user(const struct cloud *cloud)
{
    const char *user = cloud_config(cloud)->auth.ssh_user;
    return user ? user : "ubuntu";
}

int login_port(const struct cloud *cloud)
{
    int port = cloud_config(cloud)->auth.ssh_port;
    return port ? port : SSH_DEFAULT_PORT;
}

static char *own_key_path(const char *leaf, const char *suffix)
{
    char *short_path = xasprintf("~/.ssh/%s%s", leaf, suffix),
         *path = path_expand(short_path, NULL);
    free(short_path);
    return path;
}

static int make_key(const struct cloud *cloud, const char *path, struct error *error)
{
    char *folder = path_parent(path), *public_path = xasprintf("%s.pub", path);
    char *secret = NULL, *line = NULL;
    bool is_made = folder_make(folder, error) == 0 &&
                   ssh_key_generate(MADE_COMMENT, &secret, &line, error) == 0 &&
                   file_replace(public_path, line, strlen(line), 0644, error) == 0 &&
                   file_replace(path, secret, strlen(secret), 0600, error) == 0;
    if (is_made)
        cloud_say(cloud, "Made the SSH key %s", path);
    free(line);
    free(secret);
    free(public_path);
    free(folder);
    return is_made ? 0 : -1;
}

static int read_public_file(const char *path, struct buf *line, struct error *error)
{
    if (file_read(path, KEY_MAX_BYTES, line, error) < 0)
        return -1;
    buf_truncate(line, strcspn(buf_text(line), "\r\n"));
    if (!strstr(buf_text(line), " AAAA"))
        return error_set(error, "%s is not an OpenSSH public key", path);
    return 0;
}

/* A key pair that the cloud already has needs no public half, so doing without is no failure. */
static int find_public(const struct cloud *cloud, const char *path, struct buf *line,
                       struct error *error)
{
    const char *named = cloud_config(cloud)->auth.ssh_public_key;
    if (named)
        return read_public_file(named, line, error);
    char *key = ssh_key_public_of(path, error);
    if (key)
        buf_add_text(line, key);
    else
        cloud_say(cloud, "warning: %s", error->text);
    free(key);
    return 0;
}

int login_prepare(const struct cloud *cloud, const char *leaf, json_t *facts, struct error *error)
{
    const struct config *config = cloud_config(cloud);
    const char *named = config->auth.ssh_private_key;
    struct buf line = {0};
    if (!named && config->auth.ssh_public_key) { /* its other half is for ssh-agent to give */
        int result = read_public_file(config->auth.ssh_public_key, &line, error);
        json_set_text(facts, "ssh_public_key", buf_text(&line));
        buf_free(&line);
        return result;
    }
    char *path = named ? xstrdup(named) : own_key_path(leaf, "");
    bool is_ready = (named || file_exists(path) || make_key(cloud, path, error) == 0) &&
                    find_public(cloud, path, &line, error) == 0;
    json_set_text(facts, "ssh_private_key", path);
    if (line.length)
        json_set_text(facts, "ssh_public_key", line.data);
    buf_free(&line);
    free(path);
    return is_ready ? 0 : -1;
}

void login_purge(const struct cloud *cloud, const char *leaf)
{
    char *path = own_key_path(leaf, ""), *public_path = own_key_path(leaf, ".pub");
    struct buf line = {0};
    if (read_public_file(public_path, &line, &(struct error){0}) == 0 &&
        text_ends_with(line.data, " " MADE_COMMENT) && unlink(path) == 0) {
        unlink(public_path);
        cloud_say(cloud, "Removed the SSH key %s", path);
    }
    buf_free(&line);
    free(public_path);
    free(path);
}

void login_keys(const struct cloud *cloud, struct strv *keys)
{
    const struct provider_options *options = &cloud->provider.options;
    const char *users = json_get_text(options->facts, "ssh_public_key", NULL);
    if (users)
        strv_add(keys, users);
    if (options->public_key)
        strv_add(keys, options->public_key);
}

/* The agent takes over once it runs, and before that the head is logged in. The brackets keep the
 * patterns from finding themselves. $1 is the command, $2 the timeout and $3 the period. */
static const char guard[] =
    "alone=0\n"
    "while sleep $3; do\n"
    "  alone=$((alone + $3))\n"
    "  grep -qs -e 'raytop-nod[e]' -e '^ssh[d].*@' /proc/[0-9]*/cmdline && alone=0\n"
    "  for file in /proc/[0-9]*/root" PROVIDER_ORPHAN_FILE "; do\n"
    "    [ -e $file ] && rm -f $file && alone=$2\n"
    "  done\n"
    "  [ $alone -lt $2 ] || { alone=0; sh -c \"$1\"; }\n"
    "done";

void login_add_guard(const struct cloud *cloud, struct buf *script)
{
    const struct config *config = cloud_config(cloud);
    int64_t timeout_s = (config->orphan_timeout_ms + 999) / 1000;
    text_quotef(script, "setsid sh -c %s guard %s", guard, config->orphan_command);
    buf_printf(script, " %" PRId64 " %" PRId64 " </dev/null >/dev/null 2>&1 &\n", timeout_s,
               timeout_s < GUARD_PERIOD_S ? timeout_s : GUARD_PERIOD_S);
}
