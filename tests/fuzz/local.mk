FUZZ_TARGETS = \
	tests/fuzz/answer.c \
	tests/fuzz/disk.c \
	tests/fuzz/frames.c \
	tests/fuzz/fuzz.h \
	tests/fuzz/grammar.c \
	tests/fuzz/input.c \
	tests/fuzz/jinja.c \
	tests/fuzz/model.c \
	tests/fuzz/request.c \
	tests/fuzz/sample.c tests/fuzz/sample.h \
	tests/fuzz/scratch.c tests/fuzz/scratch.h \
	tests/fuzz/targets.c \
	tests/fuzz/tokenizer.c

# What request.c stands in for.
FUZZ_WRAPS = -Wl,--wrap=adapters_bind,--wrap=adapters_has \
	-Wl,--wrap=call_fail,--wrap=call_reply,--wrap=call_run \
	-Wl,--wrap=call_stream_end,--wrap=call_stream_send,--wrap=call_stream_start \
	-Wl,--wrap=generation_cancel,--wrap=generation_start \
	-Wl,--wrap=http_header,--wrap=http_stream_is_lagging

UNIT_TESTS += tests/fuzz/test_corpus
tests_fuzz_test_corpus_SOURCES = tests/fuzz/test_corpus.c $(FUZZ_TARGETS)
tests_fuzz_test_corpus_LDFLAGS = $(FUZZ_WRAPS)

# It needs clang, so only contrib/fuzz asks for it.
EXTRA_PROGRAMS = tests/fuzz/fuzzer
tests_fuzz_fuzzer_SOURCES = tests/fuzz/fuzzer.c tests/fuzz/mutate.c tests/fuzz/mutate.h \
	$(FUZZ_TARGETS)
tests_fuzz_fuzzer_LDFLAGS = -fsanitize=fuzzer $(FUZZ_WRAPS)
CLEANFILES += tests/fuzz/fuzzer

EXTRA_DIST += contrib/fuzz tests/fuzz/corpus
