import { byId, counted, element, gain, microseconds, table, timingLabel } from "./dom.js";
import { importBank } from "./bank-import.js";
import { ask, isOutage } from "./service.js";

const COLUMNS = {
  Workload: "", Layers: "soft", Kind: "soft", Chip: "soft", Key: "soft",
  "Default µs": "number", "Tuned µs": "number", Gain: "number", Timing: "soft",
};
let searching;
let wasCutOff = false;

/** Repeats the last search if an outage cut it off. */
export const retryBank = () => wasCutOff && showBank();

export async function showBank(earlier = [], cursor = null) {
  wasCutOff = false;
  searching?.abort();
  const { signal } = (searching = new AbortController());
  const query = new URLSearchParams({ q: byId("search").value, ...(cursor && { cursor }) });
  const page = await ask("GET", `v1/bank?${query}`, undefined, signal).catch((error) => ({ error }));
  if (signal.aborted) return;
  if (page.error) {
    wasCutOff = isOutage(page.error);
    byId("more-records").hidden = true;
    return byId("records").replaceChildren(element("p.error", page.error.message));
  }
  const records = [...earlier, ...page.records];
  const nothing = element("p.soft.empty", page.total ? "No record matches." : "Tune a model, and its schedules appear here.");
  byId("bank-size").textContent = counted(page.total, "record");
  byId("records").replaceChildren(records.length ? table(COLUMNS, records.map(rowOf)) : nothing);
  Object.assign(byId("more-records"), { hidden: !page.next, onclick: () => showBank(records, page.next) });
}

function layersText({ layers, layer_count: count }) {
  const named = layers.map(({ name, type }) => `${name} (${type})`).join(", ");
  return count > layers.length ? `${named} and ${count - layers.length} more` : named;
}

const rowOf = ({ workload, kind, target, key, default_us: before, cost_us: after, ...rest }) => [
  workload, layersText(rest), kind, target, element("code", key.slice(0, 10)),
  microseconds(before), microseconds(after), gain(before, after), timingLabel(rest),
];

byId("import").onchange = async ({ target: input }) => {
  const [file] = input.files;
  input.value = "";
  if (!file) return;
  await importBank(file);
  showBank();
};

let typing;
byId("search").oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(showBank, 150);
};
