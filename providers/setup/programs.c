#include "providers/setup/programs.h"

#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>

#include "lib/files.h"
#include "lib/paths.h"
#include "lib/text.h"
#include "providers/setup/archive.h"

enum { PROGRAM_MAX_BYTES = 256 << 20 };

/* The loader takes the name raytopd, since that is what `ps` and `top` then show. The libraries'
 * path is an argument, so nothing that the core starts inherits it. */
static const char core_wrapper[] =
    "#!/bin/sh\n"
    "export RAYTOP_PROGRAMS=\"${0%/*}\"\n"
    "exec \"${0%/*}/lib/raytopd\" --library-path \"${0%/*}/lib\" \"${0%/*}/bin/raytopd\" \"$@\"\n";

/* `mv` puts a folder inside one that another upload has just made; that copy is removed. A name
 * with a dot is an upload's, under way or abandoned. */
static const char commit_line[] =
    "mv \"$new\" \"$folder\" 2>/dev/null; rm -rf \"$folder/${new##*/}\"\n"
    "[ -x \"$folder/raytop-node\" ] || exit\n"
    "for old in \"${folder%/*}\"/*; do\n"
    "  case ${old##*/} in\n"
    "  \"${folder##*/}\" | *[!0-9a-f.]*) continue ;;\n"
    "  *.*) [ -z \"$(find \"$old\" -prune -mtime +0)\" ] || rm -rf \"$old\"; continue ;;\n"
    "  esac\n"
    "  for cluster in \"${folder%/*/*}\"/clusters/*; do\n"
    "    [ -e \"$cluster/" PROGRAMS_CLAIMS "/${old##*/}\" ] && continue 2\n"
    "    [ \"$cluster/current\" -ef \"$old\" ] && continue 2\n"
    "  done\n"
    "  mv \"$old\" \"$new\" && rm -rf \"$new\"\n"
    "done 2>/dev/null; exit 0\n";

struct packing {
    struct buf *archive;
    struct error *error;
};

/* Symbols and debugging data are most of the file, and lie after all that is loaded. A program
 * that is not static was built for the sanitizers, whose reports need them. */
static void strip(struct buf *program)
{
    ElfW(Ehdr) header;
    ElfW(Phdr) segment;
    if (program->length < sizeof header || memcmp(program->data, ELFMAG, SELFMAG) != 0)
        return;
    memcpy(&header, program->data, sizeof header);
    size_t end = header.e_phoff + header.e_phnum * sizeof segment;
    for (size_t i = 0; i < header.e_phnum && end <= program->length; i++) {
        memcpy(&segment, program->data + header.e_phoff + i * sizeof segment, sizeof segment);
        if (segment.p_type == PT_INTERP)
            return;
        if (segment.p_offset + segment.p_filesz > end)
            end = segment.p_offset + segment.p_filesz;
    }
    if (end < sizeof header || end > program->length)
        return;
    header.e_shoff = header.e_shnum = header.e_shstrndx = 0;
    memcpy(program->data, &header, sizeof header);
    buf_truncate(program, end);
}

int programs_load_node(struct programs *programs, struct error *error)
{
    char *path = paths_program("raytop-node", error);
    int result = path ? file_read(path, PROGRAM_MAX_BYTES, &programs->node, error) : -1;
    strip(&programs->node);
    programs->build = hash_bytes(programs->node.data, programs->node.length);
    free(path);
    return result;
}

static int pack_library(struct dl_phdr_info *library, size_t size, void *data)
{
    struct packing *packing = data;
    const char *slash = strrchr(library->dlpi_name, '/');
    if (!slash) /* the program itself, and the kernel's vDSO */
        return 0;
    char *name = xasprintf("lib%s", slash);
    int result = archive_add_file(packing->archive,
                                  library->dlpi_addr == getauxval(AT_BASE) ? "lib/raytopd" : name,
                                  library->dlpi_name, packing->error);
    free(name);
    return result;
}

int programs_load_head(struct programs *programs, struct error *error)
{
    if (!getauxval(AT_BASE))
        return error_set(error, "this raytop was itself uploaded, and cannot launch another head; "
                                "run an installed one");
    struct packing packing = {&programs->core, error};
    archive_add_bytes(&programs->core, "raytopd", 0755, core_wrapper, strlen(core_wrapper));
    bool is_packed =
        programs_load_node(programs, error) == 0 &&
        archive_add_file(&programs->core, "bin/raytopd", "/proc/self/exe", error) == 0 &&
        dl_iterate_phdr(pack_library, &packing) == 0;
    archive_end(&programs->core);
    struct hash parts[] = {programs->build, hash_bytes(programs->core.data, programs->core.length)};
    programs->build = hash_bytes(parts, sizeof parts);
    return is_packed ? 0 : -1;
}

void programs_free(struct programs *programs)
{
    buf_free(&programs->node);
    buf_free(&programs->core);
}

static int add_stamp(struct buf *text, const char *name, struct error *error)
{
    struct stat file;
    char *path = paths_program(name, error);
    int result = path ? 0 : -1;
    if (path && stat(path, &file) < 0)
        result = error_errno(error, "cannot read %s", path);
    if (result == 0)
        buf_printf(text, "%s %lld %lld.%ld\n", path, (long long)file.st_size,
                   (long long)file.st_mtim.tv_sec, file.st_mtim.tv_nsec);
    free(path);
    return result;
}

int programs_stamp(struct hash *stamp, struct error *error)
{
    struct buf text = {0};
    int result =
        add_stamp(&text, "raytopd", error) < 0 ? -1 : add_stamp(&text, "raytop-node", error);
    *stamp = hash_bytes(text.data, text.length);
    buf_free(&text);
    return result;
}

static void add_places(struct buf *line, const char *folder, const char *token)
{
    text_quotef(line, "umask 077; folder=%s\nnew=$folder.%s; trap 'rm -rf \"$new\"' EXIT\n", folder,
                token);
}

char *programs_node_line(const struct programs *programs, const char *folder, const char *token)
{
    struct buf line = {0};
    add_places(&line, folder, token);
    buf_printf(
        &line,
        "mkdir -p \"$new\" && cat >\"$new/raytop-node\" || exit\n"
        "[ $(wc -c <\"$new/raytop-node\") -eq %zu ] || { echo 'it was cut short' >&2; exit 1; }\n"
        "chmod 700 \"$new/raytop-node\" && ln -s raytop-node \"$new/raytop\" || exit\n"
        "\"$new/raytop\" --version >/dev/null || {\n"
        "  echo \"programs cannot run from ${folder%%/*}; set RAYTOP_HOME there to a directory"
        " where they can\" >&2; exit 1; }\n%s",
        programs->node.length, programs->core.length ? "trap - EXIT" : commit_line);
    return buf_take(&line);
}

char *programs_core_line(const char *folder, const char *token)
{
    struct buf line = {0};
    add_places(&line, folder, token);
    buf_printf(&line, "\"$new/raytop-node\" unpack \"$new\" || exit\n%s", commit_line);
    return buf_take(&line);
}
