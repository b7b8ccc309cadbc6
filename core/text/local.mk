libcore_a_SOURCES += \
	core/text/answer.c core/text/answer.h \
	core/text/answer_call.c core/text/answer_parser.h \
	core/text/answer_reader.c core/text/answer_reader.h \
	core/text/boundaries.c core/text/boundaries.h \
	core/text/effort.c core/text/effort.h \
	core/text/infill.c core/text/infill.h \
	core/text/markup.c core/text/markup.h \
	core/text/stop.c core/text/stop.h \
	core/text/stream.c core/text/stream.h \
	core/text/structure.c core/text/structure.h \
	core/text/thinking.c core/text/thinking.h \
	core/text/tool_format.c core/text/tool_format.h \
	core/text/tools.c core/text/tools.h \
	core/text/vocabulary.c core/text/vocabulary.h

UNIT_TESTS += tests/unit/test_stream
UNIT_TESTS += tests/unit/test_answer
