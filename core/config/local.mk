libcore_a_SOURCES += \
	core/config/config.c core/config/config.h \
	core/config/document.c core/config/document.h \
	core/config/source.c core/config/source.h \
	core/config/values.c core/config/values.h
