// Asks the server for the jobs, and shows the one that the address names.

import { CARDS, withCommand } from "./cards.js";
import { byId, fitTables, html, update, updateUnlessSelected } from "./dom.js";
import { local, moment, zoneName } from "./format.js";

const REFRESH_MS = 2000, PATIENCE_MS = 3000, GIVE_UP_MS = 30000;
const main = document.querySelector("main"), { whenEmpty, whenGone } = document.body.dataset;
let jobs = null; // until the first answer
let shown = null; // the job on the page, as it was last seen
let trouble = ""; // with the server

const link = (job) => `#${encodeURIComponent(job.state_dir.toWellFormed())}`;

// The address is given the job that is chosen, so that the page stays with it when another becomes the livelier.
function chosen() {
  const first = jobs.find((job) => job.health !== "ended") ?? jobs[0];
  if (!location.hash && first) history.replaceState(null, "", link(first));
  return jobs.find((job) => link(job) === location.hash);
}

function showJobs(isOld) {
  update("jobs", ...jobs.map((job) => {
    const isNamesake = jobs.some((other) => other !== job && other.name === job.name), isUnsure = isOld || job.is_overdue;
    const current = link(job) === location.hash ? "page" : null;
    return html("a", { href: link(job), "data-key": link(job), title: job.state_dir, "aria-current": current },
      job.name, isNamesake ? html("small", {}, ` ${job.state_dir}`) : null, " ",
      html("span", { class: `standing ${isUnsure ? "unknown" : job.health}` }, isUnsure ? "unknown" : job.standing));
  }));
}

function arrange(job) {
  const plots = job.results.filter((result) => result.plot).length, hasPlot = plots > 0, results = byId("results-card");
  const follower = byId(hasPlot ? "partitions-card" : "plot-card");
  if (results.nextElementSibling !== follower) follower.before(results);
  byId("plot-card").hidden = !hasPlot;
  byId("more-plots-card").hidden = plots < 2;
  byId("stages-card").hidden = !job.outline.length;
}

function showJob(job, isOld, anew) {
  const standing = isOld ? `last seen ${job.standing}` : job.standing;
  document.title = `${job.name}: ${standing} · shardjoin`;
  byId("verdict").className = `card ${isOld ? "unknown" : job.health}`;
  update("state", standing);
  arrange(job);
  for (const card of CARDS) {
    for (const [id, content] of Object.entries(card(job))) (anew ? update : updateUnlessSelected)(id, ...content);
  }
  const held = document.querySelector(".held") ? "Paused where text is selected · " : "";
  updateUnlessSelected("updated", `${held}Updated ${moment(job, local(job, job.updated_ms))} · All times in ${zoneName(job.zone)}`);
}

function noticeFor(job) {
  if (trouble || !jobs) return trouble || "Loading…";
  if (job) return job.is_overdue ? "The job has stopped reporting, so these figures are old. Its process may hang." : "";
  if (shown) return "The job's state folder is gone or cannot be read, so these figures are old.";
  return jobs.length ? "The job that this address names is not known here. Choose one above." : whenEmpty;
}

function render(isResized = false) {
  const job = jobs && chosen(), before = shown;
  shown = job ?? (shown && link(shown) === location.hash ? shown : null);
  const notice = noticeFor(job), isOther = shown?.state_dir !== before?.state_dir;
  update("notice", ...withCommand(notice));
  main.hidden = !shown;
  main.classList.toggle("stale", Boolean(notice));
  if (jobs) showJobs(Boolean(trouble));
  if (!shown) return update("updated");
  showJob(shown, Boolean(notice), isOther || isResized || shown.standing !== before.standing);
  fitTables(isOther || isResized);
}

function report(text) {
  trouble = text;
  render();
}

async function refresh() {
  const old = jobs?.length ? ", so these figures are old" : "";
  const impatience = setTimeout(report, PATIENCE_MS, trouble || `The dashboard's server is not answering${old}.`);
  const response = await fetch("jobs.json", { signal: AbortSignal.timeout(GIVE_UP_MS) }).catch(() => null);
  const answer = response?.ok && (await response.json().catch(() => null));
  clearTimeout(impatience);
  setTimeout(refresh, REFRESH_MS);
  if (answer) jobs = answer;
  const isReplaced = response?.status === 403;
  report(answer ? "" : isReplaced ? "The dashboard was started again. Open the new address that it printed." : whenGone);
}

let width = innerWidth; // a phone also changes its height as it scrolls
addEventListener("resize", () => width !== (width = innerWidth) && render(true));
addEventListener("hashchange", () => render());
refresh();
