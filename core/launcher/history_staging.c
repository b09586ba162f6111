#include "core/launcher/history_staging.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "core/launcher/head.h"
#include "core/launcher/launcher.h"
#include "core/launcher/mirror.h"
#include "lib/files.h"
#include "lib/paths.h"
#include "lib/text.h"

#define WANTS_FILE HISTORY_STAGING ".json"

enum { SPARE_BYTES = 1 << 20, PIECE_BYTES = 64 << 10 };

int64_t history_free_bytes(const char *cluster)
{
    struct statvfs disk;
    char *folder = paths_cluster(cluster, NULL), *home = paths_home();
    bool is_known = (statvfs(folder, &disk) == 0 || statvfs(home, &disk) == 0) && disk.f_blocks;
    free(home);
    free(folder);
    return is_known ? (int64_t)(disk.f_bavail * disk.f_frsize) : INT64_MAX;
}

json_t *history_stage(const char *cluster, json_t *listing, struct error *error)
{
    char *staging = paths_cluster(cluster, HISTORY_STAGING);
    char *present = paths_cluster(cluster, "core"),
         *brought = paths_cluster(cluster, HISTORY_FROM_NODES);
    json_t *wants = mirror_stage(staging, (const char *[]){present, brought, NULL}, listing, error);
    int64_t needed = mirror_bytes(wants) + SPARE_BYTES, room = history_free_bytes(cluster);
    if (wants && needed > room) {
        char *folder = path_parent(staging);
        error_format(error, ERROR_FAILED, "there is no room: it needs %s in %s, which has %s free",
                     text_bytes(needed).text, folder, text_bytes(room).text);
        free(folder);
        json_decref(wants);
        wants = NULL;
    }
    free(brought);
    free(present);
    free(staging);
    return wants;
}

int history_commit(const char *cluster, struct error *error)
{
    char *staging = paths_cluster(cluster, HISTORY_STAGING);
    char *present = paths_cluster(cluster, "core"), *old = paths_cluster(cluster, "core.old");
    int result = head_stop_archive(cluster, error) < 0 ? -1 : folder_remove(old, error);
    if (result == 0 &&
        ((rename(present, old) < 0 && errno != ENOENT) || rename(staging, present) < 0)) {
        result = error_errno(error, "cannot replace %s", present);
        rename(old, present);
    }
    if (result == 0) {
        file_sync_name(present);
        folder_remove(old, &(struct error){0});
    }
    free(old);
    free(present);
    free(staging);
    return result;
}

/* Making the folder claims the name. */
static char *claim_name(const char *cluster, struct error *error)
{
    for (int number = 1;; number++) {
        char *name = xasprintf("%s.kept-%d", cluster, number), *folder = paths_cluster(name, NULL);
        int made = mkdir(folder, 0700);
        bool is_taken = made < 0 && errno == EEXIST;
        if (made < 0 && !is_taken)
            error_format_errno(error, "cannot make the directory %s", folder);
        free(folder);
        if (made == 0)
            return name;
        free(name);
        if (!is_taken)
            return NULL;
    }
}

char *history_set_aside(const char *cluster, struct error *error)
{
    char *name = head_stop_archive(cluster, error) < 0 ? NULL : claim_name(cluster, error);
    if (!name)
        return NULL;
    char *present = paths_cluster(cluster, "core"), *aside = paths_cluster(name, "core");
    int result =
        cluster_record_write(&(struct cluster_record){.name = name, .head.is_here = true}, error);
    if (result == 0 && rename(present, aside) < 0)
        result = error_errno(error, "cannot move %s", present);
    file_sync_name(aside);
    if (result < 0)
        xstrset(&name, NULL);
    free(aside);
    free(present);
    return name;
}

/* Returns the lock that keeps a launch away meanwhile. */
static int take_turn(const char *cluster, struct error *error)
{
    int lock = launcher_lock(cluster, PATHS_HEAD_LOCK, error);
    if (lock < 0 || !head_is_up(cluster))
        return lock;
    close(lock);
    return error_set(error, "someone else has launched %s there meanwhile", cluster);
}

/* The head's blobs are no part of a listing, and save sending the mounts again. */
static void add_blobs(const char *cluster, json_t *listing)
{
    char *folder = paths_cluster(cluster, "core"), *blobs = paths_cluster(cluster, "core/blobs");
    struct strv names = {0};
    folder_list(blobs, &names, &(struct error){0});
    for (size_t i = 0; i < names.count; i++)
        mirror_list_blob(listing, folder, names.items[i]);
    strv_free(&names);
    free(blobs);
    free(folder);
}

int history_serve_expect(const char *cluster, struct error *error)
{
    json_t *listing = head_read_input(error), *wants = NULL;
    char *path = paths_cluster(cluster, WANTS_FILE);
    int lock = listing ? take_turn(cluster, error) : -1;
    if (lock >= 0) {
        add_blobs(cluster, listing);
        wants = history_stage(cluster, listing, error);
        close(lock);
    }
    int result = !wants || json_write_file(path, wants, error) < 0
                     ? -1
                     : head_write_output(json_incref(wants), error);
    free(path);
    json_decref(wants);
    json_decref(listing);
    return result;
}

static int receive(const char *cluster, json_t *wants, struct error *error)
{
    char *staging = paths_cluster(cluster, HISTORY_STAGING), piece[PIECE_BYTES];
    struct mirror_receiver *receiver = mirror_receiver_new(staging, wants);
    int result = 0;
    ssize_t count;
    while (result == 0 && (count = TEMP_FAILURE_RETRY(read(STDIN_FILENO, piece, sizeof piece))) > 0)
        result = mirror_receiver_feed(receiver, piece, (size_t)count, error);
    if (mirror_receiver_end(receiver, result == 0 ? error : &(struct error){0}) < 0)
        result = -1;
    free(staging);
    return result;
}

int history_serve_receive(const char *cluster, struct error *error)
{
    char *path = paths_cluster(cluster, WANTS_FILE);
    json_t *wants = json_read_file(path, error);
    unlink(path);
    int lock = wants && receive(cluster, wants, error) == 0 ? take_turn(cluster, error) : -1;
    int result = lock < 0 ? -1 : history_commit(cluster, error);
    file_close(lock);
    json_decref(wants);
    free(path);
    return result;
}
