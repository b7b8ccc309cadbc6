pkginclude_HEADERS += core/include/tenon/models.h

libcore_a_SOURCES += \
	core/engine/models/models.c core/engine/models/models.h \
	core/engine/models/runner.c core/engine/models/runner.h \
	core/engine/models/second.c core/engine/models/second.h \
	core/engine/models/sources.c core/engine/models/sources.h \
	core/engine/models/stand.c core/engine/models/stand.h \
	core/engine/models/state.h \
	core/engine/models/tracks.c core/engine/models/tracks.h

UNIT_TESTS += tests/unit/test_second_models
