import { byId, element, gain, markCurrent, microseconds, timingLabel } from "./dom.js";
import { ask } from "./service.js";

const PAGE = 20;
const links = new Map();
let pages = 1;

export const badge = (job) => element(`span.state.${job.state}`, job.state);

export const progressBar = ({ progress }) =>
  element("progress", { max: progress.total || 1, value: progress.done, ariaLabel: "Searches done" });

export function showOlder() {
  pages += 1;
}

/** Refreshes the list and returns its jobs. Links stay in place, so no click or focus is lost. */
export async function refreshList(chosen) {
  const jobs = [];
  let next = null;
  do {
    const page = await ask("GET", `v1/jobs?limit=${PAGE}${next ? `&cursor=${next}` : ""}`);
    jobs.push(...page.jobs);
    next = page.next;
  } while (next && jobs.length < pages * PAGE);

  const list = byId("jobs");
  jobs.forEach((job, position) => {
    if (!links.has(job.id)) links.set(job.id, element("a.job", { href: `#job/${job.id}` }));
    const link = links.get(job.id);
    const look = `${job.state} ${job.progress.done} ${job.progress.total}`;
    if (link.dataset.look !== look) link.replaceChildren(...contents(job));
    link.dataset.look = look;
    markCurrent(link, job.id === chosen());
    if (list.children[position] !== link) list.insertBefore(link, list.children[position] ?? null);
  });
  while (list.children.length > jobs.length) list.lastChild.remove();
  byId("no-jobs").hidden = jobs.length > 0;
  byId("older").hidden = !next;
  return jobs;
}

function contents(job) {
  const heading = element("div.row", element("b.grow", job.name, { title: job.name }), badge(job));
  return [heading, element("small", outcome(job)), ...(job.state === "running" ? [progressBar(job)] : [])];
}

function outcome({ summary, progress, created_at: created }) {
  if (!summary) {
    const time = new Date(created).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
    return progress.total ? `${progress.done} of ${progress.total} searches` : `Submitted ${time}`;
  }
  const verdict = summary.default_us === null ? "compiled" : gain(summary.default_us, summary.tuned_us);
  return `${verdict} · ${microseconds(summary.tuned_us)} µs ${timingLabel(summary)} · ${summary.target}`;
}
