# libFuzzer. Each tests/fuzz/fuzz_NAME.c is a target, which starts from tests/fuzz/seeds/NAME. They
# are built with clang in fuzz/, where only the parsers are compiled again, with instrumentation.

FUZZ_CC = clang
FUZZ_FLAGS = -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all
FUZZ_SECONDS = 300
FUZZ_TARGETS = $(patsubst tests/fuzz/fuzz_%.c,%,$(call sources_like,tests/fuzz/fuzz_*.c))

fuzz_sources = $(call sources_like,config/*.c core/model/state/*.c core/store/record.c \
	core/store/compact.c lib/hashtab.c lib/shared.c \
	core/store/keyset.c core/store/redis_url.c core/node/gpus.c core/node/listeners.c \
	core/node/nvidia_smi.c core/node/claims.c core/model/scheduler/gpu_models.c \
	core/head/engine/ray/commands.c core/protocol/packet.c core/protocol/row_chain.c \
	$(addprefix providers/transport/,mux.c wire.c) \
	$(addprefix providers/transport/ssh/,failure.c keys.c settings.c target.c) \
	$(addprefix core/protocol/,cluster_record.c cluster_spec.c fields.c migration.c sleep_note.c) \
	core/model/verdict/*.c core/node/py_spy.c core/node/threads.c tui/command/stack_text.c \
	core/node/shells.c core/head/fleet/progress.c core/head/fleet/migration.c \
	core/client/notes.c core/protocol/versions.c tui/batch/fetch_choice.c lib/listing.c \
	core/client/address.c $(addprefix tui/command/,invocation.c parse.c words.c) \
	core/launcher/mirror.c tui/console/glyph.c tui/console/log_line.c \
	core/protocol/screen.c tui/batch/detach_keys.c \
	$(addprefix core/head/logs/,cursor.c file.c index.c segments.c spare.c) \
	$(addprefix core/head/engine/ray/,output.c python_json.c replies.c report.c report_text.c \
		census.c serve_counts.c setup_failure.c submission.c task_errors.c usage.c) \
	$(addprefix core/head/kube/,answer.c cluster.c pod.c pods.c shortage.c) \
	core/model/state/task_record.c core/model/state/task_report.c \
	providers/*/replies.c providers/cloud/answer.c \
	providers/gcp/policy.c providers/slurm/answers.c \
	$(addprefix lib/,alloc.c base64.c blobs.c buf.c clock.c error.c files.c json.c patterns.c \
		quantity.c resources.c resp.c stream.c strv.c text.c excludes.c local_files.c \
		tree_filter.c wildcard.c tree.c tree_parse.c tree_parts.c why.c command_file.c indices.c moment.c))
fuzz_objects = $(fuzz_sources:%.c=fuzz/objects/%.o)

fuzz/objects/%.o: %.c $(call sources_like,*/*.h */*/*.h */*/*/*.h)
	$(AM_V_CC)$(MKDIR_P) $(@D) && $(FUZZ_CC) $(DEFS) $(AM_CPPFLAGS) -std=c11 $(FUZZ_FLAGS) \
		-fsanitize=fuzzer-no-link -c -o $@ $<

fuzz/parsers.a: $(fuzz_objects)
	$(AM_V_AR)rm -f $@ && $(AR) crs $@ $(fuzz_objects)

fuzz/%/target: fuzz/objects/tests/fuzz/fuzz_%.o fuzz/parsers.a libtui.a libcore.a \
		libproviders.a libbase.a
	$(AM_V_CCLD)$(MKDIR_P) $(@D)/corpus && $(FUZZ_CC) $(FUZZ_FLAGS) -fsanitize=fuzzer -o $@ \
		-Wl,--start-group $^ -Wl,--end-group -Wl,--as-needed $(DAEMON_LIBS)

# $(call run_fuzzer,OPTIONS AND THE FOLDER FOR NEW INPUTS)
run_fuzzer = $< -timeout=20 -max_len=4096 -artifact_prefix=fuzz/$*/ $(1) \
	$(srcdir)/tests/fuzz/seeds/$* >fuzz/$*/log 2>&1 || { tail -n 60 fuzz/$*/log; exit 1; }; \
	echo "fuzz $*: $$(grep DONE fuzz/$*/log)"

fuzz-long-%: fuzz/%/target
	@$(call run_fuzzer,-max_total_time=$(FUZZ_SECONDS) fuzz/$*/corpus)

fuzz-short-%: fuzz/%/target
	@rm -rf fuzz/$*/short && mkdir fuzz/$*/short
	@$(call run_fuzzer,-seed=1 -runs=20000 -max_total_time=3 fuzz/$*/short)

fuzz: $(FUZZ_TARGETS:%=fuzz-long-%)
fuzz-short: $(FUZZ_TARGETS:%=fuzz-short-%)

clean-local:
	rm -rf fuzz

EXTRA_DIST += tests/fuzz/seeds
.PRECIOUS: fuzz/objects/%.o fuzz/%/target
.PHONY: fuzz fuzz-short
