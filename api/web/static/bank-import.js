// An import into the bank, with its progress.
import { byId, counted } from "./dom.js";
import { ask, refusal } from "./service.js";

const STAGES = { uploading: "Uploading", checking: "Checking each record of", storing: "Storing", indexing: "Indexing" };
const CUT_OFF = "The connection to the service was lost. The file may be over its size limit. An import stores all or nothing, so try again.";
const UNCONFIRMED = "The service did not confirm the cancel. An import stores all or nothing, so search the bank to see which.";

export async function importBank(file) {
  const request = new XMLHttpRequest();
  const [status, bar, cancel] = ["imported", "import-progress", "cancel-import"].map(byId);
  const report = (text, className = "soft") => {
    // A screen reader would repeat the same words.
    if (status.textContent !== text) status.textContent = text;
    Object.assign(status, { className, hidden: false });
  };
  const show = ({ stage, done, total }) => {
    report(`${STAGES[stage]} ${file.name}…`);
    if (done && total) Object.assign(bar, { max: total, value: done });
    else bar.removeAttribute("value");
    cancel.disabled = stage === "storing" || stage === "indexing";
  };
  const setBusy = (isBusy) => {
    const hadFocus = [cancel, byId("import")].includes(document.activeElement);
    byId("import").disabled = isBusy;
    byId("importing").hidden = !isBusy;
    if (hadFocus) (isBusy ? cancel : byId("import")).focus();
  };
  cancel.onclick = canceller(request);
  show({ stage: "uploading" });
  setBusy(true);
  try {
    const last = await send(request, file, show);
    report(last.stage === "done" ? summary(file, last) : `The import of ${file.name} was cancelled.`);
  } catch (error) {
    report(error.message, "error");
  }
  setBusy(false);
}

/** Returns what cancels a request. Once the file is sent, only the answer's last line can tell if it was stored. */
function canceller(request) {
  let isSent = false;
  request.upload.onload = () => (isSent = true);
  const cancel = () => {
    if (!isSent) return request.abort();
    if (request.readyState < request.HEADERS_RECEIVED) return request.addEventListener("readystatechange", cancel, { once: true });
    const id = request.getResponseHeader("Import-Id");
    if (id) ask("POST", `v1/bank/import/${id}/cancel`).catch(() => request.abort());
  };
  return cancel;
}

function summary(file, { read, stored, left_out: leftOut = [], warnings }) {
  const rest = stored < read ? " The others were no better than the bank's, or were left out." : "";
  return [`Stored ${stored.toLocaleString("en")} of ${counted(read, "record")} from ${file.name}.${rest}`, ...warnings, ...leftOut].join("\n");
}

/** Sends the file, passes on each line of progress, and returns the last line. */
function send(request, file, onProgress) {
  const form = new FormData();
  form.append("file", file, file.name);
  const lastLine = () => {
    const text = request.responseText;
    const end = text.lastIndexOf("\n");
    return end > 0 ? JSON.parse(text.slice(text.lastIndexOf("\n", end - 1) + 1, end)) : {};
  };
  return new Promise((resolve, reject) => {
    request.open("POST", "v1/bank/import?progress=true");
    request.upload.onprogress = ({ loaded, total }) => onProgress({ stage: "uploading", done: loaded, total });
    request.onprogress = () => {
      const line = request.status === 200 ? lastLine() : {};
      if (line.stage in STAGES) onProgress(line);
    };
    request.onabort = () => reject(new Error(UNCONFIRMED));
    request.upload.onabort = () => resolve({ stage: "cancelled" }); // It comes first, and only for a file that is not yet sent.
    request.onerror = () => reject(new Error(CUT_OFF));
    request.onload = () => {
      if (request.status !== 200) {
        const isJson = request.getResponseHeader("Content-Type") === "application/json";
        return reject(refusal(request.status, isJson ? JSON.parse(request.responseText) : null));
      }
      const line = lastLine();
      return ["done", "cancelled"].includes(line.stage) ? resolve(line) : reject(new Error(line.detail ?? CUT_OFF));
    };
    request.send(form);
  });
}
