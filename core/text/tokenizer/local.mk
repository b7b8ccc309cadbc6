libcore_a_SOURCES += \
	core/text/span.h \
	core/text/tokenizer.h \
	core/text/tokenizer/added.c core/text/tokenizer/added.h \
	core/text/tokenizer/bpe.c core/text/tokenizer/bpe.h \
	core/text/tokenizer/bulk.c core/text/tokenizer/bulk.h \
	core/text/tokenizer/encode.c \
	core/text/tokenizer/fields.c core/text/tokenizer/fields.h \
	core/text/tokenizer/load.h \
	core/text/tokenizer/load_folder.c \
	core/text/tokenizer/load_gguf.c \
	core/text/tokenizer/load_steps.c \
	core/text/tokenizer/load_tokens.c \
	core/text/tokenizer/locate.c \
	core/text/tokenizer/nfc.c core/text/tokenizer/nfc.h \
	core/text/tokenizer/normalizer.c core/text/tokenizer/normalizer.h \
	core/text/tokenizer/parts.h \
	core/text/tokenizer/passage.h \
	core/text/tokenizer/pattern.c core/text/tokenizer/pattern.h \
	core/text/tokenizer/presets.c core/text/tokenizer/presets.h \
	core/text/tokenizer/splitter.c core/text/tokenizer/splitter.h \
	core/text/tokenizer/tokenizer.c \
	core/text/tokenizer/vocab.c core/text/tokenizer/vocab.h

UNIT_TESTS += tests/unit/test_tokenizer
