# Each of the standard plugins links its own copy.
STRATEGY_CPPFLAGS = $(PLUGIN_CPPFLAGS) -I$(srcdir)/plugins

noinst_LIBRARIES += libplugin.a
libplugin_a_SOURCES = \
	plugins/common/error.c plugins/common/error.h \
	plugins/common/offer.c plugins/common/offer.h \
	plugins/common/settings.c plugins/common/settings.h
libplugin_a_CPPFLAGS = $(STRATEGY_CPPFLAGS)
libplugin_a_CFLAGS = $(PLUGIN_CFLAGS)
