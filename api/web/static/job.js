import { byId, duration, element, say } from "./dom.js";
import { badge, progressBar } from "./job-list.js";
import { resultView } from "./result.js";
import { ask } from "./service.js";

const panel = byId("job");
let shown = {};

/** Builds the panel again only when the job's state changes. */
export async function showJob(job, onChange) {
  const look = job ? `${job.id} ${job.state} ${job.note}` : "none";
  if (look !== shown.look) {
    const view = (shown = { look });
    if (!job) return panel.replaceChildren(welcome());
    const route = `v1/jobs/${job.id}`;
    const trouble = element("p.error", { hidden: true, role: "alert" });
    const act = (method, path) => ask(method, route + path).then(onChange, (error) => say(trouble, error.message));
    view.body = element("div.stack");
    view.log = logView(route);
    panel.replaceChildren(element("div.row", heading(job), actions(job, route, act)), trouble, ...remarks(job), view.body, view.log);
    if (job.state === "succeeded") {
      const result = await ask("GET", `${route}/result`).catch((error) => {
        view.look = null;
        throw error;
      });
      view.body.append(...resultView(result));
    }
  }
  if (job && job.state !== "succeeded") {
    shown.body.replaceChildren(progressBar(job), element("p.soft", progressText(job)));
    if (!job.ended_at) shown.log.ontoggle();
  }
}

function welcome() {
  const text = "Its tilings, formats and cuts are searched for the chosen target, and kept in the team's tune bank.";
  return element("div.empty", element("h1", "Drop in a model to tune it"), element("p.soft", text));
}

function heading(job) {
  const options = Object.entries(job.options).map(([name, value]) => {
    if (name === "input_shape") return Object.entries(value).map(([input, sizes]) => `${input} ${sizes.join("×")}`).join(", ");
    return value === true ? name : `${name} ${String(value).slice(0, 16)}`;
  });
  const took = job.ended_at && job.started_at && `ran for ${duration((new Date(job.ended_at) - new Date(job.started_at)) / 1000)}`;
  const facts = [`Job ${job.id}`, ...options, took].filter(Boolean).join(" · ");
  return element("div.grow", element("div.row", element("h1", job.name), badge(job)), element("p.soft", facts));
}

function actions(job, route, act) {
  const hasSucceeded = job.state === "succeeded";
  const isStopped = ["cancelled", "failed", "interrupted"].includes(job.state);
  const remove = () => confirm(`Delete this job on ${job.name}? What it banked is kept.`) && act("DELETE", "");
  return [
    !job.ended_at && element("button", "Cancel", { onclick: () => act("POST", "/cancel") }),
    isStopped && element("button.primary", "Resume", { onclick: () => act("POST", "/reload") }),
    job.has_model && element("a.button.primary", "Download", { href: `${route}/model`, download: "" }),
    hasSucceeded && job.kind === "tune" && element("a.button", "Report", { href: `${route}/report`, target: "_blank" }),
    job.ended_at && element("button", "Delete", { onclick: remove }),
  ];
}

const remarks = (job) => [job.error && element("p.error", job.error), job.note && element("p.note", job.note)].filter(Boolean);

function progressText({ state, progress: { done, total, seconds_left: left } }) {
  if (!total) return { queued: "Waiting for a worker…", running: "Reading the model…" }[state] ?? "No search has begun.";
  const count = `${done} of ${total} searches`;
  if (state !== "running") return `${count}. Those are kept.`;
  if (done === total) return `${count} · comparing plans…`;
  return left === null ? count : `${count} · about ${duration(left)} left for these`;
}

function logView(route) {
  const text = element("pre");
  const view = element("details", element("summary", "Log"), text);
  view.ontoggle = async () => {
    if (view.open) text.textContent = await ask("GET", `${route}/log`).catch((error) => error.message);
  };
  return view;
}
