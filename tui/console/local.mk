libconsole_a_SOURCES += \
	tui/console/accounts.c \
	tui/console/call.c tui/console/call.h \
	tui/console/canvas.c tui/console/canvas.h \
	tui/console/changes.c tui/console/changes.h \
	tui/console/chart.c tui/console/chart.h \
	tui/console/child.c tui/console/child.h \
	tui/console/chrome.c tui/console/chrome.h \
	tui/console/cluster_actions.c tui/console/cluster_actions.h \
	tui/console/clusters.c \
	tui/console/command.c tui/console/command.h \
	tui/console/console.c tui/console/console.h \
	tui/console/detail_tasks.c \
	tui/console/detail.c \
	tui/console/dialog.c tui/console/dialog.h \
	tui/console/dispatch.c \
	tui/console/downloads.c tui/console/downloads.h \
	tui/console/editor.c tui/console/editor.h \
	tui/console/elements.c \
	tui/console/fetcher.c tui/console/fetcher.h \
	tui/console/forecast.c tui/console/forecast.h \
	tui/console/glyph.c tui/console/glyph.h \
	tui/console/gpus.c tui/console/gpus.h \
	tui/console/grid.c tui/console/grid.h \
	tui/console/grid_keys.c \
	tui/console/heatmap.c \
	tui/console/help.c \
	tui/console/input.c tui/console/input.h \
	tui/console/keymap.c tui/console/keymap.h \
	tui/console/kinds.c \
	tui/console/launch.c \
	tui/console/layout.c tui/console/layout.h \
	tui/console/list.c \
	tui/console/log.c \
	tui/console/log_line.c tui/console/log_line.h \
	tui/console/log_search.c tui/console/log_search.h \
	tui/console/log_view.c tui/console/log_view.h \
	tui/console/log_window.c tui/console/log_window.h \
	tui/console/model.c tui/console/model.h \
	tui/console/operations.c tui/console/operations.h \
	tui/console/output.c \
	tui/console/overview.c \
	tui/console/packer.c tui/console/packer.h \
	tui/console/panes.h \
	tui/console/prompt.c \
	tui/console/results.c \
	tui/console/session.c tui/console/session.h \
	tui/console/settings.c tui/console/settings.h \
	tui/console/sheet.c tui/console/sheet.h \
	tui/console/stack.c \
	tui/console/submit.c \
	tui/console/submit_fill.c \
	tui/console/submit_form.h \
	tui/console/table.c tui/console/table.h \
	tui/console/terminal.c tui/console/terminal.h \
	tui/console/theme.c tui/console/theme.h \
	tui/console/usage.c \
	tui/console/use.c \
	tui/console/use_graph.c tui/console/use_graph.h \
	tui/console/uploads.c tui/console/uploads.h \
	tui/console/warnings.c \
	tui/console/why.c

screenshots: all
	$(srcdir)/scripts/install-deps test screenshots ray
	RAYTOP_BUILD=$(abs_builddir) /usr/bin/python3 -B $(srcdir)/tests/screenshots/take.py

.PHONY: screenshots
