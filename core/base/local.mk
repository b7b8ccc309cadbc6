libcore_a_SOURCES += \
	core/base/arena.c core/base/arena.h \
	core/base/array.c core/base/array.h \
	core/base/buf.c core/base/buf.h \
	core/base/clock.c core/base/clock.h \
	core/base/descriptor.c core/base/descriptor.h \
	core/base/digest.c core/base/digest.h \
	core/base/error.c core/base/error.h \
	core/base/file.c core/base/file.h \
	core/base/heap.c core/base/heap.h \
	core/base/json.c core/base/json.h \
	core/base/log.c core/base/log.h \
	core/base/name.h \
	core/base/pairs.c core/base/pairs.h \
	core/base/priority.h \
	core/base/shortage.c core/base/shortage.h \
	core/base/signature.c core/base/signature.h \
	core/base/spool.c core/base/spool.h \
	core/base/tokens.c core/base/tokens.h \
	core/base/utf8.c core/base/utf8.h \
	core/base/worker.c core/base/worker.h

UNIT_TESTS += tests/unit/test_base
EXTRA_DIST += tests/unit/random.h
