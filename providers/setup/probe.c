#include "providers/setup/probe.h"

#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#include "lib/files.h"
#include "lib/paths.h"
#include "lib/text.h"
#include "providers/setup/programs.h"

enum { STAT_START_FIELD = 19 }; /* in /proc/PID/stat, counted from the one after the name */

/* A container or a virtual private server restarts without its kernel, so a boot is the kernel's
 * and the first process's together. */
static const char facts_line[] =
    "echo \"home=$home\"; echo \"runtime=$" PATHS_RUNTIME_VARIABLE "\"\n"
    "set -- $(uname -snm); echo \"system=$1\"; echo \"name=$2\"; echo \"machine=$3\"\n"
    "{ read -r kernel </proc/sys/kernel/random/boot_id; read -r first </proc/1/stat; } "
    "2>/dev/null\n"
    "echo \"kernel=$kernel\"; echo \"first=$first\"\n"
    "echo \"build=$home/programs/$build\"\n"
    "[ -x \"$home/programs/$build/raytop-node\" ] && echo installed=yes\n"
    "echo \"own=$(PATH=$PATH:$HOME/.local/bin:/usr/local/bin; command -v raytop-node)\"\n";

const char probe_hardware_line[] =
    "echo \"cpus=$(unset OMP_NUM_THREADS; nproc 2>/dev/null || grep "
    "-c ^processor /proc/cpuinfo)\"\n"
    "read -r _ kib _ </proc/meminfo; echo \"kib=$kib\"\n"
    "patience=50\n" PROBE_ASK_NVIDIA_SMI "echo \"gpus=$(echo \"$listed\" | grep -c ^GPU)\"\n";

static const char claim_line[] =
    "claims=$home/clusters/$cluster/" PROGRAMS_CLAIMS "\n"
    "(umask 077; mkdir -p \"$claims\" && : >\"$claims/$build\") 2>/dev/null\n";

char *probe_line(const char *cluster, const char *build, bool in_container)
{
    struct buf line = {0};
    text_quotef(&line, "build=%s; cluster=%s", build, cluster);
    buf_printf(&line, "\n%s%s%s", in_container ? PROBE_SET_CONTAINER_HOME : PROBE_SET_HOME,
               claim_line, facts_line);
    return buf_take(&line);
}

/* The value of the line KEY=VALUE; empty if there is none. */
static char *field(const char *output, const char *key)
{
    size_t length = strlen(key);
    for (const char *at = output; *at; at += strcspn(at, "\n"), at += *at == '\n')
        if (strncmp(at, key, length) == 0 && at[length] == '=')
            return xstrndup(at + length + 1, strcspn(at + length + 1, "\n"));
    return xstrdup("");
}

static char *boot_of(const char *kernel, const char *first_stat)
{
    const char *at = strrchr(first_stat, ')');
    for (int i = 0; at && i <= STAT_START_FIELD; i++)
        at = strchr(at + 1, ' ');
    at = at ? at + 1 : "";
    return xasprintf("%.*s/%.*s", (int)strcspn(kernel, "\n"), kernel, (int)strcspn(at, " "), at);
}

static int choose_programs(struct probe *probe, const char *output, struct error *error)
{
    struct utsname ours;
    uname(&ours);
    char *system = field(output, "system"), *machine = field(output, "machine");
    char *own = field(output, "own"), *installed = field(output, "installed");
    int result = 0;
    probe->is_foreign = !text_equal(machine, ours.machine);
    probe->is_installed = probe->is_foreign || *installed;
    probe->programs = probe->is_foreign ? path_parent(own) : field(output, "build");
    if (!text_equal(system, "Linux"))
        result =
            error_set(error, "raytop runs only on Linux, and `uname` there says \"%s\"", system);
    else if (*probe->home != '/')
        result =
            error_set(error, "the account has no home directory; set HOME or RAYTOP_HOME for it");
    else if (probe->is_foreign && *own != '/')
        result = error_set(error,
                           "it is an %s machine and this raytop is built for %s; build raytop "
                           "there, and `make install` it on the PATH or in ~/.local",
                           machine, ours.machine);
    free(system);
    free(machine);
    free(own);
    free(installed);
    return result;
}

int probe_parse(struct probe *probe, const char *output, struct error *error)
{
    char *kernel = field(output, "kernel"), *first = field(output, "first");
    probe_clear(probe);
    probe->home = field(output, "home");
    probe->runtime = field(output, "runtime");
    probe->name = field(output, "name");
    probe->boot = boot_of(kernel, first);
    free(kernel);
    free(first);
    if (choose_programs(probe, output, error) == 0)
        return 0;
    probe_clear(probe);
    return -1;
}

char *probe_boot_here(void)
{
    /* /proc may hide them; a restart then goes unnoticed, as over SSH. */
    char *kernel = file_peek("/proc/sys/kernel/random/boot_id"), *first = file_peek("/proc/1/stat");
    char *boot = boot_of(kernel, first);
    free(kernel);
    free(first);
    return boot;
}

int probe_here(struct probe *probe, struct error *error)
{
    char *program = paths_program("raytop-node", error);
    if (!program)
        return -1;
    struct utsname ours;
    uname(&ours);
    probe_clear(probe);
    *probe = (struct probe){.home = paths_home(),
                            .runtime = xstrdup(env_value(PATHS_RUNTIME_VARIABLE)),
                            .name = xstrdup(ours.nodename),
                            .boot = probe_boot_here(),
                            .programs = path_parent(program),
                            .is_installed = true};
    free(program);
    return 0;
}

static void parse_amount(struct resources *hardware, const char *output, const char *key,
                         const char *name, double unit)
{
    char *text = field(output, key);
    struct error ignored;
    int64_t count;
    if (text_parse_int(text, &count) && count > 0)
        resources_put(hardware, name, (double)count * unit, &ignored);
    free(text);
}

void probe_parse_hardware(struct resources *hardware, const char *output)
{
    parse_amount(hardware, output, "cpus", "CPU", 1);
    parse_amount(hardware, output, "kib", "memory", 1024);
    parse_amount(hardware, output, "gpus", "GPU", 1);
}

void probe_add_program(struct buf *line, const struct probe *probe, const char *name)
{
    text_quotef(line, "RAYTOP_HOME=%s %s/%s", probe->home, probe->programs, name);
}

bool probe_is_same_place(const struct probe *a, const struct probe *b)
{
    return text_equal(a->boot, b->boot) && text_equal(a->name, b->name) &&
           text_equal(a->home, b->home) &&
           text_equal(a->runtime ? a->runtime : "", b->runtime ? b->runtime : "");
}

void probe_clear(struct probe *probe)
{
    free(probe->home);
    free(probe->runtime);
    free(probe->name);
    free(probe->boot);
    free(probe->programs);
    *probe = (struct probe){0};
}
