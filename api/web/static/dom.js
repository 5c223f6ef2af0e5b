// Strings become text nodes and never markup, since names come from users' files.

export const byId = (id) => document.getElementById(id);

export function element(tagAndClasses, ...contents) {
  const [tag, ...classes] = tagAndClasses.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  for (const content of contents.flat().filter(Boolean)) {
    if (content.constructor === Object) Object.assign(node, content);
    else node.append(content);
  }
  return node;
}

/** Builds a table. `columns` maps each heading to its cells' class. */
export function table(columns, rows) {
  const classes = Object.values(columns).map((name) => (name ? `.${name}` : ""));
  const line = (tag, cells) => element("tr", cells.map((cell, at) => element(tag + classes[at], cell)));
  return element(
    "table",
    element("thead", line("th", Object.keys(columns))),
    element("tbody", rows.map((cells) => line("td", cells))),
  );
}

export function say(node, message) {
  node.textContent = message ?? "";
  node.hidden = !message;
}

export function markCurrent(node, isCurrent) {
  node.ariaCurrent = isCurrent ? "page" : null;
}

export const timingLabel = ({ timing, calibrated }) => (calibrated ? timing : `${timing}, uncalibrated`);

// Times, ranges and gains read as in aoe/support/figures.py.
const withDigits = (value, digits, roundingMode) =>
  value ? value.toLocaleString("en", { minimumSignificantDigits: digits, maximumSignificantDigits: digits, roundingMode }) : "0";

export const microseconds = (us) => withDigits(us, 3, "halfExpand");

export const span = ([low, high]) => `${withDigits(low, 2, "floor")} to ${withDigits(high, 2, "ceil")}`;

export function gainRemark({ timing, default_us: before, tuned_us: after, gain_error: error }) {
  if (timing !== "simulated" || after >= before) return "";
  if (typeof error !== "number") return "our error is unknown";
  return `${before / after <= 1 + error ? "within" : "beyond"} our error of ${Math.round(100 * error)}%`;
}

export const gain = (before, after) => `${(after ? before / after : 1).toFixed(2)}×`;

export const counted = (count, one, many = `${one}s`) =>
  `${count.toLocaleString("en")} ${count === 1 ? one : many}`;

export function duration(seconds) {
  if (seconds < 90) return `${Math.max(1, Math.round(seconds))} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}
