libcore_a_SOURCES += \
	core/front/api/access.c core/front/api/access.h \
	core/front/api/adapter_pick.c core/front/api/adapter_pick.h \
	core/front/api/anthropic.c core/front/api/anthropic.h \
	core/front/api/anthropic_request.c \
	core/front/api/api.c core/front/api.h \
	core/front/api/body.c core/front/api/body.h \
	core/front/api/call.c core/front/api/call.h \
	core/front/api/dialogue.c core/front/api/dialogue.h \
	core/front/api/dialogue_answer.c \
	core/front/api/dialogue_tools.c \
	core/front/api/field.c core/front/api/field.h \
	core/front/api/gate.c core/front/api/gate.h \
	core/front/api/handoff.c core/front/api/handoff.h \
	core/front/api/http.c core/front/api/http.h \
	core/front/api/inference.c core/front/api/inference.h \
	core/front/api/listener.c core/front/api/listener.h \
	core/front/api/openai.c core/front/api/openai.h \
	core/front/api/openai_chat.c \
	core/front/api/openai_completions.c \
	core/front/api/openai_logprobs.c core/front/api/openai_logprobs.h \
	core/front/api/openai_messages.c \
	core/front/api/problem.c core/front/api/problem.h \
	core/front/api/prompt.c core/front/api/prompt.h \
	core/front/api/refusal.c core/front/api/refusal.h \
	core/front/api/responses.c core/front/api/responses.h \
	core/front/api/responses_request.c \
	core/front/api/route.h \
	core/front/api/route_lifecycle.c \
	core/front/api/route_models.c \
	core/front/api/route_tokenize.c \
	core/front/api/routes.c core/front/api/routes.h \
	core/front/api/sampling_fields.c core/front/api/sampling_fields.h \
	core/front/api/unique.c core/front/api/unique.h \
	core/front/api/wire.c core/front/api/wire.h

UNIT_TESTS += tests/unit/test_call tests/unit/test_http
