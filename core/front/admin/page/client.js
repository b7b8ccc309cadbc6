// Calls to the daemon. Paths are relative, so the page works under a proxy's prefix too.

const KEY_ITEM = "tenon-key";

export const hasKey = () => sessionStorage.getItem(KEY_ITEM) !== null;
export const setKey = (key) => sessionStorage.setItem(KEY_ITEM, key);
export const forgetKey = () => sessionStorage.removeItem(KEY_ITEM);
export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

// A header is bytes, so a key beyond ASCII has to be spelled as its UTF-8.
const asBytes = (text) => String.fromCharCode(...new TextEncoder().encode(text));

export async function call(path, { body, signal } = {}) {
  const headers = hasKey()
    ? { Authorization: `Bearer ${asBytes(sessionStorage.getItem(KEY_ITEM))}` }
    : {};

  if (body) headers["Content-Type"] = "application/json";
  const reply = await fetch(path, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers,
    signal,
  });

  if (reply.ok) return reply;
  const problem = await reply.json().catch(() => null);
  throw new Refusal(reply.status, problem?.error?.message ?? `status ${reply.status}`);
}

export const getJson = async (path) =>
  (await call(path, { signal: AbortSignal.timeout(10_000) })).json();

// The JSON of each server-sent event. EventSource cannot send a key, or a POST.
export async function* frames(reply) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";

  for (let part; !(part = await reader.read()).done; ) {
    const lines = (pending + part.value).split("\n");

    pending = lines.pop();
    for (const line of lines) {
      if (line.startsWith("data: {")) yield JSON.parse(line.slice("data: ".length));
    }
  }
}
