libcore_a_SOURCES += \
	core/front/assets.c core/front/assets.h \
	core/front/child.c core/front/child.h \
	core/front/fetch.c core/front/fetch.h \
	core/front/generation.c core/front/generation.h \
	core/front/roster.h \
	core/front/served.c core/front/served.h
