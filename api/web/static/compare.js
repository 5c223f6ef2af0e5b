// Two tunes side by side, layer by layer.
import { counted, element, figure, gain, longTable, microseconds, shapesText, timingLabel } from "./dom.js";
import { asText } from "./options.js";
import { ask } from "./service.js";

const MOST_OFFERED = 200;

export function comparisonView(job, result) {
  const choice = element("select");
  const outcome = element("div.stack");
  const view = element("details", element("summary", "Compare with another job"), element("label", "The other job", choice), outcome);
  let others = [];
  const fail = (error) => outcome.replaceChildren(element("p.error", error.message));
  const offer = ({ jobs }) => {
    others = jobs.filter((other) => other.kind === "tune" && other.id !== job.id);
    const prompt = element("option", others.length ? "Choose one" : "No other tune has succeeded", { value: "" });
    choice.replaceChildren(prompt, ...others.map((other) => element("option", titleOf(other), { value: other.id })));
    outcome.replaceChildren();
  };
  view.ontoggle = () => view.open && ask("GET", `v1/jobs?state=succeeded&limit=${MOST_OFFERED}`).then(offer, fail);
  choice.onchange = () => {
    const id = choice.value;
    const jobs = [job, others.find((other) => other.id === id)];
    const show = (other) => id === choice.value && outcome.replaceChildren(...sideBySide(jobs, result.models, other.models));
    outcome.replaceChildren();
    if (id) ask("GET", `v1/jobs/${id}/result`).then(show, fail);
  };
  return view;
}

const titleOf = ({ id, name, summary, options: { input_shape: shapes } }) =>
  [name, summary.target, shapes && asText("input_shape", shapes), id].filter(Boolean).join(" · ");

/** Says what a job's times are for: of a range, that is one shape, and of gears, the largest. */
function scopeOf({ options: { input_shape: given = {} } }, [{ gears, timed_shapes: timed }]) {
  if (gears?.length) return `the largest of ${counted(gears.length, "gear")}`;
  return shapesText({ ...given, ...timed });
}

function sideBySide([ourJob, theirJob], ours, theirs) {
  const total = (reports) => reports.reduce((sum, report) => sum + report.tuned_us, 0);
  const whole = (title, job, reports) =>
    figure(title, `${microseconds(total(reports))} µs`, [`${timingLabel(reports[0])}, on ${reports[0].target}`, job.name, scopeOf(job, reports)]);
  const layers = new Map();
  [ours, theirs].forEach((reports, side) => {
    for (const { model, operators } of reports) {
      for (const { name, type, tuned_us: us } of operators) {
        const title = reports.length > 1 ? `${model}: ${name}` : name;
        const key = JSON.stringify([title, type]);
        if (!layers.has(key)) layers.set(key, { title, type, times: [0, 0] });
        layers.get(key).times[side] += us;
      }
    }
  });
  const gap = ({ times: [here, there] }) => Math.abs(here - there);
  const rowOf = ({ title, type, times: [here, there] }) =>
    [title, type, ...[here, there].map((us) => (us ? microseconds(us) : "none")), here && there ? gain(there, here) : ""];
  const columns = { Layer: "", Type: "soft", "This job": "number", "The other": "number", "Other ÷ this": "number" };
  return [
    element("div.figures", whole("This job", ourJob, ours), whole("The other", theirJob, theirs), figure("Other ÷ this", gain(total(theirs), total(ours)), [])),
    element("p.soft", "Tuned times in µs, the largest difference first. Layers are matched by name and type."),
    longTable(columns, [...layers.values()].sort((a, b) => gap(b) - gap(a)).map(rowOf), "layers"),
  ];
}
