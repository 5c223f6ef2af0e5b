import { element, fieldError } from "./dom.js";
import { ask, isOutage, upload } from "./service.js";

/** A file field. What is chosen is uploaded at once, and is named beside a button that removes it. */
export class Attachment {
  /** The uploads, as the service describes them. */
  uploads = [];
  /** The names to show. There are none if nothing is attached. */
  names = [];
  #chosen = [];
  #pending = Promise.resolve();
  #failure = null;
  #retry = null;
  #turn = 0;

  constructor({ name, label, files }, onChange) {
    Object.assign(this, { name, label, files, onChange });
    this.input = element("input", { type: "file", multiple: files !== "one", ariaLabel: label });
    this.view = element("div.attached", { hidden: true });
    this.input.onchange = () => {
      const chosen = [...this.input.files].map((file) => ({ file, path: file.name }));
      // Otherwise choosing the same path again, with new bytes in it, would fire no event.
      this.input.value = "";
      if (chosen.length) this.#send(chosen);
    };
  }

  /** Whether files can be sent along with those that are attached, which an archive or an old upload rules out. */
  get canGrow() {
    return this.#chosen.length > 1 || (this.#chosen.length === 1 && !this.uploads[0]?.members.length);
  }

  add(more) {
    const kept = this.#chosen.filter(({ path }) => !more.some((each) => each.path === path));
    this.#send([...kept, ...more]);
  }

  /** Attaches uploads that the service already has. */
  reuse(ids, name) {
    const gone = (error) => Promise.reject(error.status === 404 ? new Error("The service no longer has this file. Choose it again.") : error);
    const fetchOne = (id) => ask("GET", `v1/files/${id}`).then((found) => ({ ...found, name: name ?? found.name }), gone);
    this.#attach([], [name ?? "an earlier upload"], () => Promise.all(ids.map(fetchOne)));
  }

  clear() {
    this.#attach([], []);
  }

  /** Waits for the upload, and repeats one that an outage cut off. Throws if it failed, or if a file has changed on disk. */
  async ready() {
    this.#retry?.();
    for (let awaited; awaited !== this.#pending; ) await (awaited = this.#pending);
    for (const { file } of this.#chosen) {
      // A browser refuses to read a chosen file that has changed.
      await (file.size ? file.slice(0, 1) : file).arrayBuffer().catch(() => {
        throw fieldError(this.name, `'${file.name}' has changed on disk since you chose it. Choose it again.`);
      });
    }
    if (this.#failure) throw this.#failure;
  }

  #send(chosen) {
    const batches = this.files === "list" ? chosen.map((each) => [each]) : [chosen];
    const send = (onProgress) => Promise.all(batches.map((batch) => upload(batch, onProgress)));
    this.#attach(chosen, chosen.map(({ path }) => path), send);
  }

  #attach(chosen, names, getUploads) {
    const turn = ++this.#turn;
    const status = element("small");
    const remove = element("button", "Remove", { type: "button", ariaLabel: `Remove ${this.label}` });
    remove.onclick = () => {
      this.clear();
      this.input.focus();
    };
    const show = () => {
      this.view.replaceChildren(element("b.grow", listed(this.names)), status, remove);
      this.view.hidden = !this.names.length;
      this.onChange(this.#failure);
    };
    const settle = (uploads, failure) => {
      if (turn !== this.#turn) return;
      this.uploads = uploads;
      this.#failure = failure && fieldError(this.name, failure.message);
      if (failure && isOutage(failure)) this.#retry = () => this.#attach(chosen, names, getUploads);
      if (!chosen.length && !failure) this.names = uploads.map(({ name }) => name);
      status.textContent = failure ? "not uploaded" : "";
      show();
    };
    [this.#chosen, this.#failure, this.#retry, this.names, this.uploads] = [chosen, null, null, names, []];
    const onProgress = (share) => (status.textContent = `uploading ${Math.round(100 * share)}%`);
    if (names.length) this.#pending = getUploads(onProgress).then(settle, (error) => settle([], error));
    else this.#pending = Promise.resolve();
    show();
  }
}

export const listed = (names) => (names.length > 3 ? `${names[0]} and ${names.length - 1} more` : names.join(", "));
