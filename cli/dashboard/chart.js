// A chart of lines over time.

import { empty, html, svg } from "./dom.js";
import { clock, day } from "./format.js";

const MARKS = ["●", "■", "▲", "◆", "▼", "✚"]; // so that lines differ by more than their colours
const TIME_STEPS = [1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200, 21600, 43200, 86400];

function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return [1, 2, 2.5, 5, 10].map((factor) => factor * power).find((step) => step >= least);
}

export const timeStep = (least) => TIME_STEPS.find((step) => step >= least) ?? 86400 * Math.ceil(roundStep(least / 86400));

// Each line is a label and its [time, value] points. Those from the time `early_from` on may still change.
export function chart(lines, { title, width, height = 120, format, stepFor = roundStep, whenEmpty = "No figures yet" }) {
  lines = lines.map((line) => ({ ...line, points: line.points.filter(([, value]) => value != null) }));
  const points = lines.flatMap((line) => line.points);
  if (!points.length) return [empty(whenEmpty)];
  const [times, values] = [0, 1].map((axis) => points.map((point) => point[axis]));
  const first = Math.min(...times), last = Math.max(...times);
  const lowest = Math.min(0, ...values), highest = Math.max(0, ...values);
  const step = stepFor((highest - lowest || 1) / Math.round(height / 40));
  const floor = Math.floor(lowest / step), ceiling = Math.max(Math.ceil(highest / step), floor + 1);
  const ticks = Array.from({ length: ceiling - floor + 1 }, (_, number) => (floor + number) * step);
  const left = Math.max(46, 10 + 7 * Math.max(...ticks.map((tick) => format(tick).length)));
  const right = width - 6, top = 8, bottom = height - 20;
  const x = (ms) => (last > first ? left + ((ms - first) / (last - first)) * (right - left) : right);
  const y = (value) => bottom - ((value / step - floor) / (ceiling - floor)) * (bottom - top);

  const axes = svg("g", {});
  for (const tick of ticks) {
    axes.append(
      svg("line", { class: "grid", x1: left, x2: right, y1: y(tick), y2: y(tick) }),
      svg("text", { x: left - 8, y: y(tick) + 4, "text-anchor": "end" }, format(tick)),
    );
  }
  const gaps = last > first ? Math.max(Math.floor(width / 170), 1) : 0;
  const time = last - first > 2 * 86400e3 ? day : clock;
  for (let tick = 0; tick <= gaps; tick++) {
    const ms = first + ((last - first) * tick) / (gaps || 1);
    const anchor = tick === gaps ? "end" : tick ? "middle" : "start";
    axes.append(svg("text", { x: x(ms), y: height - 3, "text-anchor": anchor }, time(ms)));
  }

  const legend = html("div", { class: "legend" }), groups = [], ranges = [];
  const path = (points) => `M${points.map(([ms, value]) => `${x(ms)},${y(value)}`).join("L")}`;
  lines.forEach(({ label, points, early_from }, number) => {
    if (!points.length) return;
    const isEarly = (ms) => ms >= (early_from ?? Infinity);
    const settled = points.filter(([ms]) => !isEarly(ms)), [lastMs, lastValue] = points.at(-1);
    const hint = (ms, value) => `${label}: ${format(value)} at ${day(ms)} ${clock(ms)}${isEarly(ms) ? ", early" : ""}`;
    groups.push(svg("g", { class: `c${number}` },
      lines.length <= 2 ? svg("path", { class: "area", d: `${path(points)}V${y(0)}H${x(points[0][0])}Z` }) : null,
      settled.length ? svg("path", { class: "line", d: path(settled) }) : null,
      isEarly(lastMs) ? svg("path", { class: "line early", d: path(points.slice(Math.max(settled.length - 1, 0))) }) : null,
      svg("text", { class: "mark", x: x(lastMs), y: y(lastValue) }, MARKS[number]),
      ...points.map(([ms, value]) =>
        svg("circle", { class: "target", cx: x(ms), cy: y(value), r: 6 }, svg("title", {}, hint(ms, value))))));
    legend.append(html("span", { class: `c${number}`, "data-mark": MARKS[number] }, label, html("b", {}, format(lastValue))));
    ranges.push(`${label} goes from ${format(points[0][1])} to ${format(lastValue)}`);
  });
  const description = `${title}, ${time(first)} to ${time(last)}: ${ranges.join("; ")}`;
  return [legend, svg("svg", { width, height, role: "img", "aria-label": description }, axes, ...groups)];
}
