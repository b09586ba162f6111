libcore_a_SOURCES += \
	core/node/accounts.c core/node/accounts.h \
	core/node/agent.c \
	core/node/busy.c \
	core/node/census.c core/node/census.h \
	core/node/claims.c core/node/claims.h \
	core/node/command.c core/node/command.h \
	core/node/dial.c core/node/dial.h \
	core/node/dialer.c core/node/dialer.h \
	core/node/directory.c core/node/directory.h \
	core/node/enter.c core/node/enter.h \
	core/node/families.c core/node/families.h \
	core/node/family_root.c core/node/family_root.h \
	core/node/far_end.c core/node/far_end.h \
	core/node/fd_watch.c core/node/fd_watch.h \
	core/node/gpu_hold.c core/node/gpu_hold.h \
	core/node/gpu_report.c core/node/gpu_report.h \
	core/node/gpu_watch.c core/node/gpu_watch.h \
	core/node/gpus.c core/node/gpus.h \
	core/node/helper.c \
	core/node/host.c core/node/host.h \
	core/node/in_container.c core/node/in_container.h \
	core/node/job_entry.c core/node/job_entry.h \
	core/node/journal.c core/node/journal.h \
	core/node/listeners.c core/node/listeners.h \
	core/node/logind.c core/node/logind.h \
	core/node/main.c core/node/main.h \
	core/node/memory_files.c core/node/memory_files.h \
	core/node/memory_limit.c core/node/memory_limit.h \
	core/node/metadata.c core/node/metadata.h \
	core/node/meter.c core/node/meter.h \
	core/node/modes.h \
	core/node/mount.c core/node/mount.h \
	core/node/mount_record.c core/node/mount_record.h \
	core/node/nvidia_smi.c core/node/nvidia_smi.h \
	core/node/output_index.c core/node/output_index.h \
	core/node/page_shares.c core/node/page_shares.h \
	core/node/place_files.c core/node/place_files.h \
	core/node/proc.c core/node/proc.h \
	core/node/process_tree.c core/node/process_tree.h \
	core/node/python_hook.c core/node/python_hook.h \
	core/node/py_spy.c core/node/py_spy.h \
	core/node/ray.h \
	core/node/ray_head.c \
	core/node/ray_main.c \
	core/node/ray_own.c core/node/ray_own.h \
	core/node/ray_ports.c \
	core/node/ray_stop.c \
	core/node/ray_survey.c \
	core/node/ray_watch.c \
	core/node/reaper.c core/node/reaper.h \
	core/node/rebuild.c core/node/rebuild.h \
	core/node/relay.c core/node/relay.h \
	core/node/runner.c \
	core/node/runner_folder.c core/node/runner_folder.h \
	core/node/sampler.c core/node/sampler.h \
	core/node/shells.c core/node/shells.h \
	core/node/sockets.c core/node/sockets.h \
	core/node/spool.c core/node/spool.h \
	core/node/stacks.c core/node/stacks.h \
	core/node/stop.c \
	core/node/terminal.c \
	core/node/this_node.c core/node/this_node.h \
	core/node/this_node_disk.c \
	core/node/this_node_unpack.c \
	core/node/threads.c core/node/threads.h \
	core/node/unit.c core/node/unit.h \
	core/node/unit_room.c core/node/unit_room.h \
	core/node/unit_setup.c core/node/unit_setup.h \
	core/node/upload.c core/node/upload.h \
	core/node/viewers.c core/node/viewers.h \
	core/node/watchdog.c core/node/watchdog.h \
	core/node/workdir.c core/node/workdir.h \
	core/node/workdir_collect.c \
	core/node/workdir_link.c \
	core/node/workdir_main.c \
	core/node/workdir_restore.c \
	core/node/workdir_scan.c
