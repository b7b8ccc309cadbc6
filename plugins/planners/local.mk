plugin_PROGRAMS += tenon-plugins/noop.so
tenon_plugins_noop_so_SOURCES = plugins/planners/noop.c plugins/planners/common.h
tenon_plugins_noop_so_CPPFLAGS = $(STRATEGY_CPPFLAGS)
tenon_plugins_noop_so_CFLAGS = $(PLUGIN_CFLAGS)
tenon_plugins_noop_so_LDFLAGS = $(PLUGIN_LINK_FLAGS)
tenon_plugins_noop_so_LDADD = libplugin.a

plugin_PROGRAMS += tenon-plugins/load.so
tenon_plugins_load_so_SOURCES = plugins/planners/load.c plugins/planners/common.h
tenon_plugins_load_so_CPPFLAGS = $(STRATEGY_CPPFLAGS)
tenon_plugins_load_so_CFLAGS = $(PLUGIN_CFLAGS)
tenon_plugins_load_so_LDFLAGS = $(PLUGIN_LINK_FLAGS)
tenon_plugins_load_so_LDADD = libplugin.a

plugin_PROGRAMS += tenon-plugins/sla.so
tenon_plugins_sla_so_SOURCES = plugins/planners/sla.c plugins/planners/common.h \
	plugins/planners/fit.c plugins/planners/fit.h \
	plugins/planners/forecast.c plugins/planners/forecast.h
tenon_plugins_sla_so_CPPFLAGS = $(STRATEGY_CPPFLAGS)
tenon_plugins_sla_so_CFLAGS = $(PLUGIN_CFLAGS)
tenon_plugins_sla_so_LDFLAGS = $(PLUGIN_LINK_FLAGS)
tenon_plugins_sla_so_LDADD = libplugin.a -lm

plugin_PROGRAMS += tenon-plugins/exec.so
tenon_plugins_exec_so_SOURCES = plugins/planners/exec.c plugins/planners/common.h \
	plugins/planners/child.c plugins/planners/child.h
tenon_plugins_exec_so_CPPFLAGS = $(STRATEGY_CPPFLAGS) $(CORE_CFLAGS)
tenon_plugins_exec_so_CFLAGS = $(PLUGIN_CFLAGS)
tenon_plugins_exec_so_LDFLAGS = $(PLUGIN_LINK_FLAGS) -Wl,--as-needed
tenon_plugins_exec_so_LDADD = libplugin.a $(CORE_LIBS) -lm
