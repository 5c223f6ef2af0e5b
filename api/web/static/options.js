// The options as the service describes them, and the words that the page uses for them.
import { ask } from "./service.js";

export const { groups, has_token: hasToken } = await ask("GET", "form");
export const options = new Map(groups.flatMap((group) => group.options).map((option) => [option.name, option]));

export const labelOf = (name) => options.get(name)?.label ?? name;

/** Returns the ids of the uploads that an option's value names. */
export const uploadsIn = (name, value) =>
  options.get(name)?.files ? [value].flat().filter((each) => /^[0-9a-f]{64}$/.test(each)) : [];

/** Writes an option's JSON value as its flag takes it. */
export function asText(name, value) {
  const pairs = (sign, empty) => Object.entries(value).map(([key, list]) => key + sign + (list.join() || empty)).join(";");
  if (name === "input_shape") return pairs(":", "");
  if (name === "fixed_input") return pairs("=", "[]");
  if (Array.isArray(value)) return value.join(typeof value[0] === "number" ? "," : ";");
  return typeof value === "object" ? JSON.stringify(value) : String(value);
}

/** Strips the flag and the quotes from a value that was pasted from a command or a help text. */
export const withoutFlag = (name, text) =>
  text.trim().replace(new RegExp(`^--${name}[= ]\\s*`), "").replace(/^(["'])(.*)\1$/, "$2");

const API_ADVICE = /'\w+' is not the id of an uploaded file\..*/;
const SHAPE_HINT = /--input_shape=(?:'([^']*)'|(\S+))/g;
// A quoted name is the user's own. An option with a plain word for a name is one only where it is marked so.
const MENTION = /(?<!\w)'.*?'(?!\w)|`(\w+)`|--(\w+)|(?<=^Bad )(\w+)|(?<![\w./-])([A-Za-z]+_\w+)(?![\w/-]|\.\w)/g;

/** Rewrites the service's text with the form's labels in place of flags and options' names. */
export const inFormWords = (text) =>
  text
    .replace(API_ADVICE, "the service no longer has this file. Choose it again.")
    .replace(SHAPE_HINT, (_, quoted, bare) => quoted ?? bare)
    .replace(MENTION, (whole, ...names) => {
      const name = names.slice(0, 4).find(Boolean);
      return options.has(name) ? `“${labelOf(name)}”` : whole;
    });
