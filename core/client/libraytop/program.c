/* Shipping this program to be its own workers: the executable, the shared libraries that a node
 * may lack, and a script that puts the two together. */
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/client/libraytop/handle.h"
#include "core/client/transfer.h"
#include "lib/files.h"
#include "lib/json.h"
#include "lib/paths.h"
#include "lib/text.h"

enum { MAX_LIBRARY_BYTES = 64 << 20, MAX_ARGUMENT_BYTES = 1 << 20 };

static char *programs;

static void try_folder(const char *base, const char *below)
{
    char *path = xasprintf("%s%s/raytopd", base, below);
    if (!programs && access(path, X_OK) == 0)
        programs = path_parent(path);
    free(path);
}

void program_find_raytop(void)
{
    Dl_info self;
    if (dladdr(&programs, &self) && strchr(self.dli_fname, '/')) {
        char *library = path_expand(self.dli_fname, NULL), *folder = path_parent(library);
        try_folder(folder, "");
        try_folder(folder, "/../bin");
        try_folder(folder, "/../../bin"); /* from lib/ARCHITECTURE */
        free(folder);
        free(library);
    }
    char *path = xstrdup(getenv("PATH"));
    for (char *rest = path, *folder; (folder = strsep(&rest, ":"));)
        if (*folder == '/')
            try_folder(folder, "");
    free(path);
    paths_set_programs(programs);
}

void program_arguments(struct strv *argv)
{
    struct buf line = {0};
    struct error error;
    if (file_read("/proc/self/cmdline", MAX_ARGUMENT_BYTES, &line, &error) == 0)
        for (size_t at = 0; at < line.length; at += strlen(line.data + at) + 1)
            strv_add(argv, line.data + at);
    if (!argv->count)
        strv_add(argv, "driver");
    buf_free(&line);
}

/* These belong to the node: its C library, its device drivers, the compiler's own. */
static bool stays_behind(const char *path)
{
    static const char *const prefixes[] = {
        "ld-",      "libc.so",   "libm.so",   "libmvec.",  "libpthread.", "libdl.",
        "librt.",   "libutil.",  "libresolv", "libnss_",   "libcuda.so",  "libnvidia-",
        "libasan.", "libubsan.", "libtsan.",  "libgcc_s.", "libstdc++."};
    struct stat status;
    for (size_t i = 0; i < ARRAY_COUNT(prefixes); i++)
        if (text_starts_with(basename(path), prefixes[i]))
            return true;
    return !strchr(path, '/') || stat(path, &status) < 0 || status.st_size > MAX_LIBRARY_BYTES;
}

static int note_library(struct dl_phdr_info *info, size_t size, void *libraries)
{
    if (info->dlpi_name && !stays_behind(info->dlpi_name))
        strv_add(libraries, info->dlpi_name);
    return 0;
}

static int copy_into(const char *folder, const char *below, const char *name, const char *source,
                     struct error *error)
{
    char *path = xasprintf("%s/%s/%s", folder, below, name);
    int from = open(source, O_RDONLY | O_CLOEXEC);
    int to = from < 0 ? -1 : open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0700);
    ssize_t count = to < 0 ? -1 : 1;
    while (count > 0)
        count = sendfile(to, from, NULL, 1 << 30);
    int result = count < 0 ? error_errno(error, "cannot copy %s to %s", source, path) : 0;
    file_close(from);
    file_close(to);
    free(path);
    return result;
}

static int write_script(const char *folder, const char *name, struct error *error)
{
    struct buf script = {0};
    text_quotef(&script,
                "#!/bin/sh\n"
                "export LD_LIBRARY_PATH=\"${0%%/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}\"\n"
                "exec \"${0%%/*}\"/bin/%s \"$@\"\n",
                name);
    char *path = xasprintf("%s/start", folder);
    int result = file_replace_unsynced(path, script.data, script.length, 0700, error);
    free(path);
    buf_free(&script);
    return result;
}

/* /proc/self/exe is what is running, even if a rebuild has replaced its file since. */
static int stage(const char *folder, const char *name, struct error *error)
{
    struct strv libraries = {0};
    char *bin = xasprintf("%s/bin", folder), *lib = xasprintf("%s/lib", folder);
    int result = folder_make(bin, error) < 0 || folder_make(lib, error) < 0 ||
                         write_script(folder, name, error) < 0
                     ? -1
                     : copy_into(folder, "bin", name, "/proc/self/exe", error);
    dl_iterate_phdr(note_library, &libraries);
    for (size_t i = 0; i < libraries.count && result == 0; i++)
        result = copy_into(folder, "lib", basename(libraries.items[i]), libraries.items[i], error);
    strv_free(&libraries);
    free(lib);
    free(bin);
    return result;
}

char *program_scratch_folder(struct error *error)
{
    const char *base = getenv("TMPDIR");
    char *folder = xasprintf("%s/raytop-driver-XXXXXX", base && *base == '/' ? base : "/tmp");
    if (mkdtemp(folder))
        return folder;
    error_format_errno(error, "cannot make a directory like %s", folder);
    free(folder);
    return NULL;
}

json_t *program_ship(struct client *client, struct error *error)
{
    char *folder = program_scratch_folder(error);
    if (!folder)
        return NULL;
    struct strv argv = {0};
    struct hash tree;
    struct error ignored;
    json_t *program = NULL;
    program_arguments(&argv);
    const char *name = basename(argv.items[0]);
    if (stage(folder, *name && *name != '.' ? name : "worker", error) == 0 &&
        transfer_send(client, folder, &(struct tree_options){.without_times = true}, &tree,
                      error) == 0) {
        xstrset(&argv.items[0], "start");
        program = json_pack("{ssso}", "tree", tree.text, "argv", json_from_strv(&argv));
    }
    folder_remove(folder, &ignored);
    strv_free(&argv);
    free(folder);
    return program;
}
