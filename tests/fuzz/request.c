/* The target request: a body, in the part that has its route's path for a name, and the reply to it
 * when the model writes the part "output". With a part "xml" or "list", calls have that format.
 *
 * The linker puts this file's functions in the place of the connection and of the engine.
 * Between its calls, those that another target needs are the real ones.
 */
#include "fuzz.h"

#include "front/adapters/adapters.h"
#include "front/api/inference.h"
#include "front/api/openai.h"
#include "front/api/route.h"
#include "sample.h"
#include "scratch.h"
#include "stand_in.h"

#include <event2/event.h>
#include <math.h>
#include <sys/param.h>

STAND_IN(adapters_bind);
STAND_IN(adapters_has);
STAND_IN(call_fail);
STAND_IN(call_reply);
STAND_IN(call_run);
STAND_IN(call_stream_end);
STAND_IN(call_stream_send);
STAND_IN(call_stream_start);
STAND_IN(generation_cancel);
STAND_IN(generation_start);
STAND_IN(http_header);
STAND_IN(http_stream_is_lagging);

enum { CONTEXT = 4096, MAX_RUNNING = 8, MAX_OUTPUT_TOKENS = 256 };

static const char TEMPLATE[] =
    "{%% if tools %%}{{ tools | tojson }}{%% endif %%}{%% for m in messages %%}"
    "<|im_start|>{{ m.role }}\n"
    "{%% if m.reasoning_content %%}<think>{{ m.reasoning_content }}</think>{%% endif %%}"
    "{{ m.content }}{%% for c in m.tool_calls or [] %%}%s{%% endfor %%}<|im_end|>\n{%% endfor %%}"
    "{%% if add_generation_prompt %%}<|im_start|>assistant\n"
    "{%% if enable_thinking %%}{{ reasoning_effort }}<think>{%% endif %%}{%% endif %%}";

/* The last is for inputs that name no other. */
static struct style {
    const char *name;
    const char *call;
    struct chat_template *template;
} styles[] = {
    {.name = "xml",
     .call = "<tool_call>\n<function={{ c.function.name }}>\n</function>\n</tool_call>"},
    {.name = "list", .call = "[TOOL_CALLS][{\"name\": \"{{ c.function.name }}\"}]"},
    {.name = "json", .call = "<tool_call>{{ c.function | tojson }}</tool_call>"},
};

static struct vocabulary vocabulary;
static struct call_host host;

/* Of the one call that is under way. */
static struct exchange {
    json_t *body; /* NULL if there is none */
    bool has_ended;
    bool has_failed;
    struct generation_request running[MAX_RUNNING];
    size_t n_running;
} exchange;

static void set_up(void)
{
    const struct tokenizer *tokenizer = sample_tokenizer();
    struct tenon_error err = ERROR_INIT;

    for (struct style *style = styles; style < styles + COUNT(styles); style++) {
        struct buf source = {0};

        buf_printf(&source, TEMPLATE, style->call);
        scratch_append(style->name, source.data, source.len);
        buf_free(&source);
        ASSERT(chat_template_new(tokenizer, scratch_path(style->name).text, &style->template,
                                 &err) == TENON_OK);
        ASSERT(chat_template_tool_format(style->template));
    }

    ASSERT(vocabulary_init(&vocabulary, tokenizer, &(struct tokens){0}, &err) == TENON_OK);
    thinking_mark_vocabulary(&vocabulary, tokenizer, styles->template);
    host.base = event_base_new();
}

int stand_in_adapters_bind(struct adapters *adapters, const char *name,
                           struct adapter_binding **out, struct tenon_error *err)
{
    (void)adapters, (void)out;
    return name ? fail(err, TENON_ENOTFOUND, "there is no adapter %s", name) : TENON_OK;
}

bool stand_in_adapters_has(struct adapters *adapters, const char *name)
{
    return exchange.body ? strcmp(name, "adapter") == 0 : real_adapters_has(adapters, name);
}

const char *stand_in_http_header(const struct http_request *request, const char *name)
{
    return exchange.body ? NULL : real_http_header(request, name);
}

bool stand_in_http_stream_is_lagging(const struct http_request *request)
{
    return !exchange.body && real_http_stream_is_lagging(request);
}

static void check_events(const struct buf *events)
{
    ASSERT(target_is_utf8(events));
    for (const char *line = buf_text(events); *line; line += strcspn(line, "\n") + 1) {
        size_t len = strcspn(line, "\n");

        ASSERT(line[len] == '\n');
        if (strncmp(line, "data: ", 6) == 0)
            ASSERT(strncmp(line, "data: [DONE]\n", 13) == 0 || target_is_json(line + 6, len - 6));
        else
            ASSERT(len == 0 || strncmp(line, "event: ", 7) == 0);
    }
}

static void end_call(void)
{
    ASSERT(!exchange.has_ended);
    exchange.has_ended = true;
}

void stand_in_call_stream_start(struct call *call)
{
    if (exchange.body)
        call->is_streaming = true;
    else
        real_call_stream_start(call);
}

void stand_in_call_stream_send(struct call *call)
{
    if (!exchange.body) {
        real_call_stream_send(call);
        return;
    }

    check_events(&call->reply);
    buf_truncate(&call->reply, 0);
}

void stand_in_call_stream_end(struct call *call)
{
    if (!exchange.body) {
        real_call_stream_end(call);
        return;
    }

    check_events(&call->reply);
    end_call();
}

void stand_in_call_reply(struct call *call, int status)
{
    if (!exchange.body) {
        real_call_reply(call, status);
        return;
    }

    ASSERT(status == 200 && target_is_json(buf_text(&call->reply), call->reply.len));
    end_call();
}

void stand_in_call_fail(struct call *call, const struct problem *problem)
{
    struct buf out = {0};

    if (!exchange.body) {
        real_call_fail(call, problem);
        return;
    }

    ASSERT(problem_http_status(problem) / 100 == 4 && problem->message[0]);
    call->dialect->write_problem(&out, problem);
    ASSERT(target_is_json(buf_text(&out), out.len));

    buf_free(&out);
    exchange.has_failed = true;
    end_call();
}

void stand_in_call_run(struct call *call, const struct call_steps *steps)
{
    if (!exchange.body) {
        real_call_run(call, steps);
        return;
    }

    call->steps = steps;
    steps->prepare(call, &(struct field){.value = exchange.body, .problem = &call->problem});

    if (call->problem.kind != PROBLEM_NONE)
        call_fail(call, &call->problem);
    else if (steps->start)
        steps->start(call);
    else
        call_reply(call, 200);
}

/* Past MAX_RUNNING the queue is full, so a request with more choices is left unfinished. */
int stand_in_generation_start(struct served *served, const struct generation_request *request,
                              struct generation **out, struct tenon_error *err)
{
    (void)served;
    ASSERT(request->prompt->len > 0);
    ASSERT(tokens_highest(request->prompt) < request->text->info->n_vocab);
    ASSERT(isfinite(request->params->sampling.temperature));

    if (request->prompt->len + (request->params->max_tokens > 0) > CONTEXT)
        return fail(err, TENON_ELIMIT, "the prompt is too long");
    if (exchange.n_running == MAX_RUNNING)
        return fail(err, TENON_EBUSY, "the queue is full");

    *out = (void *)&exchange.running[exchange.n_running];
    exchange.running[exchange.n_running++] = *request;
    return TENON_OK;
}

void stand_in_generation_cancel(struct generation *generation)
{
    (void)generation;
}

static struct scored_token score(const struct params *params, uint32_t id)
{
    struct scored_token scored = {.id = id, .logprob = -1, .n_top = params->n_top_logprobs};

    for (uint32_t i = 0; i < scored.n_top; i++)
        scored.top[i] = (struct candidate){(id + i) % 256, -1 - (float)i};
    return scored;
}

/* Makes `text` what the token adds, and tells whether the output ends with it. */
static enum finish spell(struct text_stream *stream, uint32_t id, bool is_last, struct buf *text)
{
    size_t len;
    const char *bytes = vocabulary_bytes(&vocabulary, id, &len);

    buf_truncate(text, 0);
    text_stream_feed(stream, bytes, len, text);
    if (stream->stopped)
        return FINISH_STOP_STRING;
    if (!is_last)
        return FINISH_NONE;

    text_stream_end(stream, text);
    return len == 0 ? FINISH_STOP_TOKEN : FINISH_LENGTH;
}

/* One choice, a token at a time. */
static void generate(const struct generation_request *request, const struct params *params,
                     uint32_t beam, const struct tokens *ids)
{
    size_t n_prompt_scores = params->prompt_logprobs ? request->prompt->len - 1 : 0;
    struct scored_token *prompt_scores = calloc(n_prompt_scores + 1, sizeof *prompt_scores);
    struct text_stream stream;
    struct buf text = {0};

    ASSERT(prompt_scores && text_stream_init(&stream, &params->stop_strings, false));
    for (size_t i = 0; i < n_prompt_scores; i++)
        prompt_scores[i] = score(params, request->prompt->ids[i + 1]);

    for (size_t i = 0; i < ids->len && !stream.stopped; i++) {
        struct scored_token token = score(params, ids->ids[i]);
        struct generation_update update = {
            .beam = beam,
            .prompt_scores = prompt_scores,
            .n_prompt_scores = i == 0 ? n_prompt_scores : 0,
            .tokens = &token,
            .n_tokens = 1,
        };

        update.finish = spell(&stream, token.id, i + 1 == ids->len, &text);
        update.text = buf_text(&text);
        update.text_len = text.len;
        update.is_last = update.finish != FINISH_NONE && beam + 1 >= params->n_beams;
        request->on_update(request->context, &update);
    }

    text_stream_clear(&stream);
    buf_free(&text);
    free(prompt_scores);
}

static void run_engine(const struct inference *inference, const struct buf *output)
{
    const struct params *params = &inference->params;
    struct tenon_error err = ERROR_INIT;
    struct tokens ids = {0};

    ASSERT(tokenizer_encode(sample_tokenizer(), buf_text(output), output->len, NULL, 0, &ids,
                            &err) == TENON_OK);
    ids.len = MIN(ids.len, MAX_OUTPUT_TOKENS);
    ASSERT(ids.len > 0 || tokens_push(&ids, 'a'));

    for (size_t i = 0; i < exchange.n_running && !exchange.has_ended; i++) {
        const struct generation_request *request = &exchange.running[i];

        if (params->fields.len > 0)
            request->on_accepted(request->context);
        for (uint32_t beam = 0; beam < MAX(params->n_beams, 1); beam++)
            generate(request, params, beam, &ids);
    }

    ASSERT(exchange.has_ended || exchange.n_running == MAX_RUNNING);
    tokens_free(&ids);
}

static struct served_text describe_model(const struct input *input)
{
    static const char *fields[] = {"response_format", "structure", "thinking_budget", "logit_bias"};
    static struct model_info info = {.temperature = 1, .top_p = 1};
    const struct style *style = styles;

    while (style + 1 < styles + COUNT(styles) && !input_find(input, style->name).data)
        style++;

    info.n_vocab = tokenizer_info(sample_tokenizer())->n_tokens;
    return (struct served_text){
        .info = &info,
        .tokenizer = sample_tokenizer(),
        .chat_template = style->template,
        .context = CONTEXT,
        .strategy_fields = {fields, COUNT(fields)},
        .vocabulary = &vocabulary,
    };
}

static bool post(const struct input *input, const struct route *route, json_t *body)
{
    static const char *peers[] = {"http://peer.invalid:1"};
    static struct config config = {.peers = {peers, COUNT(peers)}, .cluster_secret = "secret"};
    static const struct model_config model_config = {.name = "model"};
    const struct served_text text = describe_model(input);
    struct buf output = {0};
    struct call call = {
        .host = &host,
        .dialect = route->dialect ? route->dialect : &openai_dialect,
        .config = &config,
        .model_config = &model_config,
        .text = &text,
    };

    exchange = (struct exchange){.body = body};
    input_text(input, "output", &output);
    route->handle(&call);
    if (!exchange.has_ended)
        run_engine(call.state, &output);

    if (call.state)
        call.steps->free_state(call.state);
    buf_free(&call.reply);
    buf_free(&output);
    exchange.body = NULL;
    return !exchange.has_failed;
}

bool fuzz_request(const struct input *input)
{
    bool is_taken = false;

    if (!host.base)
        set_up();

    for (const struct route *route = inference_routes; route->method; route++) {
        json_t *body = input_json(input, route->path);

        if (json_is_object(body) && strcmp(route->method, "POST") == 0)
            is_taken |= post(input, route, body);
        json_decref(body);
    }
    return is_taken;
}
