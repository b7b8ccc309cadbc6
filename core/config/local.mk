libcore_a_SOURCES += \
	core/config/addresses.c core/config/addresses.h \
	core/config/config.c core/config/config.h \
	core/config/document.c core/config/document.h \
	core/config/keys.c core/config/keys.h \
	core/config/kv_events.c core/config/kv_events.h \
	core/config/names.c core/config/names.h \
	core/config/source.c core/config/source.h \
	core/config/strategies.c core/config/strategies.h \
	core/config/values.c core/config/values.h

UNIT_TESTS += tests/unit/test_config
