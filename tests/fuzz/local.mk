FUZZ_TARGETS = \
	tests/fuzz/admin.c \
	tests/fuzz/admin_daemon.c tests/fuzz/admin_daemon.h \
	tests/fuzz/answer.c \
	tests/fuzz/disk.c \
	tests/fuzz/frames.c \
	tests/fuzz/fuzz.h \
	tests/fuzz/grammar.c \
	tests/fuzz/input.c \
	tests/fuzz/jinja.c \
	tests/fuzz/model.c \
	tests/fuzz/peer.c tests/fuzz/peer.h \
	tests/fuzz/peer_adapter.c \
	tests/fuzz/peer_engine.c \
	tests/fuzz/peer_stages.c \
	tests/fuzz/peer_transfer.c \
	tests/fuzz/request.c \
	tests/fuzz/sample.c tests/fuzz/sample.h \
	tests/fuzz/sample_model.c \
	tests/fuzz/scratch.c tests/fuzz/scratch.h \
	tests/fuzz/stand_in.h \
	tests/fuzz/targets.c \
	tests/fuzz/tokenizer.c

# What request.c stands in for.
FUZZ_WRAPS = -Wl,--wrap=adapters_bind,--wrap=adapters_has \
	-Wl,--wrap=call_fail,--wrap=call_reply,--wrap=call_run \
	-Wl,--wrap=call_stream_end,--wrap=call_stream_send,--wrap=call_stream_start \
	-Wl,--wrap=generation_cancel,--wrap=generation_start \
	-Wl,--wrap=http_header,--wrap=http_stream_is_lagging

# And the files of the targets admin and peer.
FUZZ_WRAPS += -Wl,--wrap=adapter_copy_read \
	-Wl,--wrap=child_pass_caller,--wrap=child_pid,--wrap=child_read_status \
	-Wl,--wrap=child_send,--wrap=child_start,--wrap=child_stop \
	-Wl,--wrap=connect,--wrap=curl_easy_perform \
	-Wl,--wrap=link_receive,--wrap=link_receive_some,--wrap=link_send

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
