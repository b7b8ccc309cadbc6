# One make for the whole tree. Each part lists its own files in a local.mk.

# Exact results need every floating-point operation to be the one that is written.
AM_CFLAGS = -std=c11 -ffp-contract=off -pthread -Wall -Wextra -Wshadow -Wstrict-prototypes \
	-Wmissing-prototypes -Wvla $(CHECK_CFLAGS)
ARFLAGS = cr

# The core, and its tests.
AM_CPPFLAGS = $(PLUGIN_CPPFLAGS) -I$(srcdir)/core $(CORE_CFLAGS) $(CMOCKA_CFLAGS)
LDADD = libcore.a $(CORE_LIBS) $(CMOCKA_LIBS) -lm

# Plugins see the public headers and nothing else of the core.
PLUGIN_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir)/core/include
PLUGIN_CFLAGS = $(AM_CFLAGS) -fPIC -fvisibility=hidden
PLUGIN_LINK_FLAGS = -shared -Wl,-z,defs

# They are built into tenon-plugins/, where the tenon beside it looks before it is installed.
plugindir = $(libdir)/tenon
plugin_PROGRAMS =

bin_PROGRAMS = tenon
tenon_SOURCES =
tenon_LDADD = libcore.a $(CORE_LIBS) -lm

noinst_LIBRARIES = libcore.a
libcore_a_SOURCES =

pkginclude_HEADERS = core/include/tenon/plugin.h core/include/tenon/program.h \
	core/include/tenon/backend.h core/include/tenon/picks.h core/include/tenon/lora.h \
	core/include/tenon/strategy.h core/include/tenon/processor.h core/include/tenon/grammar.h \
	core/include/tenon/drafter.h

UNIT_TESTS =
TEST_PLUGINS =
BENCHMARKS =
CLEANFILES =
EXTRA_DIST = LICENSE README.md pyproject.toml docs tests/e2e tests/support tests/unit/unit.h

include backends/common/local.mk
include backends/cpu/local.mk
include backends/gpu/local.mk
include backends/sim/local.mk
include contrib/local.mk
include core/base/local.mk
include core/bench/local.mk
include core/cli/local.mk
include core/config/local.mk
include core/engine/local.mk
include core/engine/models/local.mk
include core/events/local.mk
include core/front/adapters/local.mk
include core/front/admin/local.mk
include core/front/api/local.mk
include core/front/kv/local.mk
include core/front/local.mk
include core/loader/local.mk
include core/model/hub/local.mk
include core/model/local.mk
include core/replay/local.mk
include core/sched/local.mk
include core/text/jinja/local.mk
include core/text/local.mk
include core/text/tokenizer/local.mk
include core/verify/backend/local.mk
include core/verify/local.mk
include etc/local.mk
include plugins/common/local.mk
include plugins/drafters/local.mk
include plugins/grammar/local.mk
include plugins/logits/local.mk
include plugins/planners/local.mk
include tests/fuzz/local.mk
include tests/faults/local.mk
include tests/local.mk

if HAVE_CMOCKA
check_PROGRAMS = $(UNIT_TESTS) $(TEST_PLUGINS) $(BENCHMARKS)
TESTS = $(UNIT_TESTS)
endif

dist-hook:
	find $(distdir) -name __pycache__ -prune -exec rm -rf {} +
