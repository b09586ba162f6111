/* Lists of files, ignore files, shell lines and nvidia-smi's output. */
#include <stdlib.h>
#include <string.h>

#include "core/model/scheduler/gpu_models.h"
#include "core/node/claims.h"
#include "core/node/nvidia_smi.h"
#include "lib/chunk.h"
#include "lib/local_files.h"
#include "lib/patterns.h"
#include "lib/tree_filter.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Readers have room for one chunk, and trust that the parts make up the file. */
static void check_parts(const struct tree_entry *entry)
{
    int64_t size = 0;
    for (size_t i = 0; i < entry->part_count; i++) {
        struct tree_part part = tree_part(entry, i);
        if (!part.length || part.length > CHUNK_MAX_BYTES || part.offset < 0 ||
            !hash_parse(&(struct hash){0}, part.blob.text))
            abort();
        size += (int64_t)part.length;
    }
    if (entry->parts && size != entry->size)
        abort();
}

/* Whatever is accepted stays inside its folder, and reads the same once it is written again. */
static void check_manifest(const char *text, size_t size)
{
    struct tree tree, again = {0};
    struct buf written = {0};
    struct error error;
    if (tree_parse(&tree, text, size, &error) == 0) {
        for (size_t i = 0; i < tree.count; i++) {
            char *framed = xasprintf("/%s/", tree.entries[i].path);
            if (strstr(framed, "/../") || strstr(framed, "//"))
                abort();
            free(framed);
            check_parts(&tree.entries[i]);
        }
        free(tree_list_blobs(&tree).items);
        tree_write_manifest(&tree, &written);
        if (tree_parse(&again, written.data, written.length, &error) < 0 ||
            again.count != tree.count || tree_bytes(&again) != tree_bytes(&tree))
            abort();
        struct buf rewritten = {0};
        tree_write_manifest(&again, &rewritten);
        if (strcmp(rewritten.data, written.data) != 0)
            abort();
        buf_free(&rewritten);
    }
    buf_free(&written);
    tree_free(&again);
    tree_free(&tree);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const names[] = {"a", "b.c", "a", ".d"};
    char *text = xstrndup((const char *)data, size);
    check_manifest((const char *)data, size);

    struct patterns patterns = {0};
    struct excludes excludes = {0};
    struct strv lines = {0};
    tree_filter_split(text, &lines);
    excludes_add_options(&excludes, &lines);
    excludes_add_lines(&excludes, &lines, strlen("a/"));
    excludes_judge(&excludes, "a/b.c/a/.d", true);
    excludes_free(&excludes);
    for (size_t i = 0; i < lines.count; i++)
        patterns_add(&patterns, lines.items[i], PATTERN_GIT, 1);
    strv_free(&lines);
    strv_add(&lines, "sh");
    strv_add(&lines, "-c");
    strv_add(&lines, text);
    json_decref(local_files_note(&lines));
    strv_free(&lines);
    patterns_spare_folder(&patterns, names, 2);
    patterns_match(&patterns, names, ARRAY_COUNT(names), true);
    patterns_reach_into(&patterns, names, ARRAY_COUNT(names));
    patterns_free(&patterns);

    struct gpus gpus = {0}, found;
    nvidia_smi_parse_devices(&found, text);
    gpus_update(&gpus, &found);
    gpus_keep_visible(&found, text);
    gpus_update(&gpus, &found);
    nvidia_smi_parse_processes(&gpus, text);
    nvidia_smi_parse_monitor(&gpus, text);
    gpus_share_load(&gpus);
    json_decref(claims_parse(text));
    gpu_name_matches(gpus.count ? gpus.devices[0].name : "RTX 2080 Ti", text);
    if (gpus.count > GPUS_MAX || gpus.process_count > GPU_PROCESSES_MAX)
        abort();
    free(text);
    return 0;
}
