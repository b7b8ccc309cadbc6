# Of the core's libraries, it uses only jansson.
plugin_PROGRAMS += tenon-plugins/sim.so
tenon_plugins_sim_so_SOURCES = \
	backends/sim/answer.c backends/sim/answer.h \
	backends/sim/plugin.c \
	backends/sim/profile.c backends/sim/profile.h
tenon_plugins_sim_so_CPPFLAGS = $(PLUGIN_CPPFLAGS) $(CORE_CFLAGS)
tenon_plugins_sim_so_CFLAGS = $(PLUGIN_CFLAGS)
tenon_plugins_sim_so_LDFLAGS = $(PLUGIN_LINK_FLAGS) -Wl,--as-needed
tenon_plugins_sim_so_LDADD = $(CORE_LIBS) -lm
