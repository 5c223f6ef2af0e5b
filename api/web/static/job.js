import { comparisonView } from "./compare.js";
import { byId, duration, element, prose, say } from "./dom.js";
import { badge, progressBar } from "./job-list.js";
import { asText, inFormWords, labelOf, options, uploadsIn } from "./options.js";
import { resultView } from "./result.js";
import { ask } from "./service.js";
import { startFrom } from "./submit.js";

const panel = byId("job");
let shown = {};

/** Shows a job, or that there is none of this id. The panel is built again only when the job's state changes. */
export async function showJob(id, job, onChange) {
  const look = `${id} ${job?.state} ${job?.note} ${job?.warnings.length}`;
  if (look !== shown.look) {
    const view = { id, look, body: element("div.stack"), log: id === shown.id ? shown.log : logView(id) };
    const nodes = job ? await jobView(job, view, onChange) : [goneView(id)];
    const hadFocus = panel.contains(document.activeElement);
    panel.replaceChildren(...nodes);
    if (hadFocus) panel.focus({ preventScroll: true });
    shown = view;
    view.log.ontoggle();
  }
  if (job && job.state !== "succeeded") {
    shown.body.replaceChildren(progressBar(job), element("p.soft", progressText(job)));
    if (!job.ended_at) shown.log.ontoggle();
  }
}

async function jobView(job, view, onChange) {
  const route = `v1/jobs/${job.id}`;
  const [result, settings] = await Promise.all([
    job.state === "succeeded" && ask("GET", `${route}/result?explain=true`),
    Promise.all(Object.entries(job.options).map(settingText)),
  ]);
  const trouble = element("p.error", { hidden: true, role: "alert" });
  const act = (method, path, then) => ask(method, route + path).then(then ?? onChange, (error) => say(trouble, error.message));
  if (result) view.body.append(...resultView(result, job.model && job.has_model && route), ...(job.kind === "tune" ? [comparisonView(job, result)] : []));
  const buttons = element("div.row", actions(job, route, act), result && downloads(job, result, route));
  return [heading(job, settings), buttons, trouble, ...remarks(job), view.body, view.log];
}

function goneView(id) {
  const text = "It was deleted, or it has expired. What it tuned is still in the bank.";
  return element("div.empty", element("h1", `Job ${id} is gone`), element("p.soft", text));
}

async function settingText([name, value]) {
  if (value === true) return labelOf(name);
  const nameOf = (id) => ask("GET", `v1/files/${id}`).then((file) => file.name, () => "a file that is gone");
  const files = await Promise.all(uploadsIn(name, value).map(nameOf));
  return `${labelOf(name)}: ${files.join(", ") || (options.get(name)?.choices[value] ?? asText(name, value))}`;
}

function heading(job, settings) {
  const took = job.run_seconds > 0 && `ran for ${duration(job.run_seconds)}`;
  const facts = [`${job.kind === "tune" ? "Tune" : "Compilation"} ${job.id}`, ...settings, took].filter(Boolean).join(" · ");
  return element("div", element("div.row", element("h1", job.name), badge(job)), element("p.soft", facts));
}

function actions(job, route, act) {
  const isTuned = job.state === "succeeded" && job.kind === "tune";
  const isStopped = ["cancelled", "failed", "interrupted"].includes(job.state);
  const leave = () => (location.hash = "");
  const remove = () => confirm(`Delete this job on ${job.name}? What it banked is kept.`) && act("DELETE", "", leave);
  const again = () => {
    startFrom(job);
    leave();
  };
  return [
    !job.ended_at && element("button", "Cancel", { onclick: () => act("POST", "/cancel") }),
    isStopped && element("button.primary", "Resume", { onclick: () => act("POST", "/reload") }),
    job.has_model && element("a.button.primary", "Download", { href: `${route}/model`, download: "" }),
    isTuned && element("a.button", "Report", { href: `${route}/report`, target: "_blank" }),
    element("button", "Use these settings", { onclick: again }),
    job.ended_at && element("button", "Delete", { onclick: remove }),
  ];
}

function downloads(job, result, route) {
  const link = (text, path) => element("a", text, { href: `${route}/${path}`, download: "" });
  return [
    job.model && (result.models?.[0] ?? result).precision?.keep_dtype && link("Nodes kept in float32", "keep_dtype"),
    job.has_model && job.options.op_debug_level && link("Kernels' programs", "debug"),
  ];
}

function remarks(job) {
  const notes = [job.note, ...job.warnings].filter(Boolean);
  const remark = (tag, text) => element(tag, prose(inFormWords(text)));
  return [...(job.error ? [remark("p.error", job.error)] : []), ...notes.map((text) => remark("p.note", text))];
}

function progressText({ state, progress: { done, total, seconds_left: left } }) {
  if (!total) return { queued: "Waiting for a worker…", running: "Reading the model…" }[state] ?? "No search has begun.";
  const count = `${done} of ${total} searches`;
  if (state !== "running") return `${count}. Those are kept.`;
  if (done === total) return `${count} · comparing plans…`;
  return left === null ? count : `${count} · about ${duration(left)} left for these`;
}

function logView(id) {
  const text = element("pre", { tabIndex: 0 });
  const view = element("details", element("summary", "Log"), text);
  view.ontoggle = async () => {
    if (view.open) text.textContent = await ask("GET", `v1/jobs/${id}/log`).catch((error) => error.message);
  };
  return view;
}
