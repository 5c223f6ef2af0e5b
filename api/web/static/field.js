import { Attachment, listed } from "./attachment.js";
import { element, prose } from "./dom.js";
import { asText, inFormWords, uploadsIn, withoutFlag } from "./options.js";

/** One option on the form: a control, a file field, or both, with its label and its help. */
export class Field {
  constructor(option, onChange) {
    const { name, label, control, files, description } = (this.option = option);
    this.onChange = onChange;
    if (control) this.control = element(...CONTROLS[control](option), { name, oninput: () => onChange() });
    if (files) {
      this.attachment = new Attachment({ name, files, label: control ? `${label} as a file` : label }, (failure) => {
        if (this.control) this.control.disabled = this.attachment.names.length > 0;
        onChange(failure);
      });
    }
    this.inputs = [this.control, this.attachment?.input].filter(Boolean);
    const [first, second] = this.inputs;
    first.id = `option-${name}`;
    first.setAttribute("aria-describedby", `help-${name}`);
    const title = element("label", label, { htmlFor: first.id });
    this.view = element(
      "div.field",
      element("div.row", control === "switch" && first, title, element("code.soft", name)),
      control !== "switch" && first,
      second && element("div.row", element("small", "or a file"), second),
      this.attachment?.view,
      element("small", { id: `help-${name}` }, prose(inFormWords(description))),
    );
  }

  /** The value for a request, or undefined for the default. */
  get value() {
    const { name, control, files, default: usual } = this.option;
    if (this.attachment?.names.length) {
      const ids = this.attachment.uploads.map(({ id }) => id);
      return files === "list" ? ids : (ids[0] ?? "");
    }
    if (control === "switch") return this.control.checked || undefined;
    const text = withoutFlag(name, this.control?.value ?? "");
    return text && text !== usual ? text : undefined;
  }

  /** Shows a job's value, or the default if it is undefined. */
  set value(value) {
    const { name, control, default: usual } = this.option;
    const ids = uploadsIn(name, value);
    const text = value === undefined || ids.length ? null : asText(name, value);
    if (control === "switch") this.control.checked = Boolean(value);
    if (control === "text") this.control.value = text ?? "";
    if (control === "choice") {
      const values = [...this.control.options].map((each) => each.value);
      const known = text && values.find((each) => each.toLowerCase() === text.toLowerCase());
      if (text && !known) this.control.append(element("option", text));
      this.control.value = known ?? text ?? usual ?? "";
    }
    if (ids.length) this.attachment.reuse(ids);
    else this.attachment?.clear();
    this.onChange();
  }

  /** The value as a person would name it. */
  get words() {
    return listed(this.attachment?.names ?? []) || (this.option.choices[this.value] ?? this.value);
  }

  /** The value as a flag takes it, in the folder that holds the files. */
  get flagValue() {
    if (!this.attachment?.names.length) return this.value;
    const pathOf = ({ name, members }) => (members.length && !/\.npz$/i.test(name) ? "FOLDER" : name);
    return this.attachment.uploads.map(pathOf).join(";");
  }
}

const CONTROLS = {
  switch: () => ["input", { type: "checkbox" }],
  text: (option) => ["input", { placeholder: option.default ?? "", spellcheck: false, autocomplete: "off" }],
  choice: ({ choices, default: usual }) => [
    "select",
    usual === null && element("option", "Default", { value: "" }),
    Object.entries(choices).map(([value, words]) => element("option", words, { value, selected: value === usual })),
  ],
};
