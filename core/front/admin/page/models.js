// A card for each model.

import { byId, bytes, compact, element, percent, update } from "./dom.js";

const MOODS = { ready: "good", failed: "bad", unloaded: "" };
const ACTIVITIES = {
  model_download_progress: "Downloading",
  model_preparation_progress: "Preparing",
  model_load_progress: "Loading",
};

function bar(...shares) {
  const parts = shares.map((share, index) => {
    const part = element("span", `series-${index}`);

    part.style.width = `${(100 * share || 0).toFixed(1)}%`;
    return part;
  });

  return element("div", "bar", ...parts);
}

const fact = (name, ...values) => [element("dt", "", name), element("dd", "", ...values)];
const aside = (text) => text && element("div", "quiet", text);

function poolFact(name, unit, pool) {
  if (!pool) return [];

  return fact(name, `${percent(pool.used, pool.size)} in use · `,
    `${percent(pool.cached, pool.size)} cached · ${pool.size} ${unit}`,
    bar(pool.used / pool.size, pool.cached / pool.size));
}

function engineFacts({ backend, kv, memory_bytes: memory, context, crashes, pid }) {
  const tokens = kv.pages * kv.page_tokens;

  return [
    ...fact("Backend", element("strong", "", backend.name), ` on ${backend.device ?? "…"}`,
      aside(backend.why)),
    ...fact("Engine", `process ${pid}`, crashes && `, after ${crashes} crash${crashes > 1 ? "es" : ""}`),
    ...fact("Memory",
      `${bytes(memory.weights)} weights · ${bytes(memory.kv)} KV · ${bytes(memory.scratch)} scratch`),
    ...fact("KV pool", `${percent(kv.used_pages, kv.pages)} in use · `,
      `${percent(kv.cached_pages, kv.pages)} cached · ${tokens} tokens, context ${context}`,
      bar(kv.used_pages / kv.pages, kv.cached_pages / kv.pages)),
    ...poolFact("Windows", "pages", kv.window_pages),
    ...poolFact("State", "slots", kv.state_slots),
  ];
}

function trafficFacts({ requests, tokens, drafters, adapters }) {
  const drafts = drafters.map(({ name, accepted, verified }) =>
    verified ? `${name}, ${percent(accepted, verified)} accepted` : name);
  const names = (adapters?.known ?? []).map((name) =>
    name === adapters.active ? `${name} (active)` : name);

  return [
    ...fact("Requests", `${requests.running} running · ${requests.waiting} waiting · `,
      `${compact(requests.stop + requests.length)} done`,
      requests.error && ` · ${compact(requests.error)} failed`),
    ...fact("Tokens", `${compact(tokens.prompt)} in, ${percent(tokens.cached, tokens.prompt)} cached`,
      ` · ${compact(tokens.output)} out`),
    ...(drafts.length ? fact("Drafters", drafts.join(" · ")) : []),
    ...(names.length ? fact("Adapters", names.join(" · ")) : []),
  ];
}

function progressNote({ kind, progress: { current, total } }) {
  return element("div", "note", `${ACTIVITIES[kind] ?? kind}: ${percent(current, total)}`,
    bar(current / total));
}

function card(model) {
  const state = model.degraded && model.state === "ready" ? "degraded" : model.state;
  const size = model.architecture && `${model.architecture}, ${compact(model.parameters)} parameters`;

  return element("article", "card",
    element("div", "title", element("h3", "", model.name), element("span", "quiet", size),
      element("span", `badge ${MOODS[state] ?? "warn"}`, state)),
    model.error && element("p", "note bad", model.error),
    model.degraded && element("p", "note warn", model.degraded),
    model.progress && progressNote(model.progress),
    element("dl", "", ...fact("Source", model.source),
      ...(model.backend ? engineFacts(model) : []), ...trafficFacts(model)));
}

export function showModels(models) {
  update(byId("models"), models.map(card));
}
