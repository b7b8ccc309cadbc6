libcore_a_SOURCES += \
	core/events/events.c core/events/events.h \
	core/events/kinds.h
