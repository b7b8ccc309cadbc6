/* What the end-to-end tests cannot see of the Jinja engine: spans, and threads. */
#include "text/jinja/jinja.h"

#include "base/array.h"
#include "unit.h"

#include <pthread.h>

static const char variables_text[] =
    "{\"u\": \" a,é \", \"n\": 5, \"eos\": \"</s>\","
    " \"turn\": {\"role\": \"bot\", \"content\": \"<t>x\\n\"}, \"d\": {\"<k>\": [1]}}";

static int render(const struct jinja_template *template, struct jinja_output *out,
                  struct tenon_error *err)
{
    json_t *variables = json_loads(variables_text, 0, NULL);
    const json_t *turn = json_object_get(variables, "turn");
    const struct jinja_mark marks[] = {
        {.value = json_object_get(variables, "eos"), .origin = ORIGIN_TEMPLATE},
        {.value = turn, .origin = ORIGIN_ASSISTANT},
        {.value = json_object_get(turn, "role"), .origin = ORIGIN_TEMPLATE},
    };
    int status =
        jinja_render(template, &(struct jinja_input){variables, marks, COUNT(marks)}, out, err);

    json_decref(variables);
    return status;
}

static struct jinja_output render_source(const char *source)
{
    struct tenon_error err = ERROR_INIT;
    struct jinja_template *template;
    struct jinja_output output;

    assert_ok(jinja_compile(source, strlen(source), &template, &err));
    assert_ok(render(template, &output, &err));
    jinja_free(template);
    return output;
}

/* `expected` shows each span as T«template», A«assistant» or U«user». */
static void assert_spans(const struct jinja_output *output, const char *expected)
{
    struct buf shown = {0};
    size_t start = 0;

    for (size_t i = 0; i < output->n_spans; i++) {
        const struct span *span = &output->spans[i];

        buf_printf(&shown, "%c«%.*s»", "UAT"[span->origin], (int)(span->end - start),
                   output -> text.data + start);
        start = span->end;
    }

    assert_int_equal(start, output->text.len);
    assert_string_equal(buf_text(&shown), expected);
    buf_free(&shown);
}

static void check(const char *source, const char *expected)
{
    struct jinja_output output = render_source(source);

    assert_spans(&output, expected);
    jinja_output_free(&output);
}

TEST(marks_give_variables_their_origins)
{
    check("", "");
    check("<s>{{ u }}{{ eos }}", "T«<s>»U« a,é »T«</s>»");
    check("{{ '<|' + turn.role + '|>' + turn.content }}", "T«<|bot|>»A«<t>x\n»");
    check("{{ turn.role | capitalize }}{{ turn.role | upper }}", "T«BotBOT»");
    check("{% for key in d %}{{ key }}{% endfor %}", "U«<k>»");
}

TEST(origins_survive_string_operations)
{
    check("{{ ('<' ~ u ~ '>')[:3] }}", "T«<»U« a»");
    check("{{ ('<' ~ u)[::-1] }}", "U« é,a »T«<»");
    check("{{ '<' ~ u * 2 }}", "T«<»U« a,é  a,é »");
    check("{{ (' ' ~ u ~ '> ') | trim }}", "U«a,é »T«>»");
    check("{{ (u ~ '>').split(',')[1] }}", "U«é »T«>»");
    check("{{ u.partition(',') | join }}", "U« a,é »");
    check("{{ u.split(',') | join('|') }}", "U« a»T«|»U«é »");
    check("{{ u.replace(',', eos) }}", "U« a»T«</s>»U«é »");
    check("{{ '<x>' | replace('x', u) }}", "T«<»U« a,é »T«>»");
    check("{{ ('ß' ~ u) | upper }}", "T«SS»U« A,É »");
    check("{{ '<%s>' % u }}{{ '[{}]'.format(u) }}", "T«<»U« a,é »T«>[»U« a,é »T«]»");
    check("{{ ('<' ~ turn.content) | e }}", "T«&lt;»A«&lt;t&gt;x\n»");
}

TEST(origins_survive_macros_blocks_and_namespaces)
{
    check("{% macro m(x) %}<{{ x }}{{ caller() }}{% endmacro %}{% call m(u) %}>{% endcall %}",
          "T«<»U« a,é »T«>»");
    check("{% set t %}<{{ u }}{% endset %}{% filter trim %}{{ t }}{% endfilter %}", "T«<»U« a,é»");
    check("{% set ns = namespace(t='') %}{% for c in u | trim %}{% set ns.t = ns.t + c + '.' %}"
          "{% endfor %}{{ ns.t }}",
          "U«a»T«.»U«,»T«.»U«é»T«.»");
}

TEST(printed_data_keeps_its_origins_and_gains_no_trust)
{
    check("{{ d | tojson }}{{ d }}", "U«{\"<k>\": [1]}{'<k>': [1]}»");
    check("{{ [eos, turn.content] | tojson }}", "U«[\"»T«</s>»U«\", \"»A«<t>x\\n»U«\"]»");
}

TEST(only_the_templates_own_numbers_are_trusted)
{
    check("{% for x in [0] %}<|{{ loop.index + 1 }}|>{% endfor %}", "T«<|2|>»");
    check("{% for i in range(n - 4) %}<|{{ i }}|>{% endfor %}", "T«<|0|>»");
    check("<|{{ n }}|{{ n + 1 }}|{{ u | length }}|{{ range(n, 9)[0] }}",
          "T«<|»U«5»T«|»U«6»T«|»U«5»T«|»U«5»");
    check("{{ '%c' % (n + 55) }}", "U«<»");
}

TEST(cutting_the_output_cuts_its_spans)
{
    struct jinja_output output = render_source("<{{ u }}\u3000\n{{ eos }}");

    jinja_output_truncate(&output, output.text.len - strlen("</s>"));
    assert_spans(&output, "T«<»U« a,é »T«\u3000\n»");
    jinja_output_trim(&output);
    assert_spans(&output, "T«<»U« a,é»");
    jinja_output_truncate(&output, 1);
    assert_spans(&output, "T«<»");
    jinja_output_truncate(&output, 0);
    assert_spans(&output, "");
    jinja_output_free(&output);
}

/* Returns NULL if any rendering is wrong. */
static void *render_often(void *template)
{
    for (int i = 0; i < 500; i++) {
        struct tenon_error err = ERROR_INIT;
        struct jinja_output output;
        bool right = render(template, &output, &err) == TENON_OK &&
                     strcmp(buf_text(&output.text), "start:a.:,.:é.") == 0;

        jinja_output_free(&output);
        if (!right)
            return NULL;
    }
    return template;
}

TEST(one_template_renders_on_many_threads)
{
    static const char source[] =
        "{% macro m(c) %}:{{ c }}.{% endmacro %}{% set ns = namespace(t='start') %}"
        "{% for c in u | trim %}{% set ns.t = ns.t + m(c) %}{% endfor %}{{ ns.t }}";
    struct tenon_error err = ERROR_INIT;
    struct jinja_template *template;
    pthread_t threads[4];

    assert_ok(jinja_compile(source, strlen(source), &template, &err));
    for (size_t i = 0; i < COUNT(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, render_often, template), 0);

    for (size_t i = 0; i < COUNT(threads); i++) {
        void *result;

        assert_int_equal(pthread_join(threads[i], &result), 0);
        assert_non_null(result);
    }
    jinja_free(template);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(marks_give_variables_their_origins),
        cmocka_unit_test(origins_survive_string_operations),
        cmocka_unit_test(origins_survive_macros_blocks_and_namespaces),
        cmocka_unit_test(printed_data_keeps_its_origins_and_gains_no_trust),
        cmocka_unit_test(only_the_templates_own_numbers_are_trusted),
        cmocka_unit_test(cutting_the_output_cuts_its_spans),
        cmocka_unit_test(one_template_renders_on_many_threads),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
