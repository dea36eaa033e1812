// Draws a job's stages from top to bottom, a row for each, so that any number of them fits any width.
// A stage's rows run down a lane at the left, and branch off to each stage that takes them.

import { html, svg } from "./dom.js";
import { bytes, compact, moment, or, percent, perSecond, whole } from "./format.js";

const LANE = 18, MARGIN = 9, NODE = 5;
const COLUMNS = ["Rows in", "State", "Watermark"];
const WORRYING = ["silent", "stalled", "far ahead"];

// Each stage comes as soon as its inputs are there, and no sooner than it is needed. That keeps the lanes few.
function ordered(stages) {
  const order = new Set();
  const depths = [];
  for (const stage of stages) depths.push(1 + Math.max(0, ...stage.inputs.map((input) => depths[input])));
  function visit(index) {
    if (order.has(index)) return;
    [...stages[index].inputs].sort((one, other) => depths[other] - depths[one]).forEach(visit);
    order.add(index);
  }
  const indexes = [...stages.keys()];
  [...indexes.filter((index) => stages[index].kind === "output"), ...indexes].forEach(visit);
  return [...order];
}

// For each row: its stage's lane, the lanes that feed it, and those that pass it by or begin at it.
function laidOut(stages) {
  const order = ordered(stages), lanes = [];
  const lastReader = new Map(order.flatMap((index) => stages[index].inputs.map((input) => [input, index])));
  return order.map((index) => {
    const feeding = stages[index].inputs.map((input) => lanes.indexOf(input));
    const ending = feeding.filter((lane) => lastReader.get(lanes[lane]) === index);
    for (const lane of ending) lanes[lane] = null;
    const passing = [...lanes.keys()].filter((lane) => lanes[lane] != null);
    const lane = ending.length ? Math.min(...ending) : [...lanes, null].indexOf(null);
    lanes[lane] = lastReader.has(index) ? index : null;
    return { index, lane, feeding, passing, goesOn: lastReader.has(index) };
  });
}

// The lines stretch with the row, whose height follows its text. The node keeps its shape.
function picture({ lane, feeding, passing, goesOn }, kind, x, width) {
  const line = (d) => svg("path", { class: "edge", d });
  const shapes = {
    source: svg("rect", { x: -NODE, y: -NODE, width: 2 * NODE, height: 2 * NODE, rx: 1.5 }),
    stage: svg("circle", { r: NODE }),
    output: svg("path", { d: `M${-NODE - 1},${-NODE}H${NODE + 1}L0,${NODE + 1}Z` }),
  };
  return svg("svg", { class: "lanes", width, "aria-hidden": "true" },
    svg("svg", { viewBox: `0 0 ${width} 100`, preserveAspectRatio: "none" },
      ...passing.map((each) => line(`M${x(each)},0V100`)),
      ...feeding.map((each) => line(`M${x(each)},0V10Q${x(each)},50 ${x(lane)},50`)),
      goesOn ? line(`M${x(lane)},50V100`) : null),
    svg("svg", { class: "node", x: x(lane), y: "50%" }, shapes[kind]));
}

function figures(job, stage) {
  const join = job.joins[stage.join];
  const matched = join?.rows ? ` · ${percent(join.matched / join.rows)} matched` : "";
  return [
    [job.state === "running" ? perSecond(stage.rows_per_s) : "–", `${whole(stage.rows_in)} in all`],
    stage.kind === "stage" ? [`${compact(stage.rows_held)} held`, bytes(stage.bytes_held) + matched] : [or(stage.state, String), ""],
    [moment(job, stage.shown_ms), ""],
  ];
}

export function stagesOf(job, width) {
  const stages = job.outline, rows = laidOut(stages);
  const lastLane = Math.max(...rows.map((row) => row.lane));
  const spacing = Math.min(LANE, width / 4 / (lastLane || 1));
  const x = (lane) => MARGIN + lane * spacing, gutter = x(lastLane) + MARGIN;
  const item = (row) => {
    const stage = stages[row.index], isOutput = stage.kind === "output";
    const origin = stage.source ?? `from ${stage.inputs.map((input) => input + 1).join(", ")}`;
    return html("li", { class: `${stage.kind}${WORRYING.includes(stage.state) ? " worrying" : ""}` },
      html("div", { class: "gutter" }, picture(row, stage.kind, x, gutter)),
      html("div", { class: "figures" },
        html("div", { class: "title" },
          html("b", {}, isOutput ? null : html("span", { class: "index" }, `${row.index + 1} `), stage.title),
          html("small", {}, [origin, stage.place].filter(Boolean).join(" · "))),
        ...figures(job, stage).map(([value, detail], column) =>
          html("div", { class: `figure${column}` },
            html("small", { class: "label" }, `${COLUMNS[column]} `), html("span", {}, value), html("small", {}, detail)))));
  };
  const head = html("div", { class: "head", "aria-hidden": "true" },
    svg("svg", { width: gutter, height: 1 }),
    html("div", { class: "figures" }, ...["Stage", ...COLUMNS].map((name) => html("small", {}, name))));
  return [head, html("ol", { "aria-label": "Stages, each after those that feed it" }, ...rows.map(item))];
}
