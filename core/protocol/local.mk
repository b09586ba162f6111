libcore_a_SOURCES += \
	core/protocol/cluster_record.c core/protocol/cluster_record.h \
	core/protocol/cluster_spec.c core/protocol/cluster_spec.h \
	core/protocol/held.c core/protocol/held.h \
	core/protocol/hook_script.c core/protocol/hook_script.h \
	core/protocol/migration.c core/protocol/migration.h \
	core/protocol/names.h \
	core/protocol/node_name.c core/protocol/node_name.h \
	core/protocol/packet.c core/protocol/packet.h \
	core/protocol/refusal.c core/protocol/refusal.h \
	core/protocol/row_chain.c core/protocol/row_chain.h \
	core/protocol/screen.c core/protocol/screen.h \
	core/protocol/sleep_note.c core/protocol/sleep_note.h \
	core/protocol/terminal.h \
	core/protocol/versions.c core/protocol/versions.h
