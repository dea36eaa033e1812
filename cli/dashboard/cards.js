// The parts of the page for one job. Each function gives the content of the elements that it names.

import { chart, timeStep } from "./chart.js";
import { byId, empty, html, remark, svg, table } from "./dom.js";
import { bytes, compact, counted, local, moment, or, percent, perSecond, since, span, whole } from "./format.js";
import { stagesOf } from "./stages.js";

const sum = (values) => values.reduce((total, value) => total + value, 0);
const widthOf = (id) => byId(id).clientWidth;

// A command ends its sentence. One click selects all of it.
export function withCommand(sentence) {
  const [, words, command] = sentence.match(/^(.*?: )(shardjoin [^\n]*[^.\n])$/s) ?? [];
  return command ? [words, html("code", {}, command)] : [sentence];
}

function verdict(job) {
  return {
    name: [job.name],
    warning: [job.warning ? `${job.warning[0].toUpperCase()}${job.warning.slice(1)}.` : ""],
    sentence: withCommand(job.sentence),
    cautions: job.cautions.map((text) => html("li", {}, text)),
  };
}

function tiles(job) {
  const now = (job.state === "running" && job.history.at(-1)) || {};
  const [join] = job.joins, snapshots = job.snapshots;
  const age = or(snapshots.last_at_ms, (ms) => `${since(ms, job.now_ms)} ago`);
  const all = [
    ["Rows in", or(now.rows_in_per_s, perSecond), `${whole(job.rows_in)} in all`],
    ["Rows out", or(now.rows_out_per_s, perSecond), `${whole(job.rows_out)} in all`],
    ["Watermark lag", or(now.lag_s, span), or(job.shown_ms, (ms) => `at ${moment(job, ms)}`),
      job.state === "running" && job.concerns.some((concern) => concern.kind === "behind")],
    [job.joins.length > 1 ? `Matched, join 1 of ${job.joins.length}` : "Matched",
      join?.rows ? percent(join.matched / join.rows) : "–",
      or(join, () => `${whole(join.matched_more_than_once)} more than once`), join?.matched_more_than_once],
    ["Rows held", compact(job.rows_held), bytes(sum(job.shards.map((shard) => shard.bytes_held)))],
    ["Late rows", whole(job.late_rows), `${whole(job.rejected_rows)} rejected`, job.late_rows + job.rejected_rows],
    ["Last snapshot", age, `${whole(snapshots.taken)} taken, ${counted(job.restarts, "restart")}`],
  ];
  const tile = ([label, value, detail, isWorrying]) =>
    html("div", { class: isWorrying ? "card stalled" : "card" },
      html("dt", {}, label), html("dd", {}, value), html("dd", {}, detail));
  return { tiles: all.map(tile) };
}

function history(job) {
  const line = (label, figure) => ({ label, points: job.history.map((point) => [local(job, point.at_ms), figure(point)]) });
  const shares = job.joins.map((join, number) =>
    line(join.place || `join ${number + 1}`, (point) => (number ? point.later_shares?.[number - 1] : point.share_matched)));
  const drawn = (id, lines, options) => [id, chart(lines, { width: widthOf(id), ...options })];
  const rates = [line("in", (point) => point.rows_in_per_s), line("out", (point) => point.rows_out_per_s)];
  return Object.fromEntries([
    drawn("throughput", rates, { title: "Rows a second", format: compact }),
    drawn("lag", [line("lag", (point) => point.lag_s)], { title: "Watermark lag", format: span, stepFor: timeStep }),
    drawn("matched", shares, { title: "Share matched", format: percent, ...(!shares.length && { whenEmpty: "No join" }) }),
  ]);
}

// The first has a card of its own. The others are smaller and side by side.
function plots(job) {
  const smallWidth = parseInt(getComputedStyle(byId("more-plots")).gridTemplateColumns);
  const drawn = job.results.filter((result) => result.plot).map(({ label, plot }, number) => {
    const isShare = plot.is_quotient && plot.lines.every((line) => line.points.every(([, value]) => Math.abs(value) <= 1));
    const name = plot.value.toLowerCase() === "ctr" ? "CTR" : plot.value;
    const title = `${name}${plot.groups?.length ? ` by ${plot.groups.join(", ")}` : ""}${job.results.length > 1 ? ` in ${label}` : ""}`;
    const dashes = plot.lines.some((line) => line.early_from != null) ? "; dashed figures are early, and may still change" : "";
    const shown = (ms) => (plot.has_instants && ms != null ? local(job, ms) : ms);
    const lines = plot.lines.map((line) =>
      ({ ...line, early_from: shown(line.early_from), points: line.points.map(([ms, value]) => [shown(ms), value]) }));
    const size = number ? { width: smallWidth, height: 150 } : { width: widthOf("plot"), height: 230 };
    const options = { title, ...size, format: isShare ? percent : compact, whenEmpty: "No results yet" };
    return {
      heading: [title, " ", html("small", {}, `up to six of the largest, by event time${dashes}`)],
      picture: html("div", { class: number ? "chart" : "chart tall" }, ...chart(lines, options)),
    };
  });
  return {
    "plot-title": drawn[0]?.heading ?? [],
    plot: [drawn[0]?.picture],
    "more-plots": drawn.slice(1).map(({ heading, picture }) => html("div", {}, html("h2", {}, ...heading), picture)),
  };
}

function results(job) {
  const parts = job.results.flatMap(({ label, columns, rows, early = [] }) => {
    const mark = (number) => (early[number] ? html("span", { class: "early" }, "early") : "");
    const isNumeric = (column) => column < columns.length && rows.every((row) => /^(-?[\d.]+(e[-+]?\d+)?)?$/i.test(row[column] ?? ""));
    const marked = early.includes(true) ? [[...columns, ""], rows.map((row, number) => [...row, mark(number)])] : [columns, rows];
    const nothing = job.state === "running" || job.state === "recovering" ? "No results yet" : "No results";
    return [job.results.length > 1 ? html("h3", {}, label) : null, rows.length ? table(label, ...marked, isNumeric) : empty(nothing)];
  });
  return { results: parts };
}

function bar(text, value, highest, tone) {
  const rect = (kind, share) => svg("rect", { class: kind, width: `${100 * share}%`, height: "100%", rx: 2.5 });
  return html("div", {}, text,
    svg("svg", { class: `bar ${tone}`, "aria-hidden": "true" }, rect("track", 1), rect("filled", value / (highest || 1))));
}

function shards(job) {
  if (!job.shards.length) return { shards: [empty("This job has no shards")] };
  const isRunning = job.state === "running";
  const rates = job.shards.map((_, number) => (isRunning && job.shard_rates[number]) || 0);
  const fastest = Math.max(...rates), fullest = Math.max(...job.shards.map((shard) => shard.bytes_held));
  const rows = job.shards.map((shard, number) => [
    number,
    bar(isRunning ? perSecond(rates[number]) : "–", rates[number], fastest, "c0"),
    bar(`${compact(shard.rows_held)} · ${bytes(shard.bytes_held)}`, shard.bytes_held, fullest, "c1"),
    moment(job, shard.shown_ms),
  ]);
  const hot = job.joins.flatMap((join) => join.hot_keys).map((key) => JSON.stringify(key));
  const keys = hot.length ? `Hot keys, spread over the shards: ${hot.join(", ")}` : "No key is hot.";
  return { shards: [table("Shards", ["Shard", "Rows in", "Held", "Watermark"], rows), remark(keys)] };
}

function partitions(job) {
  if (!job.partitions.length) return { partitions: [empty("No live partitions")] };
  const rows = job.partitions.map((each) =>
    [`${each.table} · ${each.partition}`, moment(job, each.shown_ms), or(each.lag, compact), each.state]);
  const more = job.more_partitions ? remark(`${whole(job.more_partitions)} more are ahead of these, or idle.`) : null;
  return { partitions: [table("Partitions", ["Partition", "Watermark", "Lag", "State"], rows), more] };
}

const stages = (job) => ({ stages: job.outline.length ? stagesOf(job, widthOf("stages")) : [] });

export const CARDS = [verdict, tiles, plots, shards, stages, history, results, partitions];
