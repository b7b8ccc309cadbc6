// Asks for the status each second, and shows as much as the key allows.

import { forgetKey, getJson, hasKey, Refusal, setKey, sleep } from "./client.js";
import { byId, duration } from "./dom.js";
import { startFeed, stopFeed } from "./feed.js";
import { showModels } from "./models.js";
import { clearPlots, plotStatus } from "./plots.js";
import { offerModels } from "./prompt.js";

let last = null;

function showLink(text, mood) {
  byId("link").className = `badge ${mood}`;
  if (byId("link").textContent !== text) byId("link").textContent = text;
  document.body.classList.toggle("stale", mood === "bad");
}

function showOnly(...ids) {
  for (const id of ["sign-in", "watch", "try", "feed"]) byId(id).hidden = !ids.includes(id);
  byId("forget-key").hidden = !hasKey();
}

function showStatus(status) {
  // A new daemon numbers its events, and counts everything, from the start.
  if (status.pid !== last?.pid || status.uptime_ms < last.uptime_ms) {
    stopFeed();
    clearPlots();
  }
  last = status;

  const names = status.models.flatMap(({ name, adapters }) => [name, ...(adapters?.known ?? [])]);

  byId("daemon").textContent = `${status.version} · up ${duration(status.uptime_ms)}`;
  showLink("live", "good");
  showOnly("watch", "try", "feed");
  showModels(status.models);
  plotStatus(status);
  offerModels(names);
  startFeed();
}

// Whoever is not an admin may still be allowed to use the models.
async function showRefusal({ status, message }) {
  const models = status === 403 ? await getJson("v1/models").catch(() => null) : null;
  const plea = hasKey() ? "That key was not accepted." : "This server needs an API key.";

  stopFeed();
  showLink(status === 401 ? "needs a key" : "not an admin", "warn");
  byId("refusal").textContent = status === 401 ? plea : `Models and events are hidden: ${message}.`;
  byId("key-row").hidden = status !== 401 && !hasKey();

  if (models) offerModels(models.data.map(({ id }) => id));
  showOnly("sign-in", models && "try");
}

async function refresh() {
  try {
    showStatus(await getJson("admin/status"));
  } catch (error) {
    if (error instanceof Refusal && [401, 403].includes(error.status)) await showRefusal(error);
    else showLink("no answer", "bad");
  }
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  setKey(byId("key").value.trim());
  byId("key").value = "";
});

byId("forget-key").addEventListener("click", () => {
  forgetKey();
  location.reload();
});

for (;;) {
  await refresh();
  await sleep(1000);
}
