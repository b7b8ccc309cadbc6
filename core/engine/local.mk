libcore_a_SOURCES += \
	core/engine/adapters.c core/engine/adapters.h \
	core/engine/channel.c core/engine/channel.h \
	core/engine/compiler.c core/engine/compiler.h \
	core/engine/disk.c core/engine/disk.h \
	core/engine/dump.c core/engine/dump.h \
	core/engine/engine.c core/engine/engine.h \
	core/engine/identity.c core/engine/identity.h \
	core/engine/link.c core/engine/link.h \
	core/engine/kv_log.c core/engine/kv_log.h \
	core/engine/load.c \
	core/engine/page_file.c core/engine/page_file.h \
	core/engine/page_io.h \
	core/engine/plugins.c core/engine/plugins.h \
	core/engine/pools.c core/engine/pools.h \
	core/engine/protocol.c core/engine/protocol.h \
	core/engine/settings.h \
	core/engine/setup.c core/engine/setup.h \
	core/engine/stages/chain.c core/engine/stages/chain.h \
	core/engine/stages/follower.c core/engine/stages/follower.h \
	core/engine/stages/parcel.c core/engine/stages/parcel.h \
	core/engine/stages/remote.c core/engine/stages/remote.h \
	core/engine/stages/stage.c core/engine/stages/stage.h \
	core/engine/state.h \
	core/engine/status.h \
	core/engine/steps.c \
	core/engine/swap.c core/engine/swap.h \
	core/engine/tiers.c core/engine/tiers.h \
	core/engine/transfer/give.c core/engine/transfer/pull.c \
	core/engine/transfer/transfer.h core/engine/transfer/transfers.c core/engine/transfer/transfers.h

UNIT_TESTS += tests/unit/test_parcel tests/unit/test_protocol
