libcore_a_SOURCES += \
	core/base/arena.c core/base/arena.h \
	core/base/array.c core/base/array.h \
	core/base/buf.c core/base/buf.h \
	core/base/clock.c core/base/clock.h \
	core/base/digest.c core/base/digest.h \
	core/base/error.c core/base/error.h \
	core/base/file.c core/base/file.h \
	core/base/heap.c core/base/heap.h \
	core/base/json.c core/base/json.h \
	core/base/log.c core/base/log.h \
	core/base/priority.h \
	core/base/tokens.c core/base/tokens.h \
	core/base/utf8.c core/base/utf8.h \
	core/base/worker.c core/base/worker.h \
	core/engine/channel.c core/engine/channel.h \
	core/engine/disk.c core/engine/disk.h \
	core/engine/dump.c core/engine/dump.h \
	core/engine/engine.c core/engine/engine.h \
	core/engine/identity.c core/engine/identity.h \
	core/engine/page_file.c core/engine/page_file.h \
	core/engine/page_io.h \
	core/engine/protocol.c core/engine/protocol.h \
	core/engine/settings.h \
	core/engine/setup.c core/engine/setup.h \
	core/engine/swap.c core/engine/swap.h \
	core/engine/tiers.c core/engine/tiers.h \
	core/events/events.c core/events/events.h \
	core/events/kinds.h \
	core/front/assets.c core/front/assets.h \
	core/front/child.c core/front/child.h \
	core/front/fetch.c core/front/fetch.h \
	core/front/generation.c core/front/generation.h \
	core/front/roster.h \
	core/front/served.c core/front/served.h \
	core/loader/backend.c core/loader/backend.h \
	core/loader/call.c core/loader/call.h \
	core/loader/host.c core/loader/host.h \
	core/loader/inspect.c core/loader/inspect.h \
	core/loader/library.c core/loader/library.h \
	core/loader/resolve.c core/loader/resolve.h \
	core/loader/search.c core/loader/search.h \
	core/sched/admit.c core/sched/admit.h \
	core/sched/advance.c core/sched/advance.h \
	core/sched/beam.c core/sched/beam.h \
	core/sched/kv.c core/sched/kv.h \
	core/sched/message.h \
	core/sched/pace.c core/sched/pace.h \
	core/sched/pages.c core/sched/pages.h \
	core/sched/params.c core/sched/params.h \
	core/sched/pick.c core/sched/pick.h \
	core/sched/plan.c core/sched/plan.h \
	core/sched/policy.h \
	core/sched/request.c core/sched/request.h \
	core/sched/restore.c core/sched/restore.h \
	core/sched/row.c core/sched/row.h \
	core/sched/sched.c core/sched/sched.h \
	core/sched/state.h \
	core/sched/store.h \
	core/text/stop.c core/text/stop.h \
	core/text/stream.c core/text/stream.h \
	core/text/vocabulary.c core/text/vocabulary.h

tenon_SOURCES += \
	core/cli/check.c \
	core/cli/cli.c core/cli/cli.h \
	core/cli/main.c \
	core/cli/options.c core/cli/options.h \
	core/cli/plugins.c \
	core/cli/probe.c core/cli/probe.h \
	core/cli/run.c \
	core/cli/serve.c \
	core/cli/talk.c core/cli/talk.h

# The prefix may change between one configure and the next.
AM_CPPFLAGS += -DPLUGIN_DIR='"$(plugindir)"'
core/loader/search.$(OBJEXT): Makefile

UNIT_TESTS += tests/unit/test_base tests/unit/test_pick tests/unit/test_protocol \
	tests/unit/test_stream
EXTRA_DIST += tests/unit/random.h
