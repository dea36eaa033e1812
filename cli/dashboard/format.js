// Numbers, durations and times as text. No time is shown in the browser's own zone.

export const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 }).format;
export const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
export const percent = new Intl.NumberFormat("en", { style: "percent", maximumSignificantDigits: 3 }).format;
export const perSecond = (rate) => `${compact(rate)}/s`;
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
export const or = (value, format) => (value == null ? "–" : format(value));

export function bytes(count) {
  const [size, unit] = [[2 ** 30, "GiB"], [2 ** 20, "MiB"], [1024, "KiB"]].find(([size]) => count >= size) ?? [1, "B"];
  return `${Number((count / size).toPrecision(3))} ${unit}`;
}

const UNITS = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"]];

// As people say it: 4.5 s, 90 s, 2 min 10 s, 12 min, 3 h 5 min.
export function span(seconds) {
  if (seconds < 0) return `−${span(-seconds)}`;
  if (seconds < 10) return `${Number(seconds.toFixed(1))} s`;
  const total = Math.round(seconds);
  if (total < 120) return `${total} s`;
  const at = UNITS.findIndex(([size]) => total >= size), [[size, unit], [smallSize, smallUnit]] = UNITS.slice(at);
  const count = Math.floor(total / size), rest = Math.floor((total % size) / smallSize);
  return `${whole(count)} ${unit}${count < 10 && rest ? ` ${rest} ${smallUnit}` : ""}`;
}
export const since = (ms, nowMs) => span(Math.max(Math.round((nowMs - ms) / 1000), 0));

// These take what a clock in the job's zone reads, counted as if that were UTC.
const reading = (options) => (ms) => new Date(ms).toLocaleString("en-GB", { timeZone: "UTC", ...options });
export const clock = reading({ timeStyle: "medium" });
export const day = reading({ day: "numeric", month: "short" });
const date = reading({ dateStyle: "medium" });

export const local = (job, instantMs) => instantMs + job.zone.offset_ms;
export const moment = (job, ms) =>
  or(ms, () => (date(ms) === date(local(job, job.now_ms)) ? clock(ms) : `${date(ms)} ${clock(ms)}`));

export function zoneName({ name, offset_ms }) {
  const offset = `UTC${offset_ms < 0 ? "−" : "+"}${clock(Math.abs(offset_ms)).slice(0, 5)}`;
  return name === "UTC" ? name : /^[-+]/.test(name) ? offset : `${name} (${offset})`;
}
