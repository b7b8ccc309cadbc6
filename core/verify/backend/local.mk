libcore_a_SOURCES += core/verify/backend/conformance.h
