import { el, section } from "./dom.js";

// If two samples are further apart than gapMillis, the chart's line has a gap between them.
const gapMillis = 10_000;
const shortestMillis = 60_000;

function ceiling(most, unit) {
  const scale = unit ** Math.floor(Math.log(most) / Math.log(unit));
  return [1, 2, 5, 10, 20, 50, 100, 200, 500, unit].map((step) => step * scale).find((top) => top >= most);
}

function trace(samples, key, x, top) {
  return samples.map((s, i) => {
    if (s[key] === null) return "";
    const point = `${x(s.time).toFixed(2)} ${(100 - (100 * s[key]) / top).toFixed(2)}`;
    const joined = i > 0 && samples[i - 1][key] !== null && s.time - samples[i - 1].time < gapMillis;
    return joined ? `L${point}` : `M${point}h0`;
  }).join("");
}

// chart draws one or two series. Each series is a label and the key of a field in the samples. The vertical axis reaches least or
// higher. The figures above the chart come from the last sample, and are shown only if that sample is recent and isCurrent
// is set.
export function chart(title, samples, series, { format, least, isCurrent, unit = 1000 }, note) {
  const now = Date.now();
  const current = isCurrent && now - samples.at(-1)?.time < gapMillis ? samples.at(-1) : undefined;
  const span = Math.max(Math.ceil((now - (samples[0]?.time ?? now)) / shortestMillis), 1) * shortestMillis;
  const top = ceiling(Math.max(least, ...samples.flatMap((s) => series.map(([, key]) => s[key] ?? 0))), unit);
  const x = (time) => 100 - (100 * (now - time)) / span;
  return section(title,
    el("dl", { class: "figures" }, series.map(([label, key]) => el("div", {}, el("dt", {}, label), el("dd", {}, format(current?.[key] ?? null))))),
    el("div", { class: "chart", "aria-hidden": "true" },
      format(top),
      el("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" },
        el("path", { class: "grid", d: "M0 0H100M0 50H100M0 100H100" }),
        series.map(([, key], i) => el("path", { class: i > 0 && "second", d: trace(samples, key, x, top) }))),
      el("div", { class: "row spread" }, el("span", {}, `${span / shortestMillis} min ago`), el("span", {}, "now"))),
    el("p", { class: "quiet" }, note));
}
