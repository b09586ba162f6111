libbase_a_SOURCES += \
	lib/alloc.c lib/alloc.h \
	lib/ask.c lib/ask.h \
	lib/backoff.c lib/backoff.h \
	lib/base64.c lib/base64.h \
	lib/blobs.c lib/blobs.h \
	lib/blobs_check.c lib/blobs_check.h \
	lib/buf.c lib/buf.h \
	lib/chunk.c lib/chunk.h \
	lib/clock.c lib/clock.h \
	lib/command_file.c lib/command_file.h \
	lib/conn.c lib/conn.h \
	lib/daemon.c lib/daemon.h \
	lib/error.c lib/error.h \
	lib/excludes.c lib/excludes.h \
	lib/fields.c lib/fields.h \
	lib/file_identity.c lib/file_identity.h \
	lib/files.c lib/files.h \
	lib/git.c lib/git.h \
	lib/hashtab.c lib/hashtab.h \
	lib/hash_cache.c lib/hash_cache.h \
	lib/http.c lib/http.h \
	lib/indices.c lib/indices.h \
	lib/json.c lib/json.h \
	lib/latency.c lib/latency.h \
	lib/listing.c lib/listing.h \
	lib/local_files.c lib/local_files.h \
	lib/lock_guard.c lib/lock_guard.h \
	lib/log.c lib/log.h \
	lib/modes.c lib/modes.h \
	lib/moment.c lib/moment.h \
	lib/output_limit.c lib/output_limit.h \
	lib/parallel.c lib/parallel.h \
	lib/paths.c lib/paths.h \
	lib/patterns.c lib/patterns.h \
	lib/placing.c lib/placing.h \
	lib/pool.c lib/pool.h \
	lib/pty.c lib/pty.h \
	lib/quantity.c \
	lib/resources.c lib/resources.h \
	lib/resp.c lib/resp.h \
	lib/shared.c lib/shared.h \
	lib/spawn.c lib/spawn.h \
	lib/spawn_watch.c \
	lib/stream.c lib/stream.h \
	lib/strv.c lib/strv.h \
	lib/text.c lib/text.h \
	lib/timer.c lib/timer.h \
	lib/tree.c lib/tree.h \
	lib/tree_filter.c lib/tree_filter.h \
	lib/tree_parse.c \
	lib/tree_parts.c \
	lib/tree_read.c lib/tree_read.h \
	lib/tree_scan.c \
	lib/tree_times.c \
	lib/tree_unpack.c \
	lib/unix.c lib/unix.h \
	lib/why.c lib/why.h \
	lib/wildcard.c lib/wildcard.h
