libcore_a_SOURCES += \
	core/front/adapters/routes.c \
	core/front/admin/admin.c core/front/admin/admin.h \
	core/front/api/gate.c core/front/api/gate.h \
	core/front/api/route.h core/front/api/routes.c \
	core/front/assets.c core/front/assets.h \
	core/front/child.c core/front/child.h \
	core/front/fetch.c core/front/fetch.h \
	core/front/generation.c core/front/generation.h \
	core/front/report.h \
	core/front/roster.h \
	core/front/served.c core/front/served.h \
	core/front/supervisor.c core/front/supervisor.h
