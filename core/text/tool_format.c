#include "text/tool_format.h"

#include "base/array.h"

#include <string.h>

static const struct tool_format formats[] = {
    {
        /* Qwen3-Coder, Qwen3.5, Nemotron */
        .sign = "<tool_call><function=",
        .pieces = {"<tool_call>", "\n<function=", ">\n", "\n</tool_call>"},
        .markers = {"<tool_call>", "</tool_call>"},
        .gap = "\n",
        .has_xml_arguments = true,
    },
    {
        /* Hermes, Qwen2.5, Qwen3 */
        .sign = "<tool_call>{\"name\":",
        .pieces = {"<tool_call>", "\n{\"name\": \"", "\", \"arguments\": ", "}\n</tool_call>"},
        .markers = {"<tool_call>", "</tool_call>"},
        .gap = "\n",
    },
    {
        /* Mistral 7B, Mistral Nemo */
        .sign = "[TOOL_CALLS][{\"name\":",
        .pieces = {"[TOOL_CALLS]", "[{\"name\": \"", "\", \"arguments\": ", "}", ", {\"name\": \"",
                   "]"},
        .markers = {"[TOOL_CALLS]"},
        .id_len = 9,
    },
    {
        /* Mistral Small 3.2, Devstral, Ministral 3 */
        .sign = "[TOOL_CALLS]" PROBE_TOOL "[",
        .pieces = {"[TOOL_CALLS]", NULL, "[ARGS]"},
        .markers = {"[TOOL_CALLS]", "[ARGS]"},
        .id_len = 9,
    },
    {
        /* Llama 3.1 to 3.3 */
        .sign = "{\"name\":\"" PROBE_TOOL "\",\"parameters\":",
        .pieces = {"{\"name\"", ": \"", "\", \"parameters\": ", "}"},
        .prelude = "<|python_tag|>",
        .is_whole_message = true,
    },
};

static bool begins_with(const char *text, const char *sign)
{
    for (; *sign; sign++) {
        if (*text != *sign)
            return false;
        text += 1 + strspn(text + 1, " \t\r\n");
    }
    return true;
}

const struct tool_format *tool_format_recognize(const char *prompt)
{
    for (size_t i = 0; i < COUNT(formats); i++) {
        for (const char *at = prompt; *at; at++) {
            if (begins_with(at, formats[i].sign))
                return &formats[i];
        }
    }
    return NULL;
}
