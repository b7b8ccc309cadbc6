PLANNERS_COMMON = plugins/planners/common.c plugins/planners/common.h

plugin_PROGRAMS += tenon-plugins/noop.so
tenon_plugins_noop_so_SOURCES = plugins/planners/noop.c $(PLANNERS_COMMON)
tenon_plugins_noop_so_CPPFLAGS = $(PLUGIN_CPPFLAGS)
tenon_plugins_noop_so_CFLAGS = $(PLUGIN_CFLAGS)
tenon_plugins_noop_so_LDFLAGS = $(PLUGIN_LINK_FLAGS)
tenon_plugins_noop_so_LDADD =

plugin_PROGRAMS += tenon-plugins/load.so
tenon_plugins_load_so_SOURCES = plugins/planners/load.c $(PLANNERS_COMMON)
tenon_plugins_load_so_CPPFLAGS = $(PLUGIN_CPPFLAGS)
tenon_plugins_load_so_CFLAGS = $(PLUGIN_CFLAGS)
tenon_plugins_load_so_LDFLAGS = $(PLUGIN_LINK_FLAGS)
tenon_plugins_load_so_LDADD =

plugin_PROGRAMS += tenon-plugins/sla.so
tenon_plugins_sla_so_SOURCES = plugins/planners/sla.c $(PLANNERS_COMMON) \
	plugins/planners/fit.c plugins/planners/fit.h \
	plugins/planners/forecast.c plugins/planners/forecast.h
tenon_plugins_sla_so_CPPFLAGS = $(PLUGIN_CPPFLAGS)
tenon_plugins_sla_so_CFLAGS = $(PLUGIN_CFLAGS)
tenon_plugins_sla_so_LDFLAGS = $(PLUGIN_LINK_FLAGS)
tenon_plugins_sla_so_LDADD = -lm

plugin_PROGRAMS += tenon-plugins/exec.so
tenon_plugins_exec_so_SOURCES = plugins/planners/exec.c $(PLANNERS_COMMON) \
	plugins/planners/child.c plugins/planners/child.h
tenon_plugins_exec_so_CPPFLAGS = $(PLUGIN_CPPFLAGS) $(CORE_CFLAGS)
tenon_plugins_exec_so_CFLAGS = $(PLUGIN_CFLAGS)
tenon_plugins_exec_so_LDFLAGS = $(PLUGIN_LINK_FLAGS) -Wl,--as-needed
tenon_plugins_exec_so_LDADD = $(CORE_LIBS) -lm

EXTRA_DIST += contrib/planner.py
