libcore_a_SOURCES += \
	core/model/hub.h \
	core/model/hub/blob.c core/model/hub/blob.h \
	core/model/hub/cache.c core/model/hub/cache.h \
	core/model/hub/client.c core/model/hub/client.h \
	core/model/hub/environment.c core/model/hub/environment.h \
	core/model/hub/hub.c \
	core/model/hub/listing.c core/model/hub/listing.h \
	core/model/hub/repo.c core/model/hub/repo.h

UNIT_TESTS += tests/unit/test_hub
