/* The stream: for each file ["file", NAME, OFFSET], any number of ["data", BYTES], and
 * ["done", HASH] of those bytes; at last ["end"].
 *
 * A staged file gets its listed time only once its content is durable. So after a power cut one
 * that has its size and time is whole, and any other is checked against the sender's by its hash.
 */
#include "core/launcher/mirror.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/blobs.h"
#include "lib/files.h"
#include "lib/resp.h"
#include "lib/text.h"
#include "lib/tree.h"

enum { PIECE_BYTES = 64 << 10, SYNC_EVERY_BYTES = 256 << 20, NS_A_SECOND = 1000000000 };
enum column { SIZE, MTIME, HELD, HELD_HASH };

struct mirror_sender {
    char *folder;
    json_t *wants;
    void *next; /* in `wants` */
    char *path; /* of the file that is open */
    int fd;
    int64_t left_bytes;
    struct hasher *hasher;
};

struct mirror_receiver {
    char *staging;
    json_t *wants;
    struct resp_reader *resp;
    void *file; /* in `wants`; the files come in its order */
    int fd;
    int64_t size;
    struct hasher *hasher;
    void *unsynced; /* the first file that lacks its time */
    int64_t unsynced_bytes;
    bool has_ended;
};

static int64_t cell(const json_t *row, enum column column)
{
    return json_integer_value(json_array_get(row, column));
}

static json_t *row_of(const struct stat *file)
{
    return json_pack("[II]", (json_int_t)file->st_size,
                     (json_int_t)file->st_mtim.tv_sec * NS_A_SECOND + file->st_mtim.tv_nsec);
}

static bool is_same(const char *name, const json_t *row, const json_t *other)
{
    bool is_blob = text_starts_with(name, "blobs/") || strstr(name, "/blobs/");
    return row && other && cell(row, SIZE) == cell(other, SIZE) &&
           (is_blob || cell(row, MTIME) == cell(other, MTIME));
}

bool mirror_is_newer(const char *name, const json_t *row, const json_t *other)
{
    return !other || (!is_same(name, row, other) && cell(row, MTIME) > cell(other, MTIME));
}

int64_t mirror_bytes(const json_t *listing_or_wants)
{
    const char *name;
    json_t *row;
    int64_t bytes = 0;
    json_object_foreach ((json_t *)listing_or_wants, name, row)
        bytes += cell(row, SIZE) - cell(row, HELD);
    return bytes;
}

void mirror_list_blob(json_t *listing, const char *folder, const char *hash)
{
    struct stat file;
    char *path = xasprintf("%s/blobs/%s", folder, hash), *name = path + strlen(folder) + 1;
    if (lstat(path, &file) == 0 && S_ISREG(file.st_mode))
        json_object_set_new(listing, name, row_of(&file));
    free(path);
}

static bool is_skipped(const char *const *skips, const char *name)
{
    while (skips && *skips && !text_equal(*skips, name))
        skips++;
    return skips && *skips;
}

/* Adds the files of one folder, and appends its folders to `pending`. */
static int list_level(json_t *listing, const char *top, const char *below, const char *const *skips,
                      struct strv *pending, struct error *error)
{
    struct strv names = {0};
    char *folder = xasprintf("%s/%s", top, below);
    int result = folder_list(folder, &names, error) < 0 && errno != ENOENT ? -1 : 0;
    for (size_t i = 0; result == 0 && i < names.count; i++) {
        char *name = xasprintf("%s%s", below, names.items[i]);
        char *path = xasprintf("%s/%s", top, name);
        struct stat file = {0};
        if (!is_skipped(skips, name) && lstat(path, &file) < 0 && errno != ENOENT)
            result = error_errno(error, "cannot read %s", path);
        else if (S_ISDIR(file.st_mode))
            strv_addf(pending, "%s/", name);
        else if (S_ISREG(file.st_mode))
            json_object_set_new(listing, name, row_of(&file));
        free(path);
        free(name);
    }
    free(folder);
    strv_free(&names);
    return result;
}

int mirror_list(json_t *listing, const char *folder, const char *const *skips, struct error *error)
{
    struct strv pending = {0};
    int result = 0;
    strv_add(&pending, "");
    for (size_t i = 0; result == 0 && i < pending.count; i++)
        result = list_level(listing, folder, pending.items[i], skips, &pending, error);
    strv_free(&pending);
    return result;
}

static int check_name(const char *name, struct error *error)
{
    return tree_path_is_inside(name, TREE_MAX_DEPTH)
               ? 0
               : error_set(error, "the history names a file outside its directory");
}

static void stamp(const char *path, const json_t *row)
{
    int64_t ns = cell(row, MTIME);
    struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, {ns / NS_A_SECOND, ns % NS_A_SECOND}};
    utimensat(AT_FDCWD, path, times, 0); /* without its time it is only checked again */
}

/* Hashes the next `length` bytes. A file that is shorter gives a hash that matches nothing. */
/* For a file system without hard links. */
static int copy_file(const char *from, const char *to, const json_t *row)
{
    struct hash hash;
    int64_t size;
    int source = open(from, O_RDONLY | O_CLOEXEC);
    int target = open(to, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    bool is_copied = source >= 0 && target >= 0 && hash_copy(source, target, &hash, &size) == 0 &&
                     fsync(target) == 0;
    file_close(source);
    file_close(target);
    if (is_copied)
        stamp(to, row);
    return is_copied ? 0 : -1;
}

/* Returns 1 if one of `bases` had it. */
static int take_from_bases(const char *path, const char *const *bases, const char *name,
                           const json_t *row, struct error *error)
{
    int result = 0;
    for (; *bases && result == 0; bases++) {
        struct stat file;
        char *source = xasprintf("%s/%s", *bases, name);
        json_t *held = lstat(source, &file) == 0 && S_ISREG(file.st_mode) ? row_of(&file) : NULL;
        if (is_same(name, row, held)) {
            unlink(path);
            result = link(source, path) == 0 || copy_file(source, path, row) == 0
                         ? 1
                         : error_errno(error, "cannot write %s", path);
        }
        json_decref(held);
        free(source);
    }
    return result;
}

/* What an earlier try left of it is kept, unless it is a link to a file that must not change. */
static json_t *want(const char *path, const json_t *row)
{
    struct stat file = {0};
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    bool is_begun =
        fd >= 0 && fstat(fd, &file) == 0 && file.st_nlink == 1 && file.st_size <= cell(row, SIZE);
    struct hash hash = is_begun ? hash_stretch(fd, 0, file.st_size) : (struct hash){0};
    file_close(fd);
    if (!*hash.text)
        unlink(path);
    return json_pack("[IIIs]", (json_int_t)cell(row, SIZE), (json_int_t)cell(row, MTIME),
                     (json_int_t)(*hash.text ? file.st_size : 0), hash.text);
}

static int stage_file(const char *staging, const char *const *bases, const char *name,
                      const json_t *row, json_t *wants, struct error *error)
{
    char *path = xasprintf("%s/%s", staging, name), *parent = path_parent(path);
    int result = check_name(name, error) < 0 || folder_make(parent, error) < 0
                     ? -1
                     : take_from_bases(path, bases, name, row, error);
    if (result == 0)
        json_object_set_new(wants, name, want(path, row));
    free(parent);
    free(path);
    return result;
}

static void remove_unlisted(const char *staging, json_t *staged, const json_t *listing)
{
    const char *name;
    json_t *row;
    json_object_foreach (staged, name, row) {
        char *path = xasprintf("%s/%s", staging, name);
        if (!json_object_get(listing, name))
            unlink(path);
        free(path);
    }
}

json_t *mirror_stage(const char *staging, const char *const *bases, json_t *listing,
                     struct error *error)
{
    json_t *staged = json_object(), *wants = json_object(), *row;
    const char *name;
    int result = folder_make(staging, error) < 0 ? -1 : mirror_list(staged, staging, NULL, error);
    remove_unlisted(staging, staged, listing);
    json_object_foreach (listing, name, row)
        if (result >= 0 && !json_equal(row, json_object_get(staged, name)))
            result = stage_file(staging, bases, name, row, wants, error);
    json_decref(staged);
    if (result >= 0)
        return wants;
    json_decref(wants);
    return NULL;
}

static void add_message(struct buf *out, const char *verb, const void *first, size_t length,
                        const char *second)
{
    struct resp_field fields[] = {
        {verb, strlen(verb)}, {first, length}, {second, second ? strlen(second) : 0}};
    resp_write_array(out, second ? 3 : first ? 2 : 1, fields);
}

struct mirror_sender *mirror_sender_new(const char *folder, json_t *wants)
{
    struct mirror_sender *sender = xmalloc(sizeof *sender);
    *sender = (struct mirror_sender){
        .folder = xstrdup(folder), .wants = wants, .next = json_object_iter(wants), .fd = -1};
    return sender;
}

static int send_name(struct mirror_sender *sender, struct buf *out, struct error *error)
{
    const char *name = json_object_iter_key(sender->next);
    const json_t *row = json_object_iter_value(sender->next);
    sender->next = json_object_iter_next(sender->wants, sender->next);
    free(sender->path);
    sender->path = xasprintf("%s/%s", sender->folder, name);
    if (check_name(name, error) < 0)
        return -1;
    if ((sender->fd = open(sender->path, O_RDONLY | O_CLOEXEC)) < 0)
        return error_errno(error, "cannot read %s", sender->path);
    int64_t offset = cell(row, HELD);
    if (offset && !text_equal(hash_stretch(sender->fd, 0, offset).text,
                              json_string_value(json_array_get(row, HELD_HASH))))
        offset = 0;
    if (lseek(sender->fd, offset, SEEK_SET) < 0)
        return error_errno(error, "cannot read %s", sender->path);
    char digits[24];
    snprintf(digits, sizeof digits, "%" PRId64, offset);
    add_message(out, "file", name, strlen(name), digits);
    sender->left_bytes = cell(row, SIZE) - offset;
    sender->hasher = hasher_new();
    return 1;
}

static int send_data(struct mirror_sender *sender, struct buf *out, struct error *error)
{
    char piece[PIECE_BYTES];
    size_t length = sender->left_bytes < PIECE_BYTES ? (size_t)sender->left_bytes : PIECE_BYTES;
    ssize_t count = TEMP_FAILURE_RETRY(read(sender->fd, piece, length));
    if (count < 0)
        return error_errno(error, "cannot read %s", sender->path);
    if (count == 0)
        return error_set(error, "%s changed while it was being sent", sender->path);
    hasher_add(sender->hasher, piece, (size_t)count);
    add_message(out, "data", piece, (size_t)count, NULL);
    sender->left_bytes -= count;
    return 1;
}

int mirror_sender_next(struct mirror_sender *sender, struct buf *out, struct error *error)
{
    if (sender->fd < 0 && !sender->next) {
        add_message(out, "end", NULL, 0, NULL);
        return 0;
    }
    if (sender->fd < 0)
        return send_name(sender, out, error);
    if (sender->left_bytes > 0)
        return send_data(sender, out, error);
    struct hash hash = hasher_finish(sender->hasher);
    close(sender->fd);
    sender->fd = -1;
    add_message(out, "done", hash.text, strlen(hash.text), NULL);
    return 1;
}

void mirror_sender_free(struct mirror_sender *sender)
{
    if (sender->fd >= 0) {
        close(sender->fd);
        hasher_finish(sender->hasher);
    }
    free(sender->path);
    free(sender->folder);
    free(sender);
}

struct mirror_receiver *mirror_receiver_new(const char *staging, json_t *wants)
{
    struct mirror_receiver *receiver = xmalloc(sizeof *receiver);
    *receiver = (struct mirror_receiver){.staging = xstrdup(staging),
                                         .wants = wants,
                                         .resp = resp_reader_new(),
                                         .file = json_object_iter(wants),
                                         .unsynced = json_object_iter(wants),
                                         .fd = -1};
    return receiver;
}

static char *path_of(const struct mirror_receiver *receiver, void *file)
{
    return xasprintf("%s/%s", receiver->staging, json_object_iter_key(file));
}

static int fail_to_write(const struct mirror_receiver *receiver, struct error *error)
{
    return error_errno(error, "cannot write in %s", receiver->staging);
}

/* One sync of the file system, since one for each of 10,000 logs would take minutes. */
static int sync_received(struct mirror_receiver *receiver, struct error *error)
{
    int fd = open(receiver->staging, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int result = fd < 0 || syncfs(fd) < 0 ? fail_to_write(receiver, error) : 0;
    file_close(fd);
    while (result == 0 && receiver->unsynced != receiver->file) {
        char *path = path_of(receiver, receiver->unsynced);
        stamp(path, json_object_iter_value(receiver->unsynced));
        free(path);
        receiver->unsynced = json_object_iter_next(receiver->wants, receiver->unsynced);
    }
    receiver->unsynced_bytes = 0;
    return result;
}

static int fail_as_damaged(struct error *error)
{
    return error_set(error, "the copy was damaged on its way");
}

static int take_name(struct mirror_receiver *receiver, const struct resp_field *fields,
                     struct error *error)
{
    if (!text_equal(fields[1].data, json_object_iter_key(receiver->file)) ||
        !text_parse_int(fields[2].data, &receiver->size) ||
        (receiver->size && receiver->size != cell(json_object_iter_value(receiver->file), HELD)))
        return fail_as_damaged(error);
    char *path = path_of(receiver, receiver->file);
    receiver->fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    free(path);
    if (receiver->fd >= 0)
        receiver->hasher = hasher_new();
    return receiver->fd < 0 || ftruncate(receiver->fd, receiver->size) < 0
               ? fail_to_write(receiver, error)
               : 0;
}

static int take_data(struct mirror_receiver *receiver, const struct resp_field *bytes,
                     struct error *error)
{
    if (file_write_all(receiver->fd, bytes->data, bytes->length) < 0)
        return fail_to_write(receiver, error);
    hasher_add(receiver->hasher, bytes->data, bytes->length);
    receiver->size += (int64_t)bytes->length;
    receiver->unsynced_bytes += (int64_t)bytes->length;
    return receiver->unsynced_bytes < SYNC_EVERY_BYTES ? 0 : sync_received(receiver, error);
}

static int take_hash(struct mirror_receiver *receiver, const char *hash, struct error *error)
{
    bool is_whole = text_equal(hasher_finish(receiver->hasher).text, hash) &&
                    receiver->size == cell(json_object_iter_value(receiver->file), SIZE);
    int closed = close(receiver->fd);
    receiver->fd = -1;
    if (closed < 0 || !is_whole)
        return closed < 0 ? fail_to_write(receiver, error) : fail_as_damaged(error);
    receiver->file = json_object_iter_next(receiver->wants, receiver->file);
    return 0;
}

static int take(struct mirror_receiver *receiver, const struct resp_message *message,
                struct error *error)
{
    bool is_open = receiver->fd >= 0;
    if (is_open && resp_is(message, "data") && message->count == 2)
        return take_data(receiver, &message->fields[1], error);
    if (is_open && resp_is(message, "done") && message->count == 2)
        return take_hash(receiver, message->fields[1].data, error);
    if (!is_open && receiver->file && resp_is(message, "file") && message->count == 3)
        return take_name(receiver, message->fields, error);
    receiver->has_ended = !receiver->file && resp_is(message, "end");
    return receiver->has_ended ? 0 : fail_as_damaged(error);
}

int mirror_receiver_feed(struct mirror_receiver *receiver, const void *data, size_t length,
                         struct error *error)
{
    struct resp_message message;
    int result;
    resp_reader_feed(receiver->resp, data, length);
    while ((result = resp_reader_next(receiver->resp, &message, error)) > 0)
        if (take(receiver, &message, error) < 0)
            return -1;
    return result;
}

int mirror_receiver_end(struct mirror_receiver *receiver, struct error *error)
{
    int result = receiver->has_ended ? sync_received(receiver, error)
                                     : error_set(error, "the copy was cut short");
    if (receiver->fd >= 0) {
        close(receiver->fd);
        hasher_finish(receiver->hasher);
    }
    resp_reader_free(receiver->resp);
    free(receiver->staging);
    free(receiver);
    return result;
}
