import { counted, element, gain, gainRemark, microseconds, span, table, timingLabel } from "./dom.js";

const FIRST_ROWS = 12;

export const resultView = (result) =>
  (result.models ?? [result]).flatMap((each, _, all) => [
    ...(all.length > 1 ? [element("h2", each.model)] : []),
    ...(each.operators ? reportView(each) : compileView(each)),
  ]);

function figure(name, value, remarks, classes = "") {
  const small = (text) => text && element("small", text);
  return element(`div.figure${classes}`, small(name), element("b", value), remarks.map(small));
}

const time = (name, us, timing, range) =>
  figure(name, `${microseconds(us)} µs`, [timing, range && `real chip: ${span(range)} µs`]);

const rangeNote = (range, reason) =>
  range ? "A real chip's time lies in its range four times in five." : reason && `There is no range for a real chip: ${reason}.`;

const hostFigure = (us, timing) => (us ? [time("Of which on the host", us, timing)] : []);

const peerFigure = ({ onnxruntime_us: theirs, whole_us: ours }) =>
  theirs ? [figure("ONNX Runtime", `${microseconds(theirs)} µs`, ["measured", `our whole model: ${microseconds(ours)} µs`])] : [];

const hostWarning = (us, total) =>
  us > total / 2
    ? [element("p", element("b", `The host takes ${Math.round((100 * us) / total)}% of this model's time, and tuning cannot shorten that.`))]
    : [];

function hostChoice(types) {
  const what = types.includes("*") ? "the whole model" : `the nodes of type ${types.join(", ")}`;
  return [element("p", `The host was faster than our kernels for ${what}, so a compile uses it there.`)];
}

function compileView({ latency_us: us, latency_us_range: range, no_range_reason: reason, host_us: host, bank, ...timed }) {
  const timing = timingLabel(timed);
  const hits = figure("Tune bank", counted(bank.hits, "hit"), [counted(bank.misses, "miss", "misses")]);
  const figures = element("div.figures", time("One inference", us, timing, range), ...hostFigure(host, timing), hits);
  const note = rangeNote(range, reason);
  return [...hostWarning(host, us), figures, ...(note ? [element("p.soft", note)] : [])];
}

function reportView(report) {
  const { tasks, groups, left } = report;
  const timing = timingLabel(report);
  const figures = element(
    "div.figures",
    figure("Gain", gain(report.default_us, report.tuned_us), [`on ${report.target}`, gainRemark(report)], ".gain"),
    time("Before", report.default_us, timing, report.default_us_range),
    time("After", report.tuned_us, timing, report.tuned_us_range),
    ...hostFigure(report.host_us, timing),
    ...peerFigure(report),
    time("Roofline", report.bound_us, timing),
  );
  const facts = [
    report.is_noisy && "This run was noisy: other programs kept the cores busy, so its times are too long.",
    report.no_onnxruntime_reason && `There is no time for ONNX Runtime: ${report.no_onnxruntime_reason}.`,
    rangeNote(report.tuned_us_range, report.no_range_reason),
    `${counted(tasks.total, "task")}: ${tasks.run} searched, ${tasks.reused} from the bank.`,
    report.gears?.length && `These times are for the largest of ${counted(report.gears.length, "gear")}.`,
    groups.length && `${counted(groups.length, "group")} of kernels in pieces.`,
    left.length && `The time budget left ${left.length} unfinished.`,
  ];
  const warning = report.faster_on_host?.length ? hostChoice(report.faster_on_host) : hostWarning(report.host_us, report.tuned_us);
  return [...warning, figures, element("p.soft", facts.filter(Boolean).join(" ")), ...measuredView(report), ...layersView(report)];
}

function measuredView({ measured }) {
  if (!measured?.length) return [];
  const columns = { Layer: "", Matmul: "soft", Untuned: "number", Best: "number", Gain: "number" };
  const rowOf = ({ name, matmul, untuned_us: before, us: after }) =>
    [name, matmul, microseconds(before), microseconds(after), gain(before, after)];
  return [element("h2", "On the device ", element("small", "µs, measured")), element("div.scroll", table(columns, measured.map(rowOf)))];
}

function layersView({ operators, ...timed }) {
  const layers = operators.toSorted((a, b) => b.default_us - a.default_us);
  const longest = layers.reduce((most, layer) => Math.max(most, layer.default_us, layer.tuned_us), 0);
  const bar = (us) => {
    const node = element("i");
    node.style.width = `${(100 * us) / longest}%`;
    return node;
  };
  const columns = { Layer: "", Type: "soft", Schedule: "soft", Before: "number", After: "number", "": "bars" };
  const rowOf = ({ name, type, source, default_us: before, tuned_us: after }) =>
    [name, type, source, microseconds(before), microseconds(after), [bar(before), bar(after)]];

  const holder = element("div.scroll");
  const more = element("button", `Show all ${layers.length} layers`, { onclick: () => show(layers.length) });
  const show = (count) => {
    holder.replaceChildren(table(columns, layers.slice(0, count).map(rowOf)));
    more.hidden = count >= layers.length;
  };
  show(FIRST_ROWS);
  return [element("h2", "Before and after, by layer ", element("small", `µs, ${timingLabel(timed)}`)), holder, element("div", more)];
}
