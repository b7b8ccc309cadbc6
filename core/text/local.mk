libcore_a_SOURCES += \
	core/text/stop.c core/text/stop.h \
	core/text/stream.c core/text/stream.h \
	core/text/thinking.c core/text/thinking.h \
	core/text/vocabulary.c core/text/vocabulary.h

UNIT_TESTS += tests/unit/test_stream
