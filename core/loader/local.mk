libcore_a_SOURCES += \
	core/loader/backend.c core/loader/backend.h \
	core/loader/call.c core/loader/call.h \
	core/loader/host.c core/loader/host.h \
	core/loader/inspect.c core/loader/inspect.h \
	core/loader/lexicon.c core/loader/lexicon.h \
	core/loader/library.c core/loader/library.h \
	core/loader/planner.c core/loader/planner.h \
	core/loader/resolve.c core/loader/resolve.h \
	core/loader/search.c core/loader/search.h \
	core/loader/strategy.c core/loader/strategy.h

# The prefix may change between one configure and the next.
AM_CPPFLAGS += -DPLUGIN_DIR='"$(plugindir)"'
core/loader/search.$(OBJEXT): Makefile
