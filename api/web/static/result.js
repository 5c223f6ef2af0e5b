import { counted, element, figure, gain, gainRemark, longTable, microseconds, shapesText, span, table, timingLabel } from "./dom.js";
import { layerButton } from "./layer.js";

/** Returns a result's nodes. With the job's `route`, each layer opens its record. */
export const resultView = (result, route) =>
  (result.models ?? [result]).flatMap((each, _, all) => [
    all.length > 1 && element("h2", each.model),
    ...(each.profile ? profileView(each) : each.operators ? reportView(each, route) : compileView(each)),
  ]).filter(Boolean);

const percent = (share) => `${Number((100 * share).toPrecision(2))}%`;
const sentences = (texts) => element("p.soft", texts.filter(Boolean).join(" "));
const titled = (title, remark) => element("h2", `${title} `, element("small", remark));

const time = (name, us, timing, range) =>
  figure(name, `${microseconds(us)} µs`, [timing, range && `real chip: ${span(range)} µs`]);

const rangeNote = (range, reason) =>
  range ? "A real chip's time lies in its range four times in five." : reason && `There is no range for a real chip: ${reason}.`;

const hostFigure = (us, total, timing) =>
  us && figure("On the host", percent(us / total), [`${microseconds(us)} µs, ${timing}`, "tuning cannot shorten it"]);

const peerFigure = ({ onnxruntime_us: theirs, whole_us: ours }) =>
  theirs && figure("ONNX Runtime", `${microseconds(theirs)} µs`, ["measured", `our whole model: ${microseconds(ours)} µs`]);

function accuracyFigure({ accuracy, precision }) {
  if (!accuracy || !precision) return null;
  const name = `Error on ${counted(precision.samples, "sample")}`;
  if (accuracy.max_error === null) return figure(name, "unknown", ["the outputs hold no numbers"]);
  const verdict = `${accuracy.passed ? "within" : "NOT within"} ${percent(precision.tolerance)}`;
  return figure(name, percent(accuracy.max_error), [verdict, `cosine ${accuracy.cosine.toFixed(6)}`], accuracy.passed ? "" : ".bad");
}

function accuracyNotes({ accuracy, precision }) {
  if (!accuracy || !precision) return ["Accuracy was not checked; add “Samples” to check it."];
  const { kept, slowdown, unchecked_gears: unchecked } = precision;
  return [
    "The error is the largest difference from ONNX Runtime, as a share of the largest output.",
    kept?.length && `Kept in float32: ${counted(kept.length, "node")}, adding ${percent(slowdown)} to the simulated time.`,
    unchecked.length && `No sample fits these gears, so they were not checked: ${unchecked.join("; ")}.`,
  ];
}

/** Says which shapes and branches the times are for. */
function scopeNotes({ gears, timed_shapes: shapes = {}, is_slower_branch: isSlower, is_sampled_branch: isSampled }) {
  const timed = shapesText(shapes);
  return [
    gears?.length && `These times are for the largest of ${counted(gears.length, "gear")}.`,
    timed && `These times are for ${timed}.`,
    isSlower ? "They count the slower branch of each If." : isSampled && "They count the branches that the samples take.",
  ];
}

function hostChoice(types) {
  const what = types.includes("*") ? "the whole model" : `the nodes of type ${types.join(", ")}`;
  return element("p", `The host was faster than our kernels for ${what}, so a compile uses it there.`);
}

function compileView(result) {
  const { latency_us: us, latency_us_range: range, bank, host_operators: regions } = result;
  const timing = timingLabel(result);
  const figures = element(
    "div.figures",
    time("One inference", us, `${timing}, on ${result.target}`, range),
    hostFigure(result.host_us, us, timing),
    accuracyFigure(result),
    figure("Tune bank", counted(bank.hits, "hit"), [counted(bank.misses, "miss", "misses")]),
  );
  const regionRow = (region) => [region.name, region.type, `${microseconds(region.us)} µs, ${region.timing ?? timing}`];
  const costliest = regions.toSorted((a, b) => b.us - a.us);
  return [
    figures,
    sentences([rangeNote(range, result.no_range_reason), ...scopeNotes(result), ...accuracyNotes(result)]),
    ...missesView(bank),
    ...(regions.length ? [element("h2", "On the host"), longTable({ Region: "", Type: "soft", Time: "number" }, costliest.map(regionRow), "regions")] : []),
  ];
}

function missesView({ reasons }) {
  if (!reasons?.length) return [];
  const rowOf = ({ name, type, gear, reason }) => [gear ? `${name}, gear ${gear}` : name, type, reason];
  const title = titled("Misses", "These run the default schedule. Tuning finds better ones.");
  return [title, longTable({ Layer: "", Type: "soft", Why: "" }, reasons.map(rowOf), "misses")];
}

const tasksNote = ({ total, run, reused }) => `${counted(total, "task")}: ${run} searched, ${reused} from the bank.`;

const budgetNote = ({ left }) => left.length && element("p.note", `The time budget left ${counted(left.length, "task")} unfinished.`);

/** A profiler's table is no model, so its result is what tuning may save of the measured time. */
function profileView(report) {
  const { profile } = report;
  const timing = timingLabel(report);
  const part = (name, us, label, classes) => figure(name, `${microseconds(us)} µs`, [label, `${percent(us / profile.measured_us)} of your profile`], classes);
  const figures = element(
    "div.figures",
    part("Tuning may save", profile.saving_us, timing, ".gain"),
    time("Your profile", profile.measured_us, "measured"),
    part("Rebuilt and tuned", profile.rebuilt_us, "measured"),
    profile.communication_us && part("Communication", profile.communication_us, "measured"),
    part("Nothing saves more than", profile.above_bound_us, "measured, less the rooflines"),
  );
  const facts = [
    profile.saving_us && `Of the saving, ${microseconds(profile.saving_beyond_error_us)} µs is known to be beyond our error; the rest may be no gain at all.`,
    profile.saving_us && "Only a matmul's gain can be taken to the chip: use “Export for CANN” in the tune bank.",
    tasksNote(report.tasks),
  ];
  const shown = (us) => (us === null ? "" : microseconds(us));
  const columns = { Type: "", "Input shapes": "soft", Runs: "number", Measured: "number", Default: "number", Tuned: "number", "Why not tuned": "soft" };
  const rowOf = ({ type, input_shapes: shapes, count, reason, ...us }) =>
    [type, shapes.replaceAll(";", "; "), String(count), ...[us.measured_us, us.default_us, us.tuned_us].map(shown), reason];
  return [
    budgetNote(report),
    figures,
    sentences(facts),
    ...measuredView(report),
    titled(`The costliest of ${counted(profile.distinct_operators, "operator")}`, `µs for one run; default and tuned are ${timing}`),
    longTable(columns, profile.operators.map(rowOf), "operators"),
  ];
}

function reportView(report, route) {
  const { tasks, groups } = report;
  const timing = timingLabel(report);
  const figures = element(
    "div.figures",
    figure("Gain", gain(report.default_us, report.tuned_us), [`on ${report.target}`, gainRemark(report)], ".gain"),
    time("Before", report.default_us, timing, report.default_us_range),
    time("After", report.tuned_us, timing, report.tuned_us_range),
    hostFigure(report.host_us, report.tuned_us, timing),
    accuracyFigure(report),
    peerFigure(report),
    figure("Roofline", `${microseconds(report.bound_us)} µs`, [timing, "no plan can be faster"]),
  );
  const facts = [
    report.no_onnxruntime_reason && `There is no time for ONNX Runtime: ${report.no_onnxruntime_reason}.`,
    rangeNote(report.tuned_us_range, report.no_range_reason),
    ...scopeNotes(report),
    ...accuracyNotes(report),
    tasksNote(tasks),
    groups.length && `${counted(groups.length, "group")} of kernels in pieces.`,
  ];
  return [
    report.is_noisy && element("p.note", "This run was noisy: other programs kept the cores busy, so its times are too long."),
    budgetNote(report),
    report.faster_on_host?.length ? hostChoice(report.faster_on_host) : null,
    figures,
    sentences(facts),
    ...measuredView(report),
    ...layersView(report, route),
  ];
}

function measuredView({ measured }) {
  if (!measured?.length) return [];
  const columns = { Layer: "", Matmul: "soft", Untuned: "number", Best: "number", Gain: "number" };
  const rowOf = ({ name, matmul, untuned_us: before, us: after }) =>
    [name, matmul, microseconds(before), microseconds(after), gain(before, after)];
  return [titled("On the device", "µs, measured"), table(columns, measured.map(rowOf))];
}

function layersView({ operators, ...timed }, route) {
  const layers = operators.toSorted((a, b) => b.default_us - a.default_us);
  const longest = layers.reduce((most, layer) => Math.max(most, layer.default_us, layer.tuned_us), 0);
  const bar = (us) => {
    const node = element("i");
    node.style.width = `${(100 * us) / longest}%`;
    return node;
  };
  const columns = { Layer: "", Type: "soft", Schedule: "soft", Before: "number", After: "number", "": "bars" };
  const rowOf = ({ name, type, source, is_on_host: isOnHost, default_us: before, tuned_us: after }) =>
    [route && after ? layerButton(route, { name, type }) : name, type, isOnHost ? "none (host)" : source, microseconds(before), microseconds(after), [bar(before), bar(after)]];
  return [titled("Before and after, by layer", `µs, ${timingLabel(timed)}`), longTable(columns, layers.map(rowOf), "layers")];
}
