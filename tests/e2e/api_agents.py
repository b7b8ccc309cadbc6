"""One conversation in each of the three wire formats, held through the official packages."""

import json
from dataclasses import dataclass, field

import anthropic
import openai
from api_client import sdk


@dataclass
class Turn:
    """What an answer comes to, in any format. Ids and counts are not compared."""

    reasoning: str = ""
    text: str = ""
    calls: list = field(default_factory=list)  # of (name, arguments)
    end: str = "stop"  # or "calls" or "length"
    ids: list = field(default_factory=list, compare=False)
    n_prompt: int = field(default=0, compare=False)
    n_cached: int = field(default=0, compare=False)
    history: list = field(default_factory=list, compare=False, repr=False)


def parsed(arguments):
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments


class Agent:
    """Tools are {name, description, parameters}. A choice is auto, required, none or a name."""

    def __init__(self, daemon, model="any", tools=(), schemas=None):
        self.model = model
        self.tools = list(tools)
        self.history = []
        self.client = self.connect(daemon, schemas)

    def connect(self, daemon, schemas):
        return sdk(daemon, event_hooks={"response": [schemas.check_response] if schemas else []})

    def say(self, text):
        self.history.append({"role": "user", "content": text})
        return self

    def ask(self, choice="auto", parallel=True, schema=None, max_tokens=400, **extra):
        """Asks twice, streamed and not, and checks that the two agree."""
        request = self.request(choice, parallel, schema, max_tokens)
        request |= {"model": self.model, "extra_body": {"temperature": 0} | extra}

        streamed, whole = self.turn(self.stream(request)), self.turn(self.create(request))
        assert self.comparable(streamed) == self.comparable(whole)
        assert streamed.n_prompt == whole.n_prompt
        assert len(set(streamed.ids + whole.ids)) == 2 * len(whole.calls)
        return streamed

    def comparable(self, turn):
        return turn

    def go_on(self, turn, *results):
        self.history += turn.history + self.results(list(zip(turn.ids, results, strict=True)))
        return self


class Chat(Agent):
    def request(self, choice, parallel, schema, max_tokens):
        request = {"messages": self.history, "max_tokens": max_tokens}
        if schema:
            described = {"name": "answer", "schema": schema, "strict": True}
            request["response_format"] = {"type": "json_schema", "json_schema": described}
        if self.tools:
            if choice not in ("auto", "required", "none"):
                choice = {"type": "function", "function": {"name": choice}}
            request["tools"] = [{"type": "function", "function": tool} for tool in self.tools]
            request |= {"tool_choice": choice, "parallel_tool_calls": parallel}
        return request

    def create(self, request):
        return self.client.chat.completions.create(**request)

    def stream(self, request):
        options = {"include_usage": True}
        with self.client.chat.completions.stream(**request, stream_options=options) as live:
            try:
                return live.get_final_completion()
            except openai.LengthFinishReasonError:
                return live.current_completion_snapshot

    def turn(self, reply):
        [choice] = reply.choices
        message, calls = choice.message, choice.message.tool_calls or []
        assert (message.content is None) == (bool(calls) and not message.content)
        assert all(getattr(call, "index", i) == i for i, call in enumerate(calls))

        return Turn(
            getattr(message, "reasoning_content", ""),
            message.content or "",
            [(call.function.name, parsed(call.function.arguments)) for call in calls],
            {"tool_calls": "calls"}.get(choice.finish_reason, choice.finish_reason),
            [call.id for call in calls],
            reply.usage.prompt_tokens,
            reply.usage.prompt_tokens_details.cached_tokens,
            [message.to_dict()],
        )

    def results(self, pairs):
        return [{"role": "tool", "tool_call_id": id, "content": text} for id, text in pairs]


class Responses(Agent):
    def request(self, choice, parallel, schema, max_tokens):
        request = {"input": self.history, "max_output_tokens": max_tokens, "store": False}
        if schema:
            described = {"name": "answer", "schema": schema, "strict": True}
            request["text"] = {"format": {"type": "json_schema"} | described}
        if self.tools:
            if choice not in ("auto", "required", "none"):
                choice = {"type": "function", "name": choice}
            request["tools"] = [{"type": "function"} | tool for tool in self.tools]
            request |= {"tool_choice": choice, "parallel_tool_calls": parallel}
        return request

    def create(self, request):
        return self.client.responses.create(**request)

    def stream(self, request):
        with self.client.responses.stream(**request) as live:
            events = list(live)
            is_whole = events[-1].type == "response.completed"
            reply = live.get_final_response() if is_whole else events[-1].response

        deltas = [""] * len(reply.output)
        for event in events:
            if event.type.endswith(".delta"):
                deltas[event.output_index] += event.delta

        assert [event.sequence_number for event in events] == list(range(len(events)))
        assert deltas == [
            item.arguments if item.type == "function_call" else item.content[0].text
            for item in reply.output
        ]
        return reply

    def turn(self, reply):
        calls = [item for item in reply.output if item.type == "function_call"]
        return Turn(
            "".join(item.content[0].text for item in reply.output if item.type == "reasoning"),
            reply.output_text,
            [(call.name, parsed(call.arguments)) for call in calls],
            "length" if reply.status == "incomplete" else "calls" if calls else "stop",
            [call.call_id for call in calls],
            reply.usage.input_tokens,
            reply.usage.input_tokens_details.cached_tokens,
            list(reply.output),
        )

    def results(self, pairs):
        return [{"type": "function_call_output", "call_id": i, "output": text} for i, text in pairs]


class Messages(Agent):
    thinking = True

    def connect(self, daemon, schemas):
        return anthropic.Anthropic(
            base_url=daemon.url,
            api_key="unused",
            max_retries=0,
            http_client=anthropic.DefaultHttpxClient(trust_env=False),
            _strict_response_validation=True,
        )

    def request(self, choice, parallel, schema, max_tokens):
        request = {"messages": self.history, "max_tokens": max_tokens}
        request["thinking"] = {"type": "adaptive" if self.thinking else "disabled"}
        if schema:
            request["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
        if self.tools:
            kind = {"auto": "auto", "required": "any", "none": "none"}.get(choice, "tool")
            request["tool_choice"] = {"type": kind, "disable_parallel_tool_use": not parallel}
            request["tool_choice"] |= {"name": choice} if kind == "tool" else {}
            request["tools"] = [
                {{"parameters": "input_schema"}.get(key, key): tool[key] for key in tool}
                for tool in self.tools
            ]
        return request

    def create(self, request):
        return self.client.messages.create(**request)

    def stream(self, request):
        with self.client.messages.stream(**request) as live:
            return live.get_final_message()

    def comparable(self, turn):
        """The package makes what it can of arguments that were cut, and only in a stream."""
        calls = [name for name, _ in turn.calls] if turn.end == "length" else turn.calls
        return turn.reasoning, turn.text, calls, turn.end

    def turn(self, reply):
        calls = [block for block in reply.content if block.type == "tool_use"]
        return Turn(
            "".join(block.thinking for block in reply.content if block.type == "thinking"),
            "".join(block.text for block in reply.content if block.type == "text"),
            [(call.name, call.input) for call in calls],
            {"end_turn": "stop", "tool_use": "calls", "max_tokens": "length"}[reply.stop_reason],
            [call.id for call in calls],
            reply.usage.input_tokens + reply.usage.cache_read_input_tokens,
            reply.usage.cache_read_input_tokens,
            [{"role": "assistant", "content": reply.content}],
        )

    def results(self, pairs):
        blocks = [{"type": "tool_result", "tool_use_id": i, "content": text} for i, text in pairs]
        return [{"role": "user", "content": blocks}] if blocks else []


AGENTS = [Chat, Responses, Messages]
