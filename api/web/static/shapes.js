import { element, table } from "./dom.js";
import { withoutFlag } from "./options.js";

/** A table of a model's inputs. Its boxes and the field `input_shape` are two views of one value. */
export class Shapes {
  #boxes = new Map();
  #examples = new Map();
  #setAside = [];
  advice = element("p.soft", "The model leaves some sizes open. Those filled in are examples: put in the ones that you will run, or a range such as 1~8.");

  constructor(field) {
    this.field = field;
  }

  get boxes() {
    return [...this.#boxes.values()];
  }

  /** Returns the table, and fills in examples for the open sizes that have no value yet. */
  view(inputs, examples) {
    const shapes = this.#withoutExamples();
    for (const name of this.#boxes.keys()) if (!inputs.some((input) => input.name === name)) shapes.delete(name);
    this.#examples = new Map(Object.entries(examples).filter(([name]) => !shapes.has(name)).map(([name, sizes]) => [name, sizes.join()]));
    this.#setAside = [];
    this.#boxes = new Map(inputs.map((input) => [input.name, this.#box(input)]));
    this.#write(new Map([...shapes, ...this.#examples]));
    const rowOf = ({ name, dtype, shape }) => [name, dtype, shape ? shape.join(" × ") || "scalar" : "unknown", this.#boxes.get(name)];
    return table({ Input: "", Type: "soft", "In the model": "soft", "Shape to run": "entry" }, inputs.map(rowOf));
  }

  /** Removes the examples that the user has not changed, and returns them. */
  dropExamples() {
    const shapes = this.#withoutExamples();
    const dropped = [...this.#read()].filter(([name]) => !shapes.has(name));
    const hadExamples = this.#examples.size > 0;
    [this.#examples, this.#setAside] = [new Map(), []];
    if (hadExamples) this.#write(shapes);
    return dropped;
  }

  /** Sets the examples aside, or brings back those for which the user has given no shape since. */
  useExamples(areWanted) {
    if (!areWanted && this.#examples.size) this.#setAside = this.dropExamples();
    if (!areWanted || !this.#setAside.length) return;
    const shapes = this.#read();
    [this.#examples, this.#setAside] = [new Map(this.#setAside.filter(([name]) => !shapes.has(name))), []];
    this.#write(new Map([...shapes, ...this.#examples]));
  }

  /** Forgets the table, so that the field's value is taken as the user's own. */
  reset() {
    [this.#boxes, this.#examples, this.#setAside] = [new Map(), new Map(), []];
  }

  /** Copies the field's value into the boxes. */
  refresh() {
    const shapes = this.#read();
    for (const [name, box] of this.#boxes) if (box !== document.activeElement) box.value = shapes.get(name) ?? "";
    this.advice.hidden = !this.#examples.size;
  }

  #box({ name, shape, unfixed }) {
    const placeholder = unfixed ? "" : (shape?.join() ?? "");
    const box = element("input", { ariaLabel: `Shape of ${name}`, placeholder, spellcheck: false, autocomplete: "off" });
    box.oninput = () => {
      const text = withoutFlag("input_shape", box.value);
      const given = text.includes(":") ? parsed(text) : [[name, text.replace(/\s*[x×]\s*/g, ",")]];
      const shapes = new Map([...this.#read(), ...given]);
      if (!text) shapes.delete(name);
      this.#write(shapes);
    };
    box.onblur = () => this.refresh();
    return box;
  }

  #read() {
    return parsed(this.field.value ?? "");
  }

  #withoutExamples() {
    return new Map([...this.#read()].filter(([name, sizes]) => this.#examples.get(name) !== sizes));
  }

  #write(shapes) {
    this.field.control.value = [...shapes].map(([name, sizes]) => (name ? `${name}:${sizes}` : sizes)).join(";");
    this.field.onChange();
  }
}

// An entry is split at its last colon, since names such as `input:0` have their own.
const parsed = (text) =>
  new Map(text.split(";").filter((entry) => entry.trim()).map((entry) => {
    const at = entry.lastIndexOf(":");
    return [entry.slice(0, Math.max(at, 0)).trim(), entry.slice(at + 1).trim()];
  }));
