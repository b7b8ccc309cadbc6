libcore_a_SOURCES += \
	core/verify/backend/check_adapters.c \
	core/verify/backend/check_attention.c \
	core/verify/backend/check_contract.c \
	core/verify/backend/check_exact.c \
	core/verify/backend/check_experts.c \
	core/verify/backend/check_ops.c \
	core/verify/backend/check_picks.c \
	core/verify/backend/check_state.c \
	core/verify/backend/conformance.h \
	core/verify/backend/reference.c core/verify/backend/reference.h \
	core/verify/backend/rig.c core/verify/backend/rig.h \
	core/verify/backend/sketch.c core/verify/backend/sketch.h \
	core/verify/backend/stored.c \
	core/verify/backend/trial.c core/verify/backend/trial.h

BACKEND_TEST_SOURCES = tests/unit/backend/host.c tests/unit/backend/host.h

# Not a plugin, but likewise built for the tests to use.
TEST_PLUGINS += tests/unit/backend_probe
tests_unit_backend_probe_SOURCES = tests/unit/backend/probe.c $(BACKEND_TEST_SOURCES)
