LOGITS_COMMON = plugins/logits/common.h plugins/logits/stack.c plugins/logits/stack.h \
	plugins/logits/values.c plugins/logits/values.h
LOGITS_LOOPS = plugins/logits/loops.c plugins/logits/loops.h

# Of the core's libraries, these use only jansson.
LOGITS_PREPROCESSING = $(STRATEGY_CPPFLAGS) $(CORE_CFLAGS)
LOGITS_LINK_FLAGS = $(PLUGIN_LINK_FLAGS) -Wl,--as-needed
LOGITS_LIBS = $(CORE_LIBS) -lm

plugin_PROGRAMS += tenon-plugins/penalties.so
tenon_plugins_penalties_so_SOURCES = plugins/logits/penalties.c $(LOGITS_COMMON) \
	plugins/logits/dry.c plugins/logits/dry.h plugins/logits/tally.h \
	plugins/logits/terms.c plugins/logits/terms.h
tenon_plugins_penalties_so_CPPFLAGS = $(LOGITS_PREPROCESSING)
tenon_plugins_penalties_so_CFLAGS = $(PLUGIN_CFLAGS)
tenon_plugins_penalties_so_LDFLAGS = $(LOGITS_LINK_FLAGS)
tenon_plugins_penalties_so_LDADD = libplugin.a $(LOGITS_LIBS)

plugin_PROGRAMS += tenon-plugins/thinking.so
tenon_plugins_thinking_so_SOURCES = plugins/logits/thinking.c $(LOGITS_COMMON) $(LOGITS_LOOPS)
tenon_plugins_thinking_so_CPPFLAGS = $(LOGITS_PREPROCESSING)
tenon_plugins_thinking_so_CFLAGS = $(PLUGIN_CFLAGS)
tenon_plugins_thinking_so_LDFLAGS = $(LOGITS_LINK_FLAGS)
tenon_plugins_thinking_so_LDADD = libplugin.a $(LOGITS_LIBS)

plugin_PROGRAMS += tenon-plugins/watchdog.so
tenon_plugins_watchdog_so_SOURCES = plugins/logits/watchdog.c $(LOGITS_COMMON) $(LOGITS_LOOPS)
tenon_plugins_watchdog_so_CPPFLAGS = $(LOGITS_PREPROCESSING)
tenon_plugins_watchdog_so_CFLAGS = $(PLUGIN_CFLAGS)
tenon_plugins_watchdog_so_LDFLAGS = $(LOGITS_LINK_FLAGS)
tenon_plugins_watchdog_so_LDADD = libplugin.a $(LOGITS_LIBS)
