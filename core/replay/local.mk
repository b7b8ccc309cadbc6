libcore_a_SOURCES += \
	core/replay/fleet.c \
	core/replay/journey.c \
	core/replay/live.c core/replay/live.h \
	core/replay/machine.c core/replay/machine.h \
	core/replay/page.c \
	core/replay/reckon.c core/replay/reckon.h \
	core/replay/replay.c core/replay/replay.h \
	core/replay/replica.c \
	core/replay/report.c core/replay/report.h \
	core/replay/route.c \
	core/replay/scrape.c core/replay/scrape.h \
	core/replay/spread.c core/replay/spread.h \
	core/replay/state.h \
	core/replay/ticks.c \
	core/replay/timeline.c core/replay/timeline.h \
	core/replay/trace.c core/replay/trace.h

pkginclude_HEADERS += core/include/tenon/planner.h core/include/tenon/timing.h
