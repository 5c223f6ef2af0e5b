// Strings become text nodes and never markup, since names come from users' files.

export const byId = (id) => document.getElementById(id);

export function element(tagAndClasses, ...contents) {
  const [tag, ...classes] = tagAndClasses.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  for (const content of contents.flat(Infinity).filter(Boolean)) {
    if (content.constructor === Object) Object.assign(node, content);
    else node.append(content);
  }
  return node;
}

/** Builds a table. `columns` maps each heading to its cells' class. */
export function table(columns, rows) {
  const headings = Object.keys(columns);
  const cell = (tag, at, content) => element([tag, columns[headings[at]]].filter(Boolean).join("."), content);
  // On a narrow screen each cell shows its own heading.
  const labelled = (content, at) => {
    const node = cell("td", at, content);
    node.dataset.label = headings[at];
    return node;
  };
  return element(
    "table",
    element("thead", element("tr", headings.map((heading, at) => cell(heading ? "th" : "td", at, heading)))),
    element("tbody", rows.map((cells) => element("tr", cells.map(labelled)))),
  );
}

const FIRST_ROWS = 12;

/** Builds a table of the first rows, with a button for the rest. */
export function longTable(columns, rows, noun) {
  const holder = element("div.long", { tabIndex: -1 }, table(columns, rows.slice(0, FIRST_ROWS)));
  const showAll = () => {
    holder.replaceChildren(table(columns, rows));
    holder.focus({ preventScroll: true });
  };
  if (rows.length > FIRST_ROWS) holder.append(element("button", `Show all ${rows.length} ${noun}`, { type: "button", onclick: showAll }));
  return holder;
}

export function figure(name, value, remarks, classes = "") {
  const small = (text) => text && element("small", text);
  return element(`div.figure${classes}`, small(name), element("b", value), remarks.map(small));
}

/** Returns a text's nodes, with what is between backquotes as code. */
export const prose = (text = "") => text.split("`").map((part, at) => (at % 2 ? element("code", part) : part));

export const fieldError = (field, message) => Object.assign(new Error(message), { field });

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

export const shapesText = (shapes) =>
  Object.entries(shapes).map(([name, sizes]) => `${name} ${sizes.join("×")}`).join(", ");

export const counted = (count, one, many = `${one}s`) =>
  `${count.toLocaleString("en")} ${count === 1 ? one : many}`;

export function bytes(count) {
  const power = Math.min(3, Math.floor(Math.log10(count || 1) / 3));
  return `${Number((count / 1000 ** power).toPrecision(3))} ${["bytes", "kB", "MB", "GB"][power]}`;
}

export function duration(seconds) {
  if (seconds < 90) return `${Math.max(1, Math.round(seconds))} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}
