#include "core/store/compact.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>
#include <xxhash.h>

#include "lib/alloc.h"
#include "lib/files.h"
#include "lib/hashtab.h"

enum { PIECE_BYTES = 64 << 10, BLOCK_BYTES = 1 << 20 };

struct reader {
    int fd;
    off_t offset; /* of the next piece */
    bool has_failed;
    const char *at, *end;
    char piece[PIECE_BYTES + 1];
};

/* The last change to a key, among those after the first record. */
struct latest {
    struct hashtab_link link;
    size_t number;
    char key[];
};

/* They lie in mapped blocks, since the allocator would keep a thread's memory once it is free. */
struct block {
    struct block *older;
    size_t size, used;
};

struct compaction {
    struct reader reader;
    struct buf key, value; /* of the change in hand, as the file spells them */
    size_t number;         /* of that change; 0 in the first record */
    struct hashtab latest;
    struct block *block;

    int to;
    struct buf out;
    size_t written;
    XXH64_state_t *checksum; /* of the copy */
};

typedef int change_visitor(struct compaction *self, struct error *error);

static bool read_piece(struct reader *reader)
{
    ssize_t length = pread(reader->fd, reader->piece, PIECE_BYTES, reader->offset);
    reader->has_failed = length < 0;
    length = MAX(0, length);
    reader->offset += length;
    reader->at = reader->piece;
    reader->end = reader->piece + length;
    reader->piece[length] = '\0';
    return length > 0;
}

/* Returns the tab or newline that ends it, or NUL where the records end. */
static char read_field(struct reader *reader, struct buf *field)
{
    buf_truncate(field, 0);
    while (reader->at < reader->end || read_piece(reader)) {
        size_t length = strcspn(reader->at, "\t\n");
        buf_add(field, reader->at, length);
        reader->at += length;
        if (reader->at < reader->end)
            return *reader->at++;
    }
    return '\0';
}

static void sum_change(XXH64_state_t *checksum, const struct compaction *self)
{
    XXH64_update(checksum, "\t", 1);
    XXH64_update(checksum, buf_text(&self->key), self->key.length);
    XXH64_update(checksum, "\t", 1);
    XXH64_update(checksum, buf_text(&self->value), self->value.length);
}

static XXH64_state_t *new_checksum(void)
{
    XXH64_state_t *checksum = XXH64_createState();
    if (!checksum)
        fatal("out of memory");
    return checksum;
}

/* Each record's checksum seeds the next, so the last one vouches for all that was visited. */
static int each_change(struct compaction *self, uint64_t last_checksum, change_visitor *visit,
                       struct error *error)
{
    struct reader *reader = &self->reader;
    XXH64_state_t *checksum = new_checksum();
    uint64_t seed = 0;
    int status = 0;
    reader->offset = 0;
    reader->at = reader->end = reader->piece;
    self->number = 0;
    char ending = read_field(reader, &self->key); /* the title */
    for (bool is_first = true; ending == '\n' && status == 0; is_first = false) {
        ending = read_field(reader, &self->key);
        if (self->key.length <= RECORD_BODY_AT)
            break;
        XXH64_reset(checksum, seed);
        XXH64_update(checksum, self->key.data + RECORD_BODY_AT, self->key.length - RECORD_BODY_AT);
        while (ending == '\t' && status == 0 && read_field(reader, &self->key) == '\t') {
            ending = read_field(reader, &self->value);
            self->number += !is_first;
            sum_change(checksum, self);
            status = visit(self, error);
        }
        seed = XXH64_digest(checksum);
    }
    XXH64_freeState(checksum);
    if (status == 0 && reader->has_failed)
        return error_errno(error, "cannot read it");
    if (status == 0 && seed != last_checksum)
        return error_set(error, "something else has changed it");
    return status;
}

static struct hashtab_key key_of(const struct hashtab_link *link)
{
    return hashtab_text(CONTAINER_OF(link, struct latest, link)->key);
}

static struct latest *find_latest(const struct compaction *self)
{
    struct hashtab_link *link =
        hashtab_find(&self->latest, key_of, hashtab_text(buf_text(&self->key)));
    return link ? CONTAINER_OF(link, struct latest, link) : NULL;
}

/* NULL if there is no memory for it. */
static struct latest *add_latest(struct compaction *self)
{
    size_t size = roundup(sizeof(struct latest) + self->key.length + 1, sizeof(void *));
    if (!self->block || self->block->used + size > self->block->size) {
        size_t mapped = MAX(BLOCK_BYTES, sizeof(struct block) + size);
        struct block *block =
            mmap(NULL, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (block == MAP_FAILED)
            return NULL;
        *block = (struct block){.older = self->block, .size = mapped, .used = sizeof *block};
        self->block = block;
    }
    struct latest *latest = (struct latest *)((char *)self->block + self->block->used);
    self->block->used += size;
    memcpy(latest->key, buf_text(&self->key), self->key.length + 1);
    hashtab_add(&self->latest, key_of, &latest->link);
    return latest;
}

static int note_change(struct compaction *self, struct error *error)
{
    if (!self->number)
        return 0;
    struct latest *latest = find_latest(self);
    if (!latest && !(latest = add_latest(self)))
        return error_errno(error, "cannot index it");
    latest->number = self->number;
    return 0;
}

static int flush(struct compaction *self, struct error *error)
{
    if (file_write_all(self->to, self->out.data, self->out.length) < 0)
        return error_errno(error, "cannot write the copy");
    self->written += self->out.length;
    buf_truncate(&self->out, 0);
    return 0;
}

static int copy_change(struct compaction *self, struct error *error)
{
    const struct latest *latest = find_latest(self);
    if (latest && (latest->number != self->number || !self->value.length))
        return 0;
    sum_change(self->checksum, self);
    buf_add_char(&self->out, '\t');
    buf_add(&self->out, buf_text(&self->key), self->key.length);
    buf_add_char(&self->out, '\t');
    buf_add(&self->out, self->value.data, self->value.length);
    return self->out.length < PIECE_BYTES ? 0 : flush(self, error);
}

/* It begins as an empty store does, and the checksum is put right once that is known. */
static int write_copy(struct compaction *self, struct record_position *end, struct error *error)
{
    struct record_position copy_end = *end;
    record_encode_file(&self->out, &(struct keyset){0}, &copy_end);
    buf_truncate(&self->out, self->out.length - 1);
    size_t record_at = strcspn(self->out.data, "\n") + 1, body_at = record_at + RECORD_BODY_AT;
    XXH64_reset(self->checksum, 0);
    XXH64_update(self->checksum, self->out.data + body_at, self->out.length - body_at);
    if (each_change(self, end->checksum, copy_change, error) < 0)
        return -1;
    buf_add_char(&self->out, '\n');
    if (flush(self, error) < 0)
        return -1;
    copy_end.checksum = XXH64_digest(self->checksum);
    copy_end.offset = self->written;
    if (lseek(self->to, (off_t)record_at, SEEK_SET) < 0 ||
        file_write_all(self->to, record_checksum_text(copy_end.checksum).text, RECORD_BODY_AT) < 0)
        return error_errno(error, "cannot write the copy");
    *end = copy_end;
    return 0;
}

int compact_copy(int from, int to, struct record_position *end, struct error *error)
{
    struct compaction *self = xcalloc(1, sizeof *self);
    self->reader.fd = from;
    self->to = to;
    self->checksum = new_checksum();
    int status = each_change(self, end->checksum, note_change, error) < 0
                     ? -1
                     : write_copy(self, end, error);
    for (struct block *block = self->block, *older; block; block = older) {
        older = block->older;
        munmap(block, block->size);
    }
    hashtab_free(&self->latest);
    XXH64_freeState(self->checksum);
    buf_free(&self->key);
    buf_free(&self->value);
    buf_free(&self->out);
    free(self);
    return status;
}
