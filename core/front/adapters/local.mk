libcore_a_SOURCES += \
	core/front/adapters/adapters.c core/front/adapters/adapters.h \
	core/front/adapters/bindings.c \
	core/front/adapters/commands.c core/front/adapters/commands.h \
	core/front/adapters/copy.c core/front/adapters/copy.h \
	core/front/adapters/load.c \
	core/front/adapters/names.c \
	core/front/adapters/peer.c core/front/adapters/peer.h \
	core/front/adapters/route_peer.c core/front/adapters/route_peer.h \
	core/front/adapters/routes.c \
	core/front/adapters/slots.c \
	core/front/adapters/table.h
