import { byId, counted, element, gain, microseconds, table, timingLabel } from "./dom.js";
import { ask, upload } from "./service.js";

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

byId("import").onchange = async ({ target: input }) => {
  const [file] = input.files;
  const report = (text, className = "soft") => Object.assign(byId("imported"), { textContent: text, className, hidden: false });
  const onProgress = (share) => report(share < 1 ? `Uploading ${Math.round(100 * share)}%` : "Checking each record…");
  input.value = "";
  if (!file) return;
  try {
    const { read, stored, left_out: leftOut = [] } = await upload([{ file, path: file.name }], onProgress, "v1/bank/import");
    const rest = stored < read ? " The others were no better than the bank's, or were left out." : "";
    report([`Stored ${stored} of ${counted(read, "record")} from ${file.name}.${rest}`, ...leftOut].join("\n"));
    showBank();
  } catch (error) {
    report(error.message, "error");
  }
};

let typing;
byId("search").oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(showBank, 150);
};
