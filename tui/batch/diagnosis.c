#include "tui/batch/diagnosis.h"

#include <stdlib.h>
#include <string.h>

#include "core/protocol/node_name.h"
#include "lib/json.h"
#include "lib/text.h"

#define MARK "raytop-doctor "

/* Ray stops spilling objects to a disk that is 95% full. */
enum { SKEW_MS = 2000, LOW_DISK_KIB = 1 << 20, FULL_DISK_KIB = 100 << 10, FULL_PERCENT = 95 };

const char diagnosis_machine_script[] =
    "echo \"" MARK "clock $(date +%s)\"; "
    "for place in \"home $HOME\" 'tmp /tmp'; do df -Pk \"${place#* }\" | tail -n 1 | "
    "{ read -r _ _ used free _ && echo \"" MARK "${place%% *} $used $free\"; }; done; :";

const char diagnosis_software_script[] =
    "echo; python=$(command -v python || command -v python3) && "
    "echo \"" MARK "Python $(\"$python\" -V 2>&1 | cut -d' ' -f2)\"; "
    "command -v ray >/dev/null && "
    "echo \"" MARK "Ray $(ray --version 2>/dev/null | sed -n 's/.*version //p')\"; :";

void finding_add(json_t *findings, const char *check, const char *node, enum finding_level level,
                 const char *mend, const char *format, ...)
{
    static const char *const levels[] = {"ok", "warning", "problem"};
    va_list args;
    va_start(args, format);
    char *text = xvasprintf(format, args);
    va_end(args);
    json_t *finding = json_pack("{ssss}", "check", check, "level", levels[level]);
    json_set_text(finding, "node", node);
    json_set_text(finding, "text", text);
    json_set_text(finding, "mend", mend);
    json_array_append_new(findings, finding);
    free(text);
}

/* Empty if the node did not say. */
static struct label fact(const struct readout *readout, const char *key)
{
    struct label value = {0};
    char *opening = xasprintf(MARK "%s ", key);
    const char *at = strstr(readout->output, opening);
    if (at) {
        at += strlen(opening);
        size_t length = strcspn(at, "\r\n");
        memcpy(value.text, at, length < sizeof value.text ? length : sizeof value.text - 1);
    }
    free(opening);
    return value;
}

struct span {
    int64_t low_ms, high_ms;
};

/* How far ahead of this machine's the node's clock may be. It was read, in whole seconds, at some
 * time between the question and the answer; so a slow link widens the span and raises no alarm. */
static bool clock_offset(const struct readout *readout, struct span *span)
{
    int64_t seconds;
    if (!text_parse_int(fact(readout, "clock").text, &seconds) || seconds < 0 ||
        seconds > INT64_MAX / 4000)
        return false;
    *span = (struct span){seconds * 1000 - readout->answered_ms,
                          (seconds + 1) * 1000 - readout->asked_ms};
    return true;
}

static void compare_clock(json_t *findings, const char *node, struct span span, struct span head)
{
    int64_t ahead_ms = span.low_ms - head.high_ms, behind_ms = head.low_ms - span.high_ms;
    if (ahead_ms > SKEW_MS || behind_ms > SKEW_MS)
        finding_add(findings, "clocks", node, node ? FINDING_PROBLEM : FINDING_WARNING,
                    "turn time synchronisation on, on both: sudo timedatectl set-ntp true",
                    "%s clock is at least %s %s the head's", node ? "its" : "this machine's",
                    text_duration(ahead_ms > 0 ? ahead_ms : behind_ms).text,
                    ahead_ms > 0 ? "ahead of" : "behind");
}

void diagnose_clocks(json_t *findings, const struct readout *readouts, size_t count)
{
    size_t before = json_array_size(findings);
    struct span head, span;
    for (size_t i = 0; i < count; i++) {
        if (!clock_offset(&readouts[i], &span))
            finding_add(findings, "clocks", readouts[i].node, FINDING_WARNING, "install coreutils",
                        "`date` does not tell the time");
        else if (clock_offset(readouts, &head))
            compare_clock(findings, i ? readouts[i].node : NULL, i ? span : (struct span){0}, head);
    }
    if (before == json_array_size(findings))
        finding_add(findings, "clocks", NULL, FINDING_OK, NULL,
                    "they agree to within a few seconds");
}

/* Returns the free space in KiB. */
static int64_t judge_disk(json_t *findings, const struct readout *readout, const char *key,
                          const char *name)
{
    struct label numbers = fact(readout, key);
    char *second = numbers.text;
    int64_t used, room;
    if (!text_parse_int(strsep(&second, " "), &used) || !second || !text_parse_int(second, &room)) {
        finding_add(findings, "disk", readout->node, FINDING_WARNING,
                    "check that it exists, and that no mount hangs", "`df` says nothing of %s",
                    name);
        return INT64_MAX;
    }
    int percent = (int)(100.0 * (double)used / ((double)used + (double)room + 1));
    if (room < LOW_DISK_KIB || percent >= FULL_PERCENT)
        finding_add(findings, "disk", readout->node,
                    room < FULL_DISK_KIB ? FINDING_PROBLEM : FINDING_WARNING,
                    "remove files or enlarge the disk; `du -xh | sort -h` finds the large ones",
                    "%s is %d%% full, with %s free", name, percent, text_bytes(room * 1024).text);
    return room;
}

void diagnose_disks(json_t *findings, const struct readout *readouts, size_t count)
{
    size_t before = json_array_size(findings);
    int64_t least = INT64_MAX;
    for (size_t i = 0; i < count; i++) {
        int64_t home = judge_disk(findings, &readouts[i], "home", "the home directory's disk");
        int64_t tmp = judge_disk(findings, &readouts[i], "tmp", "/tmp");
        least = home < least ? home : least;
        least = tmp < least ? tmp : least;
    }
    if (count && before == json_array_size(findings))
        finding_add(findings, "disk", NULL, FINDING_OK, NULL, "every node has at least %s free",
                    text_bytes(least * 1024).text);
}

static const char *or_none(const char *version)
{
    return *version ? version : "(none)";
}

void diagnose_versions(json_t *findings, const struct readout *readouts, size_t count,
                       bool runs_ray)
{
    static const char *const programs[] = {"Python", "Ray"};
    size_t before = json_array_size(findings);
    if (!count)
        return;
    if (runs_ray && !*fact(readouts, "Ray").text)
        finding_add(findings, "versions", readouts->node, FINDING_WARNING,
                    "put its environment on PATH in ~/.bashrc",
                    "a login shell finds no working `ray`");
    for (size_t p = 0; p < ARRAY_COUNT(programs); p++) {
        struct label head = fact(readouts, programs[p]);
        for (size_t i = 1; i < count; i++) {
            struct label own = fact(&readouts[i], programs[p]);
            /* Where a login shell has no Ray, the start commands take it from elsewhere. */
            bool is_used = runs_ray && *fact(readouts, "Ray").text;
            if (!text_equal(own.text, head.text))
                finding_add(findings, "versions", readouts[i].node,
                            is_used ? FINDING_PROBLEM : FINDING_WARNING,
                            "pin one version in setup_commands, then run `raytop up`",
                            "it has %s %s and the head %s", programs[p], or_none(own.text),
                            or_none(head.text));
        }
    }
    if (before == json_array_size(findings))
        finding_add(findings, "versions", NULL, FINDING_OK, NULL,
                    "Python %s and Ray %s on every node", or_none(fact(readouts, "Python").text),
                    or_none(fact(readouts, "Ray").text));
}

static void pass_on(json_t *findings, const json_t *status, const char *code, const char *check,
                    enum finding_level level)
{
    size_t i, at;
    json_t *warning, *node;
    json_array_foreach (json_object_get(status, "warnings"), i, warning) {
        const char *text = json_get_text(warning, "text", ""), *unhealthy = NULL;
        json_array_foreach (json_object_get(status, "nodes"), at, node)
            if (json_has_text(node, "failure", text))
                unhealthy = row_own_name(node);
        if (json_has_text(warning, "code", code))
            finding_add(findings, check, unhealthy, unhealthy ? FINDING_PROBLEM : level, NULL, "%s",
                        text);
    }
}

void diagnose_ray(json_t *findings, const json_t *status)
{
    size_t before = json_array_size(findings);
    const json_t *head = json_array_get(json_object_get(status, "nodes"), 0);
    pass_on(findings, status, "ray_broken", "ray", FINDING_WARNING);
    pass_on(findings, status, "stale", "ray", FINDING_WARNING);
    if (before == json_array_size(findings) && row_is_up(head) &&
        !json_has_text(head, "state", "unhealthy"))
        finding_add(
            findings, "ray", NULL, FINDING_OK, NULL,
            "its GCS and dashboard work, and so do the raylet and agents of each healthy node");
}

void diagnose_gpus(json_t *findings, const json_t *status)
{
    pass_on(findings, status, "gpus_missing", "gpus", FINDING_PROBLEM);
    pass_on(findings, status, "gpus_unread", "gpus", FINDING_WARNING);
    pass_on(findings, status, "gpus_unused", "gpus", FINDING_WARNING);
    pass_on(findings, status, "gpu_broken", "gpus", FINDING_WARNING);
}

void diagnose_logins(json_t *findings, const json_t *status)
{
    pass_on(findings, status, "ends_with_login", "ssh", FINDING_WARNING);
}
