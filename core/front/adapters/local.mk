libcore_a_SOURCES += \
	core/front/adapters/adapters.h \
	core/front/adapters/routes.h
