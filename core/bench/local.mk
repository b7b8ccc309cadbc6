libcore_a_SOURCES += \
	core/bench/bench.c core/bench/bench.h \
	core/bench/calibrate.c core/bench/calibrate.h \
	core/bench/rehearsal.c core/bench/rehearsal.h \
	core/bench/work.c core/bench/work.h

pkginclude_HEADERS += core/include/tenon/peaks.h
