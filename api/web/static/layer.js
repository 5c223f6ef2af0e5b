// A layer's record, which opens below its row.
import { element, microseconds, table, timingLabel } from "./dom.js";
import { inFormWords } from "./options.js";
import { ask } from "./service.js";

/** Returns a layer's name as a button that opens and closes its record. */
export function layerButton(route, { name, type }) {
  const button = element("button.link", name, { ariaExpanded: "false" });
  let record = null;
  button.onclick = () => {
    const row = button.closest("tr");
    const wasOpen = row.nextSibling && row.nextSibling === record;
    button.ariaExpanded = String(!wasOpen);
    if (wasOpen) return record.remove();
    const body = element("div.stack", { ariaLive: "polite" }, element("p.soft", "Reading the compiled model…"));
    row.after((record = element("tr.record", element("td", { colSpan: row.cells.length }, body))));
    ask("GET", `${route}/layer?${new URLSearchParams({ name, type })}`).then(
      (found) => body.replaceChildren(...recordView(found)),
      (error) => body.replaceChildren(element("p.error", error.message)),
    );
  };
  return button;
}

const recordView = ({ bound, evidence, remedy, kernels, ...timed }) => [
  element("p", element("b", `Bound by: ${bound}. `), `${evidence} ${inFormWords(remedy)}`),
  ...kernels.map((kernel) => kernelView(kernel, timingLabel(timed))),
];

const shapeText = (shape) => shape.join("×") || "scalar";

function kernelView({ key, workload, count, us, default_schedule: usual, schedule, meanings, ...kernel }, timing) {
  const shapes = `${kernel.input_shapes.map(shapeText).join(", ")} → ${shapeText(kernel.output_shape)}`;
  const rowOf = (knob) => {
    const [before, after] = [usual[knob], schedule[knob]].map((value) => String(value ?? "none"));
    return [[element("code", knob), element("small", meanings[knob])], before, before === after ? after : element("mark", after)];
  };
  const knobs = Object.keys({ ...usual, ...schedule });
  return element(
    "div.kernel",
    element("p", element("b", workload.split(" ")[0]), ` ${shapes}`),
    element("p.soft", `${count > 1 ? `${count} of these, each ` : ""}${microseconds(us)} µs, ${timing}. ${origin(kernel)} `, element("code", key.slice(0, 10))),
    knobs.length && table({ Knob: "", Default: "number", Tuned: "number" }, knobs.map(rowOf)),
  );
}

function origin({ is_from_bank: isFromBank, found_by: method }) {
  if (!isFromBank) return "It was not tuned. Key:";
  return method ? `Found by: ${method}. Key:` : "The bank no longer holds this schedule. Key:";
}
