# A program is built from the one file of its name, and links every library, unless it says otherwise.
check_PROGRAMS += \
	examples/counter \
	examples/nested \
	tests/bench/bench_plan \
	tests/bench/bench_sched \
	tests/bench/bench_sharing \
	tests/bench/bench_series \
	tests/bench/bench_store \
	tests/bench/bench_tasks \
	tests/drivers/driver \
	tests/e2e/plan_probe \
	tests/e2e/ssh_probe \
	tests/sim/test_backlog \
	tests/sim/test_idle \
	tests/sim/test_ending \
	tests/sim/test_placement \
	tests/sim/test_scaling \
	tests/sim/test_sharing \
	tests/sim/test_starving \
	tests/sim/test_tasks \
	tests/unit/test_cause \
	tests/unit/test_boot \
	tests/unit/test_accounts \
	tests/unit/test_cloud \
	tests/unit/test_cluster_record \
	tests/unit/test_command_line \
	tests/unit/test_config \
	tests/unit/test_config_report \
	tests/unit/test_console_input \
	tests/unit/test_console_model \
	tests/unit/test_diagnosis \
	tests/unit/test_container_files \
	tests/unit/test_families \
	tests/unit/test_fleet \
	tests/unit/test_gpus \
	tests/unit/test_hardware \
	tests/unit/test_hash_cache \
	tests/unit/test_kube \
	tests/unit/test_use \
	tests/unit/test_log_file \
	tests/unit/test_log_line \
	tests/unit/test_mux \
	tests/unit/test_plan \
	tests/unit/test_mirror \
	tests/unit/test_progress \
	tests/unit/test_ray \
	tests/unit/test_ray_census \
	tests/unit/test_resp \
	tests/unit/test_sched \
	tests/unit/test_secrets \
	tests/unit/test_setup \
	tests/unit/test_sleep \
	tests/unit/test_slurm \
	tests/unit/test_spawn \
	tests/unit/test_stacks \
	tests/unit/test_state \
	tests/unit/test_sweeps \
	tests/unit/test_store \
	tests/unit/test_store_record \
	tests/unit/test_stream \
	tests/unit/test_terminal \
	tests/unit/test_text \
	tests/unit/test_transport \
	tests/unit/test_verdict \
	tests/unit/test_workdir \
	tests/unit/test_tree

examples_counter_LDADD = libraytop.so.0
examples_counter_LDFLAGS = $(AM_LDFLAGS) $(DRIVER_LINK)
examples_nested_LDADD = libraytop.so.0
examples_nested_LDFLAGS = $(AM_LDFLAGS) $(DRIVER_LINK)
tests_bench_bench_tasks_LDADD = libraytop.so.0
tests_bench_bench_tasks_LDFLAGS = $(AM_LDFLAGS) $(DRIVER_LINK)
tests_drivers_driver_LDADD = libraytop.so.0
tests_drivers_driver_LDFLAGS = $(AM_LDFLAGS) $(DRIVER_LINK)
tests_drivers_driver_SOURCES = tests/drivers/driver.c tests/drivers/driver.h
tests_drivers_driver_SOURCES += tests/drivers/checks.c tests/drivers/functions.c
sim_sources = tests/sim/sched_check.c tests/sim/sched_check.h tests/sim/seeds.h
sim_world_sources = $(sim_sources) tests/sim/world.c tests/sim/world.h tests/sim/world_check.c \
	tests/sim/world_crash.c tests/sim/world_reasons.c
tests_sim_test_backlog_SOURCES = tests/sim/test_backlog.c $(sim_sources)
tests_sim_test_ending_SOURCES = tests/sim/test_ending.c $(sim_world_sources)
tests_sim_test_placement_SOURCES = tests/sim/test_placement.c $(sim_world_sources)
tests_sim_test_scaling_SOURCES = tests/sim/test_scaling.c $(sim_world_sources)
tests_sim_test_sharing_SOURCES = tests/sim/test_sharing.c tests/sim/lab.c tests/sim/lab.h \
	tests/sim/lab_check.c tests/sim/lab_reasons.c $(sim_sources)
tests_sim_test_starving_SOURCES = tests/sim/test_starving.c $(sim_sources)
tests_sim_test_tasks_SOURCES = tests/sim/test_tasks.c tests/sim/stage.c tests/sim/stage.h $(sim_sources)
tests_unit_test_fleet_LDADD = $(raytopd_LDADD) $(CMOCKA_LIBS)
tests_unit_test_fleet_SOURCES = tests/unit/test_fleet.c tests/unit/fleet_rig.c tests/unit/fleet_rig.h \
	tests/unit/fake_host.c tests/unit/fake_host.h
tests_unit_test_sched_SOURCES = tests/unit/test_sched.c tests/sim/sched_check.c tests/sim/sched_check.h
tests_unit_test_store_SOURCES = tests/unit/test_store.c tests/unit/store_rig.c tests/unit/store_rig.h

include tests/fuzz.mk
include tests/tools.mk
