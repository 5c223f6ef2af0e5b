import { byId, counted, element, gain, microseconds, table, timingLabel } from "./dom.js";
import { ask } from "./service.js";

const COLUMNS = {
  Workload: "", Kind: "soft", Chip: "soft", Key: "soft",
  "Default µs": "number", "Tuned µs": "number", Gain: "number", Timing: "soft",
};
let latest = 0;

export async function showBank(earlier = [], cursor = null) {
  const search = ++latest;
  const query = new URLSearchParams({ q: byId("search").value, ...(cursor && { cursor }) });
  const page = await ask("GET", `v1/bank?${query}`).catch((error) => ({ error }));
  if (search !== latest) return;
  if (page.error) return byId("records").replaceChildren(element("p.error", page.error.message));
  const records = [...earlier, ...page.records];
  const nothing = element("p.soft.empty", page.total ? "No record matches." : "Tune a model, and its schedules appear here.");
  byId("bank-size").textContent = counted(page.total, "record");
  byId("records").replaceChildren(records.length ? table(COLUMNS, records.map(rowOf)) : nothing);
  Object.assign(byId("more-records"), { hidden: !page.next, onclick: () => showBank(records, page.next) });
}

const rowOf = ({ workload, kind, target, key, default_us: before, cost_us: after, ...timed }) =>
  [workload, kind, target, element("code", key.slice(0, 10)), microseconds(before), microseconds(after), gain(before, after), timingLabel(timed)];

let typing;
byId("search").oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(showBank, 150);
};
