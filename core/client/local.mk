libcore_a_SOURCES += \
	core/client/address.c core/client/address.h \
	core/client/blobs_get.c core/client/blobs_get.h \
	core/client/blobs_put.c core/client/blobs_put.h \
	core/client/client.c core/client/client.h \
	core/client/job_context.c core/client/job_context.h \
	core/client/kubeconfig.c core/client/kubeconfig.h \
	core/client/local_ray.c core/client/local_ray.h \
	core/client/notes.c core/client/notes.h \
	core/client/results.c core/client/results.h \
	core/client/results_live.c core/client/results_live.h \
	core/client/results_save.c \
	core/client/shortcut.c core/client/shortcut.h \
	core/client/target.c core/client/target.h \
	core/client/transfer.c core/client/transfer.h \
	core/client/transfer_receive.c \
	core/client/transfer_source.c
