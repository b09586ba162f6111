/* What `up` and `down` ask of boot.h, wherever the head is, and what they say of it. */
#include "core/launcher/boot.h"
#include "core/launcher/launcher.h"

enum { ANSWER_MS = 90000 }; /* loginctl waits 25 s for a bus that does not answer */

static json_t *ask(struct launcher *launcher, bool is_wanted, struct error *error)
{
    bool is_on_cloud = launcher_traits(launcher)->has_account;
    if (!launcher->is_head_elsewhere)
        return is_wanted ? boot_arrange(launcher->name, is_on_cloud) : boot_remove(launcher->name);
    json_t *question = json_pack("{sbsb}", "wanted", is_wanted, "cloud", is_on_cloud);
    json_t *answer = head_shell_ask(launcher, "boot", question, ANSWER_MS, error);
    json_decref(question);
    return answer;
}

void head_cancel_boot(struct launcher *launcher)
{
    if (launcher_traits(launcher)->shares_host)
        return;
    /* A head of release 0.1.0 has no such verb, and nothing to remove. */
    struct error error;
    json_t *answer = ask(launcher, false, &error);
    const char *problem = answer                      ? json_get_text(answer, "problem", NULL)
                          : error.kind != ERROR_USAGE ? error.text
                                                      : NULL;
    if (problem)
        progress_say(&launcher->progress,
                     "warning: what starts the core at boot was not all removed from the head: %s",
                     problem);
    json_decref(answer);
}

static void say_arranged(struct progress *progress, const json_t *answer)
{
    progress_say(progress, "After a reboot the head starts its core by itself, through %s%s",
                 json_get_text(answer, "way", ""),
                 json_get_bool(answer, "lingers") ? "; lingering is now on for the account" : "");
}

static void say_not_arranged(struct progress *progress, const json_t *answer, const char *problem)
{
    progress_say(progress,
                 "If the head reboots, its queue waits for the next raytop command: %s. To have it "
                 "go on by itself, %s, and run `raytop up` again",
                 problem,
                 json_get_bool(answer, "has_systemd")
                     ? "run `sudo loginctl enable-linger $USER` there"
                     : "let the account use cron there");
}

/* Processes on somebody's own machine are for trying things, and should not come back unasked. */
void head_arrange_boot(struct launcher *launcher)
{
    if (launcher_traits(launcher)->shares_host || !launcher->config->starts_at_boot) {
        head_cancel_boot(launcher);
        return;
    }
    struct error error;
    json_t *answer = ask(launcher, true, &error);
    const char *problem = answer ? json_get_text(answer, "problem", NULL) : error.text;
    if (problem)
        say_not_arranged(&launcher->progress, answer, problem);
    else
        say_arranged(&launcher->progress, answer);
    json_decref(answer);
}
