/* Messages: ["file", NAME, MODE], then any number of ["data", BYTES]; at last ["end"]. */
#include "providers/setup/archive.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/files.h"
#include "lib/text.h"
#include "lib/tree.h"

enum { PIECE_BYTES = 64 << 10 };

struct unpacking {
    const char *folder;
    int fd; /* of the file that is being written, or -1 */
};

static void add_name(struct buf *out, const char *name, int mode)
{
    char digits[8];
    snprintf(digits, sizeof digits, "%d", mode & 0777);
    struct resp_field fields[] = {{"file", 4}, {name, strlen(name)}, {digits, strlen(digits)}};
    resp_write_array(out, ARRAY_COUNT(fields), fields);
}

static void add_data(struct buf *out, const void *data, size_t length)
{
    struct resp_field fields[] = {{"data", 4}, {data, length}};
    resp_write_array(out, ARRAY_COUNT(fields), fields);
}

void archive_add_bytes(struct buf *out, const char *name, int mode, const void *data, size_t length)
{
    add_name(out, name, mode);
    add_data(out, data, length);
}

int archive_add_file(struct buf *out, const char *name, const char *path, struct error *error)
{
    struct stat file;
    int fd = open(path, O_RDONLY | O_CLOEXEC), result = 0;
    if (fd < 0)
        return error_errno(error, "cannot read %s", path);
    add_name(out, name, fstat(fd, &file) == 0 ? (int)file.st_mode : 0600);
    char piece[PIECE_BYTES];
    ssize_t count;
    while (result == 0 && (count = TEMP_FAILURE_RETRY(read(fd, piece, sizeof piece))) != 0) {
        if (count > 0)
            add_data(out, piece, (size_t)count);
        else
            result = error_errno(error, "cannot read %s", path);
    }
    close(fd);
    return result;
}

void archive_end(struct buf *out)
{
    resp_write_array(out, 1, &(struct resp_field){"end", 3});
}

static int open_file(struct unpacking *unpacking, const char *name, const char *mode_text,
                     struct error *error)
{
    int64_t mode;
    if (!tree_path_is_inside(name, TREE_MAX_DEPTH) || !text_parse_int(mode_text, &mode))
        return error_set(error, "the archive names a file outside its directory");
    char *path = xasprintf("%s/%s", unpacking->folder, name), *parent = path_parent(path);
    if (folder_make(parent, error) == 0) {
        unpacking->fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, (mode_t)(mode & 0777));
        if (unpacking->fd < 0)
            error_format_errno(error, "cannot write %s", path);
    }
    free(parent);
    free(path);
    return unpacking->fd < 0 ? -1 : 0;
}

/* Returns 1 at the archive's end. */
static int take(struct unpacking *unpacking, const struct resp_message *message,
                struct error *error)
{
    const struct resp_field *fields = message->fields;
    int fd = unpacking->fd;
    if (resp_is(message, "data") && message->count == 2 && fd >= 0) {
        if (file_write_all(fd, fields[1].data, fields[1].length) < 0)
            return error_errno(error, "cannot write in %s", unpacking->folder);
        return 0;
    }
    unpacking->fd = -1;
    if (fd >= 0 && close(fd) < 0)
        return error_errno(error, "cannot write in %s", unpacking->folder);
    if (resp_is(message, "file") && message->count == 3)
        return open_file(unpacking, fields[1].data, fields[2].data, error);
    return resp_is(message, "end") ? 1 : error_set(error, "the archive is damaged");
}

int archive_unpack(int input, const char *folder, struct error *error)
{
    struct unpacking unpacking = {folder, -1};
    struct resp_reader *reader = resp_reader_new();
    struct resp_message message;
    char piece[PIECE_BYTES];
    int result = 0;
    while (result == 0) {
        ssize_t count;
        if ((result = resp_reader_next(reader, &message, error)) != 0)
            result = result < 0 ? -1 : take(&unpacking, &message, error);
        else if ((count = TEMP_FAILURE_RETRY(read(input, piece, sizeof piece))) > 0)
            resp_reader_feed(reader, piece, (size_t)count);
        else
            result = error_set(error, "the archive was cut short");
    }
    file_close(unpacking.fd);
    resp_reader_free(reader);
    return result < 0 ? -1 : 0;
}

int unpack_main(int argc, char **argv)
{
    struct error error;
    int result = argc == 2 ? archive_unpack(STDIN_FILENO, argv[1], &error)
                           : error_usage(&error, "usage: raytop-node unpack DIR");
    if (result < 0)
        fprintf(stderr, "%s\n", error.text);
    return result < 0 ? (int)error.kind : 0;
}
