// What `aoe inspect` knows of the chosen model.
import { listed } from "./attachment.js";
import { bytes, counted, element, longTable } from "./dom.js";
import { inFormWords } from "./options.js";

export function inspectionView(found, shapes, model) {
  const { nodes, opset, inputs, guessed_shapes: examples } = found;
  const facts = [counted(nodes, "node"), `${bytes(found.weight_bytes)} of weights`, opset && `opset ${opset}`];
  return [
    element("p.soft", facts.filter(Boolean).join(" · ")),
    found.absent_files.length && absentView(found.absent_files, model),
    shapes.view(inputs, examples),
    shapes.advice,
    ...found.deciding_inputs.map(decidingView),
    ...found.invalid_branches.map((message) => element("p.note", `Some runs would be refused: ${inFormWords(message)}`)),
    hostView(found),
  ].filter(Boolean);
}

function absentView(paths, model) {
  const picker = element("input", { type: "file", multiple: true, name: "absent_files" });
  // The model may expect its data in a subfolder, and a browser tells only a file's own name.
  const pathOf = (file) => paths.find((path) => path.split("/").pop() === file.name) ?? file.name;
  picker.onchange = () => model.add([...picker.files].map((file) => ({ file, path: pathOf(file) })));
  return element(
    "div.note.stack",
    element("p", `The model keeps its weights in ${listed(paths)}, which you have not added.`),
    model.canGrow ? element("label", "Add the weights", picker) : element("p", "Choose the model again, together with its weights."),
    element("label.switch.for-search", element("input", { type: "checkbox", name: "weightless" }), "Tune without them. The bank is filled, but there is no model to download."),
  );
}

function decidingView({ name, decides, values }) {
  const example = `${name}=${values[0] ?? "…"}`;
  return element("p.soft", `The input ${name} decides ${decides}. If it is always the same, write `, element("code", example), " under “Fixed inputs” for a faster model.");
}

function hostView({ host_operators: operators, problem }) {
  if (!operators) return element("p.note", `The model cannot be read with the example sizes. ${inFormWords(problem)}`);
  if (!operators.length) return element("p.soft", "No operator is left to the host.");
  const stuck = operators.filter((each) => !each.runnable).length;
  const verdict = stuck ? `${stuck} cannot run at all, so the model cannot be compiled` : "tuning cannot speed those up";
  const rows = operators.map(({ name, type, reason, runnable }) => [name, type, runnable ? "yes" : "no", reason]);
  const summary = element("summary", `${counted(operators.length, "operator")} left to the host; ${verdict}`);
  return element("details", { open: operators.length <= 3 }, summary, longTable({ Node: "", Type: "soft", Runs: "soft", Why: "" }, rows, "nodes"));
}
