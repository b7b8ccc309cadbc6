// The box for trying a prompt.

import { call, frames, Refusal } from "./client.js";
import { byId, duration, update } from "./dom.js";

let running = null;

// Whether a model that is not loaded has a chat template is known only by asking.
async function start(signal) {
  const text = byId("prompt").value;
  const settings = {
    model: byId("model").value,
    temperature: byId("temperature").valueAsNumber,
    max_tokens: byId("max-tokens").valueAsNumber,
    stream: true,
    stream_options: { include_usage: true },
  };

  try {
    const messages = [{ role: "user", content: text }];
    return await call("v1/chat/completions", { body: { ...settings, messages }, signal });
  } catch (error) {
    if (!(error instanceof Refusal && /no chat template/.test(error.message))) throw error;
    return call("v1/completions", { body: { ...settings, prompt: text }, signal });
  }
}

function summary(usage, sentMs, firstMs) {
  const count = usage.completion_tokens;
  const parts = [`${usage.prompt_tokens} tokens in, ${count} out`];

  if (firstMs) parts.push(`first after ${duration(firstMs - sentMs)}`);
  if (firstMs && count > 1) {
    parts.push(`${((1000 * (count - 1)) / (performance.now() - firstMs)).toFixed(1)} a second`);
  }
  return parts.join(" · ");
}

async function ask(signal) {
  const output = byId("output");
  const sentMs = performance.now();
  let firstMs = 0;

  for await (const { error, choices, usage } of frames(await start(signal))) {
    if (error) throw new Error(error.message);
    if (usage && !choices.length) return summary(usage, sentMs, firstMs);

    const text = choices[0].text ?? choices[0].delta.content;
    const reasoning = choices[0].delta?.reasoning_content;
    const isAtEnd = output.scrollHeight - output.scrollTop < output.clientHeight + 8;

    if (text || reasoning) firstMs ||= performance.now();
    if (text) byId("answer").append(text);
    if (reasoning) byId("reasoning").append(reasoning);
    if (isAtEnd) output.scrollTop = output.scrollHeight;
  }
  throw new Error("The answer was cut off.");
}

function tell(text, mood = "quiet") {
  byId("outcome").className = mood;
  byId("outcome").textContent = text;
}

async function send() {
  running = new AbortController();
  byId("send").textContent = "Stop";
  byId("ask").noValidate = true;
  byId("answer").replaceChildren();
  byId("reasoning").replaceChildren();
  tell("Waiting for the answer…");

  try {
    tell(await ask(running.signal));
  } catch (error) {
    if (running.signal.aborted) tell("Stopped.");
    else tell(error.message, "note bad");
  }
  byId("send").textContent = "Send";
  byId("ask").noValidate = false;
  running = null;
}

export function offerModels(names) {
  update(byId("model"), names.map((name) => new Option(name, name)));
}

byId("ask").addEventListener("submit", (event) => {
  event.preventDefault();
  if (running) running.abort();
  else send();
});

byId("prompt").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) byId("ask").requestSubmit();
});
