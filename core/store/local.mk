libcore_a_SOURCES += \
	core/store/backend.h \
	core/store/compact.c core/store/compact.h \
	core/store/file.c \
	core/store/journal.c core/store/journal.h \
	core/store/keyset.c core/store/keyset.h \
	core/store/lock.c core/store/lock.h \
	core/store/offline.c core/store/offline.h \
	core/store/record.c core/store/record.h \
	core/store/redis.c \
	core/store/redis_link.c core/store/redis_link.h \
	core/store/redis_url.c core/store/redis_url.h \
	core/store/store.c core/store/store.h
