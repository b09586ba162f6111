/* `raytop connect`: finds the cluster that runs on a head, and makes it known on this machine. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "config/config.h"
#include "core/launcher/link/host_shell.h"
#include "core/launcher/link/link.h"
#include "core/protocol/names.h"
#include "lib/files.h"
#include "lib/json.h"
#include "lib/text.h"

#define OWNER_LABEL "raytop-user="

static const char find_cards[] =
    "echo; echo \"" OWNER_LABEL "${RAYTOP_USER-}\"; cat /tmp/raytop-$(id -u)/*/" CORE_CARD "; true";

enum { CARDS_MAX_BYTES = 1 << 20 };

static void on_cards(void *data, const char *bytes, size_t length, bool is_stderr)
{
    struct buf *output = data;
    if (!is_stderr && output->length < CARDS_MAX_BYTES)
        buf_add(output, bytes, length);
}

static json_t *choose_card(char *output, const char *head, const char *wanted, struct error *error)
{
    json_t *chosen = NULL;
    struct strv names = {0};
    for (const char *line; (line = strsep(&output, "\n"));) {
        json_t *card = json_loads(line, 0, NULL);
        const char *name = json_get_text(card, "name", "");
        if (!config_name_fault(name)) { /* it becomes the name of a folder here */
            strv_add(&names, name);
            if (!chosen && (!*wanted || text_equal(name, wanted)))
                chosen = json_incref(card);
        }
        json_decref(card);
    }
    char *list = strv_join(&names, ", ");
    if (!names.count) {
        error_format(error, ERROR_UNREACHABLE,
                     "no cluster has its head at %s; check the address, and the user that "
                     "`raytop access add` printed",
                     head);
    } else if (!chosen || (!*wanted && names.count > 1)) {
        error_format(error, ERROR_USAGE, "choose with --name among the clusters at %s: %s", head,
                     list);
        json_decref(chosen);
        chosen = NULL;
    }
    free(list);
    strv_free(&names);
    return chosen;
}

/* See core/head/exec/key_owner.h. */
static char *find_owner(const char *output)
{
    const char *label = strstr(output, "\n" OWNER_LABEL);
    const char *name = label ? label + strlen("\n" OWNER_LABEL) : "";
    size_t length = strcspn(name, "\r\n");
    return length ? xstrndup(name, length) : NULL;
}

/* A cluster that was launched from here keeps its record, which `up` and `down` depend on. */
static int join(const json_t *card, struct cluster_record *joined,
                const struct ssh_prompter *prompter, struct error *error)
{
    joined->name = xstrdup(json_get_text(card, "name", ""));
    joined->id = xstrdup(json_get_text(card, "id", ""));
    joined->head.home = json_bytes(json_object_get(card, "home"));
    joined->head.program = json_bytes(json_object_get(card, "program"));
    struct cluster_record known;
    if (cluster_record_read(&known, joined->name, error) < 0)
        return -1;
    bool is_own = known.is_up && !known.is_joined, is_same = text_equal(known.id, joined->id);
    cluster_record_clear(&known);
    if (is_own && !is_same)
        return error_set(error,
                         "another cluster named %s was launched from this machine and is up; take "
                         "it down, or set RAYTOP_HOME to a new directory for this one",
                         joined->name);
    if (is_own)
        return 0;
    return cluster_record_write(joined, error) < 0 ? -1 : link_start(joined->name, prompter, error);
}

/* `address` is [USER@]HOST[:PORT], and `key` may be empty. */
static int read_head(struct cluster_head *head, const char *address, const char *key,
                     struct error *error)
{
    if (ssh_target_parse(&head->login, address, error) < 0)
        return -1;
    if (*key)
        strv_add_owned(&head->login.identities, path_expand(key, NULL));
    struct ssh_settings settings = {0};
    int result = ssh_settings_read(&settings, &head->login, error);
    head->address = xstrdup(settings.host);
    head->port = settings.port;
    ssh_settings_clear(&settings);
    return result;
}

static int find_and_join(struct cluster_record *record, char **argv, struct error *error)
{
    const char *address = argv[1], *name = argv[2], *key = argv[3];
    struct host_shell head = {.loop = uv_default_loop(),
                              .prompter = ssh_prompter_new(*argv[4] != '\0')};
    struct buf output = {0};
    struct shell_script script = {.line = find_cards, .on_output = on_cards, .data = &output};
    json_t *card = NULL;
    if (read_head(&record->head, address, key, error) == 0 &&
        host_shell_open(&head, &record->head.login, 0, error) == 0 &&
        host_shell_run(&head, &script, NULL, error) == 0) {
        record->user = find_owner(buf_text(&output));
        card = choose_card(output.data, address, name, error);
    }
    int result = card ? join(card, record, head.prompter, error) : -1;
    json_decref(card);
    buf_free(&output);
    host_shell_close(&head);
    ssh_prompter_free(head.prompter);
    return result;
}

int connect_main(int argc, char **argv)
{
    struct error error;
    struct cluster_record record = {.is_up = true, .is_joined = true};
    int result = argc == 5 ? find_and_join(&record, argv, &error)
                           : error_usage(&error, "use `raytop connect`");
    if (result == 0 && record.user && text_is_clean(record.user))
        fprintf(stderr, "raytop: your jobs there are recorded under the name %s\n", record.user);
    if (result == 0)
        puts(record.name);
    else
        fprintf(stderr, "raytop: %s\n", error.text);
    cluster_record_clear(&record);
    return result < 0 ? (int)error.kind : 0;
}
