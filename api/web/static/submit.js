// The form for a new job.
import { Attachment } from "./attachment.js";
import { command, curlCall, ROUTES } from "./commands.js";
import { byId, element, fieldError, say } from "./dom.js";
import { Field } from "./field.js";
import { inspectionView } from "./inspection.js";
import { groups, inFormWords } from "./options.js";
import { ask, isOutage } from "./service.js";
import { Shapes } from "./shapes.js";

const VERBS = { tune: "Tune", compile: "Compile" };
const READ_WITH = ["framework", "weight", "op_name_map", "fixed_input"];

const form = byId("submit");
const button = byId("start");
const model = new Attachment({ name: "model", label: "Model", files: "folder" }, onFileChange);
const fields = new Map(groups.flatMap((group) => group.options).map((option) => [option.name, new Field(option, onFileChange)]));
const shapes = new Shapes(fields.get("input_shape"));
let inspection = { request: null };
let isBusy = false;

const kind = () => form.elements.kind.value;
const fieldsInUse = () =>
  [...fields.values()].filter((field) => field.value !== undefined && (kind() === "tune" || !field.option.is_for_search));
const byName = (chosen, read) => Object.fromEntries(chosen.map((field) => [field.option.name, read(field)]));
const requestOf = (chosen) => ({ model: model.uploads[0]?.id, options: byName(chosen, (field) => field.value) });

function groupView({ title, about, options }, position) {
  const body = element("div.fields", options.map(({ name }) => fields.get(name).view));
  if (position === 0) return body;
  const view = element("details.group", element("summary", element("b", title), element("small", about)), body);
  view.classList.toggle("for-search", options.every((option) => option.is_for_search));
  return view;
}

function onFileChange(failure) {
  if (failure) showRefusal(failure);
  refresh();
}

/** Brings all that follows from the fields up to date. */
function refresh() {
  // Samples have sizes of their own, which an example would contradict.
  shapes.useExamples(!fields.get("sample_input").value);
  shapes.refresh();
  const used = fieldsInUse();
  form.dataset.kind = kind();
  if (!isBusy) button.textContent = VERBS[kind()];
  byId("in-use").replaceChildren(...used.map(settingView));
  const name = inspection.found?.model ?? model.names[0];
  const hasWeights = !inspection.found?.absent_files.length;
  byId("command").textContent = command(kind(), name, byName(used, (field) => field.flagValue), hasWeights);
  byId("curl").textContent = curlCall(kind(), requestOf(used));
  // Typing is inspected once it is done, on `change`.
  if (!document.activeElement?.matches("input:not([type])") || !inspection.request || !model.uploads.length) inspect();
}

function settingView(field) {
  const { label } = field.option;
  const remove = element("button", "×", { type: "button", ariaLabel: `Reset ${label}` });
  remove.onclick = () => {
    field.value = undefined;
    button.focus();
  };
  return element("li", element("span", field.value === true ? label : `${label}: ${field.words}`), remove);
}

/** Asks the service about the model, unless nothing that bears on the answer has changed. */
function inspect() {
  const body = requestOf(READ_WITH.map((name) => fields.get(name)).filter((field) => field.value));
  // Some models cannot be read without their shapes. Those that worked are kept, since an answer fills in the field.
  if (body.model && body.model === inspection.body?.model) {
    body.options.input_shape = inspection.hasFailed ? shapes.field.value : inspection.body.options.input_shape;
  }
  const request = body.model ? JSON.stringify(body) : null;
  if (request === inspection.request) return;
  const current = (inspection = { request, body });
  const show = (...nodes) => byId("inspection").replaceChildren(...nodes);
  if (!request) {
    shapes.dropExamples();
    return show();
  }
  showRefusal(null);
  show(element("p.soft", "Reading the model…"));
  current.done = ask("POST", "v1/inspections", body).then(
    (found) => {
      if (current !== inspection) return;
      current.found = found;
      show(...inspectionView(found, shapes, model));
    },
    (error) => {
      if (current !== inspection) return;
      current.hasFailed = true;
      current.wasCutOff = isOutage(error);
      show();
      showRefusal(error);
    },
  );
}

async function submit() {
  await Promise.all([model, ...fieldsInUse().map((field) => field.attachment)].map((attachment) => attachment?.ready()));
  if (inspection.wasCutOff) inspection = { request: null };
  inspect();
  for (let awaited; awaited !== inspection; ) await (awaited = inspection).done;
  const request = requestOf(fieldsInUse());
  if (!request.model && !["model_path", "singleop", "profile"].some((name) => request.options[name])) {
    throw fieldError("model", "Choose a model first.");
  }
  if (inspection.found?.absent_files.length && !(kind() === "tune" && form.elements.weightless.checked)) {
    const fix = kind() === "tune" ? "Add them, or choose to tune without them." : "Compiling needs them, so add them.";
    throw fieldError("absent_files", `The model's weights are missing. ${fix}`);
  }
  return ask("POST", ROUTES[kind()], request);
}

/** Puts a refusal beside the field at fault, or else beside the button, and brings it into view. */
function showRefusal(error) {
  const note = byId("refusal");
  for (const input of form.elements) input.ariaInvalid = null;
  say(note, error && inFormWords(error.message));
  if (!error) return button.before(note);
  const [culprit, place] = culpritOf(error.field);
  if (place) place.append(note);
  else button.before(note);
  if (note.closest("details")) note.closest("details").open = true;
  if (culprit) culprit.ariaInvalid = "true";
  culprit?.focus();
  note.scrollIntoView({ block: "center" });
}

/** Returns the input for a field that the service names, and the node to put a message in. */
function culpritOf(name) {
  const boxes = shapes.boxes.filter((box) => box.isConnected);
  if (name === "model") return [model.input, byId("model")];
  if (name === "absent_files") return [form.elements.absent_files ?? model.input, byId("model")];
  if (name === "input_shape" && boxes.length === 1) return [boxes[0], byId("model")];
  const field = fields.get(name);
  return field ? [field.inputs.find((input) => !input.disabled), field.view] : [];
}

/** Fills the form with a job's model and options. */
export function startFrom(job) {
  showRefusal(null);
  shapes.reset();
  model.clear();
  form.elements.kind.value = job.kind;
  for (const [name, field] of fields) field.value = job.options[name];
  if (job.model) model.reuse([job.model], job.name);
}

export function onSubmitted(then) {
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (isBusy) return;
    showRefusal(null);
    [isBusy, button.textContent] = [true, "Checking the model…"];
    await submit().then(then, showRefusal);
    [isBusy, button.textContent] = [false, VERBS[kind()]];
  };
}

const drop = byId("drop");
drop.append(model.input);
drop.after(model.view);
model.input.ondragenter = () => drop.classList.add("over");
model.input.ondragleave = model.input.ondrop = () => drop.classList.remove("over");
byId("options").append(...groups.map(groupView));
for (const field of fields.values()) field.view.classList.toggle("for-search", field.option.is_for_search);
for (const radio of form.elements.kind) radio.onchange = refresh;
byId("options").onchange = inspect;
refresh();
