libcore_a_SOURCES += \
	core/model/gguf.c core/model/gguf.h \
	core/model/model.h \
	core/model/source.c core/model/source.h \
	core/model/stored.c core/model/stored.h
