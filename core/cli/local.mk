tenon_SOURCES += \
	core/cli/bench.c \
	core/cli/check.c \
	core/cli/cli.c core/cli/cli.h \
	core/cli/events.c \
	core/cli/grammar.c \
	core/cli/main.c \
	core/cli/notify.c core/cli/notify.h \
	core/cli/options.c core/cli/options.h \
	core/cli/plan.c \
	core/cli/plugins.c \
	core/cli/probe.c core/cli/probe.h \
	core/cli/progress.c core/cli/progress.h \
	core/cli/pull.c \
	core/cli/remote.c core/cli/remote.h \
	core/cli/render.c \
	core/cli/replay.c \
	core/cli/resolve.c core/cli/resolve.h \
	core/cli/run.c \
	core/cli/serve.c \
	core/cli/status.c \
	core/cli/talk.c core/cli/talk.h \
	core/cli/tokenize.c \
	core/cli/verify.c core/cli/verify.h
