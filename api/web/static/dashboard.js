import { retryBank, showBank } from "./bank.js";
import { byId, counted, markCurrent } from "./dom.js";
import { refreshList, showOlder } from "./job-list.js";
import { showJob } from "./job.js";
import { hasToken } from "./options.js";
import { ask } from "./service.js";
import { onSubmitted } from "./submit.js";

const BUSY_MS = 500;
const IDLE_MS = 2500;
const chosen = () => location.hash.match(/^#job\/(\w+)$/)?.[1];
let wake = () => {};
let isStale = false;

function refreshNow() {
  isStale = true;
  wake();
}

/** Refreshes the page, and returns whether any job is under way. */
async function refresh() {
  const [status, jobs] = await Promise.all([ask("GET", "v1/status"), refreshList(chosen)]);
  const fleet = `${counted(status.workers, "worker")} · ${counted(status.processes, "process", "processes")}`;
  showStatus(`${fleet} · ${status.jobs.running} running · ${status.jobs.queued} queued`);
  retryBank();
  const id = chosen();
  if (id) await showJob(id, jobs.find((each) => each.id === id) ?? (await olderJob(id)), refreshNow);
  // Until now the panel held another job, whose buttons must not pass for this one's.
  if (id === chosen()) byId("job").ariaBusy = null;
  return status.jobs.running + status.jobs.queued > 0;
}

function showStatus(text) {
  // A screen reader would read it out again at each poll.
  if (byId("fleet").textContent !== text) byId("fleet").textContent = text;
}

const olderJob = (id) => ask("GET", `v1/jobs/${id}`).catch((error) => (error.status === 404 ? null : Promise.reject(error)));

/** Shows the view that the address names, and returns it. */
function route() {
  const isBank = location.hash === "#bank";
  for (const [name, isOpen] of [["bank", isBank], ["jobs", !isBank]]) {
    byId(`${name}-view`).hidden = !isOpen;
    markCurrent(byId(`${name}-tab`), isOpen);
  }
  Object.assign(byId("job"), { hidden: !chosen(), ariaBusy: "true" });
  byId("submit").hidden = Boolean(chosen());
  if (isBank) showBank();
  refreshNow();
  return byId(isBank ? "bank-view" : chosen() ? "job" : "submit");
}

onSubmitted((job) => (location.hash = `job/${job.id}`));
byId("older").onclick = () => {
  showOlder();
  refreshNow();
};
Object.assign(byId("sign-out"), {
  hidden: !hasToken,
  onclick: () => ask("POST", "sign-out").then(() => location.reload(), (error) => showStatus(error.message)),
});
addEventListener("hashchange", () => {
  route().focus({ preventScroll: true });
  scrollTo(0, 0);
});
document.addEventListener("visibilitychange", refreshNow);
route();

for (;;) {
  isStale = false;
  const isBusy = await refresh().catch((error) => showStatus(`${error.message} Trying again…`));
  await new Promise((resolve) => {
    wake = resolve;
    if (isStale) resolve();
    else if (!document.hidden) setTimeout(resolve, isBusy ? BUSY_MS : IDLE_MS);
  });
}
