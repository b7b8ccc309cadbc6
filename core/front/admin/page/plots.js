// Plots of the last two minutes, from the differences between one status and the next.

import { byId, compact, duration, element, update } from "./dom.js";

const WINDOW_MS = 120_000;
const WIDTH = 240;
const HEIGHT = 72;

const sum = (models, read) => models.reduce((total, model) => total + read(model), 0);

// A series takes one interval, and gives a value or NaN.
const level = (read) => ({ now }) => sum(now, read);
const growth = (read, { now, before }) => Math.max(0, sum(now, read) - sum(before, read));
const rate = (read) => (interval) => growth(read, interval) / interval.seconds;
const poolShare = (key) => ({ now }) =>
  (100 * sum(now, (model) => model.kv[key])) / sum(now, (model) => model.kv.pages);
const meanMs = (key) => (interval) =>
  growth((model) => model[key].sum_us, interval) / growth((model) => model[key].count, interval) / 1000;

const PLOTS = [
  {
    title: "Tokens a second",
    format: (value) => compact(Math.round(value)),
    series: { out: rate((m) => m.tokens.output), in: rate((m) => m.tokens.prompt) },
  },
  {
    title: "Requests",
    format: compact,
    series: { running: level((m) => m.requests.running), waiting: level((m) => m.requests.waiting) },
  },
  {
    title: "KV pool",
    format: (value) => `${Math.round(value)}%`,
    top: 100,
    series: { "in use": poolShare("used_pages"), cached: poolShare("cached_pages") },
  },
  { title: "First token", format: duration, series: { mean: meanMs("first_token") } },
  { title: "Between tokens", format: duration, series: { mean: meanMs("between_tokens") } },
];

let samples = [];

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);

  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function intervals() {
  const wanted = byId("plotted").value;
  const pick = ({ models }) => models.filter(({ name }) => !wanted || name === wanted);

  return samples.slice(1).map((sample, index) => ({
    x: WIDTH * (1 - (samples.at(-1).uptime_ms - sample.uptime_ms) / WINDOW_MS),
    seconds: (sample.uptime_ms - samples[index].uptime_ms) / 1000,
    before: pick(samples[index]),
    now: pick(sample),
  }));
}

function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));

  return power * [1, 2, 5, 10].find((step) => step * power >= value);
}

function curve(points, top, index) {
  const path = points.map(([x, y]) => `${x.toFixed(1)},${(HEIGHT * (1 - y / top)).toFixed(1)}`);
  const floor = (point) => `${point[0].toFixed(1)},${HEIGHT}`;

  if (!points.length) return shape("g", {});
  return shape("g", { class: `series-${index}` },
    shape("polygon", { points: [floor(points[0]), ...path, floor(points.at(-1))].join(" ") }),
    shape("polyline", { points: [path[0], ...path].join(" ") }));
}

function figure({ title, format, series, top }, spans) {
  const lines = Object.values(series).map((read) =>
    spans.map((span) => [span.x, read(span)]).filter(([, value]) => Number.isFinite(value)));
  const ceiling = top ?? roundUp(Math.max(1, ...lines.flat().map(([, value]) => value)));
  const legend = Object.keys(series).map((name, index) =>
    element("span", `series-${index}`,
      element("strong", "", lines[index].length ? format(lines[index].at(-1)[1]) : "–"), ` ${name}`));

  return element("figure", "card",
    element("figcaption", "", title),
    element("div", "legend", ...legend),
    element("div", "ceiling", format(ceiling)),
    shape("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none" },
      ...lines.map((points, index) => curve(points, ceiling, index)).reverse()));
}

function draw() {
  const spans = intervals();

  update(byId("plots"), PLOTS.map((plot) => figure(plot, spans)));
}

export function plotStatus(status) {
  const age = (sample) => status.uptime_ms - sample.uptime_ms;
  const names = status.models.map(({ name }) => new Option(name, name));

  samples = [...samples.filter((sample) => age(sample) > 0 && age(sample) <= WINDOW_MS), status];
  update(byId("plotted"), [new Option("All models", ""), ...names]);
  byId("plotted").hidden = names.length < 2;
  draw();
}

export function clearPlots() {
  samples = [];
}

byId("plotted").addEventListener("change", draw);
