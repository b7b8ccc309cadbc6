libcore_a_SOURCES += core/front/kv/publisher.h

if HAVE_ZEROMQ
libcore_a_SOURCES += core/front/kv/batch.c core/front/kv/batch.h core/front/kv/publisher.c
else
libcore_a_SOURCES += core/front/kv/absent.c
endif
