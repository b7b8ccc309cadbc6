// The list of events, which resumes where it left off.

import { call, frames, sleep } from "./client.js";
import { byId, duration, element } from "./dom.js";

const MAX_ROWS = 300;
const QUIET_FAMILIES = [
  "native_runtime", "model_preparation", "model_loading", "model_availability", "model_unloading",
  "stage_topology",
];

let following = null;

function row(event) {
  if (event.kind === "gap") return element("li", "quiet", "Some events are no longer kept.");

  const details = [
    event.session && `session ${event.session}`,
    event.token_count && `${event.token_count} tokens`,
    event.library,
    event.device,
    event.message ?? event.reason,
    event.duration_ms !== undefined && `took ${duration(event.duration_ms)}`,
  ];

  return element("li", event.severity,
    element("time", "", new Date(event.time).toLocaleTimeString([], { hourCycle: "h23" })),
    element("div", "", element("code", "", event.kind), event.model && element("span", "tag", event.model),
      element("div", "quiet", details.filter(Boolean).join(" · "))));
}

async function follow(signal) {
  const list = byId("events");
  const filter = byId("sessions").checked ? "" : `&family=${QUIET_FAMILIES}`;
  let cursor = 0;

  list.replaceChildren();
  while (!signal.aborted) {
    try {
      for await (const event of frames(await call(`admin/events?cursor=${cursor}${filter}`, { signal }))) {
        cursor = event.sequence;
        if (!event.progress) list.prepend(row(event));
        list.children[MAX_ROWS]?.remove();
      }
    } catch {
      // The status, which is asked for each second, shows what is wrong.
    }
    await sleep(1000);
  }
}

export function stopFeed() {
  following?.abort();
  following = null;
}

export function startFeed() {
  if (following) return;
  following = new AbortController();
  follow(following.signal);
}

byId("sessions").addEventListener("change", () => {
  stopFeed();
  startFeed();
});
