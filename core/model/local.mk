libcore_a_SOURCES += \
	core/model/adapter.h \
	core/model/adapter/deltas.c \
	core/model/adapter/files.c core/model/adapter/files.h \
	core/model/adapter/order.c core/model/adapter/order.h \
	core/model/adapter/peft.c core/model/adapter/peft.h \
	core/model/arch/arch.c core/model/arch/arch.h \
	core/model/arch/dflash.c \
	core/model/arch/gemma3.c \
	core/model/arch/gpt2.c \
	core/model/arch/heads.h \
	core/model/arch/llama.c \
	core/model/arch/mistral.c \
	core/model/arch/mtp.c \
	core/model/arch/qwen.c \
	core/model/arch/qwen3_5.c \
	core/model/binder.c core/model/binder.h \
	core/model/builder.c core/model/builder.h \
	core/model/convert.c core/model/convert.h \
	core/model/folder.c core/model/folder.h \
	core/model/gguf.c core/model/gguf.h \
	core/model/gguf_keys.c core/model/gguf_parts.h \
	core/model/head.c core/model/head.h \
	core/model/metadata.c core/model/metadata.h \
	core/model/model.c core/model/model.h \
	core/model/naming.c core/model/naming.h \
	core/model/program.c core/model/program_parts.h \
	core/model/rope.c core/model/rope.h \
	core/model/safetensors.c core/model/safetensors.h \
	core/model/scaled.c core/model/scaled.h \
	core/model/schemes.c core/model/schemes.h \
	core/model/slice.c core/model/slice.h \
	core/model/source.c core/model/source.h \
	core/model/split.c core/model/split.h \
	core/model/stored.c core/model/stored.h \
	core/model/summary.c core/model/summary.h \
	core/model/weight.c core/model/weight.h

UNIT_TESTS += tests/unit/test_convert tests/unit/test_model tests/unit/test_model_faults
UNIT_TESTS += tests/unit/test_weight
tests_unit_test_model_faults_LDFLAGS = -Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc
EXTRA_DIST += tests/reference tests/unit/hybrid_files.h tests/unit/model_files.h
