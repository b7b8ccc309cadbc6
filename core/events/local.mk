libcore_a_SOURCES += \
	core/events/events.c core/events/events.h \
	core/events/history.c core/events/history.h \
	core/events/kinds.h

UNIT_TESTS += tests/unit/test_events
