libcore_a_SOURCES += \
	core/front/assets.c core/front/assets.h \
	core/front/blame.c core/front/blame.h \
	core/front/child.c core/front/child.h \
	core/front/content.c core/front/content.h \
	core/front/edition.c core/front/edition.h \
	core/front/fetch.c core/front/fetch.h \
	core/front/generation.c core/front/generation.h \
	core/front/host.h \
	core/front/keeper.c core/front/keeper.h \
	core/front/record.h \
	core/front/recorder.c core/front/recorder.h \
	core/front/relay.c core/front/relay.h \
	core/front/reload.c \
	core/front/report.h \
	core/front/residency.c \
	core/front/roster.c core/front/roster.h \
	core/front/served.c core/front/served.h core/front/served_parts.h \
	core/front/served_reload.c \
	core/front/served_view.c \
	core/front/stint.c core/front/stint.h \
	core/front/supervisor.c core/front/supervisor.h core/front/supervisor_parts.h
