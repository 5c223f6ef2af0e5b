// A job as a command and as a curl call, for a POSIX shell.
import { hasToken } from "./options.js";

export const ROUTES = { tune: "v1/jobs", compile: "v1/compilations" };

const quoted = (text) => (/^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", `'\\''`)}'`);
const lines = (parts) => parts.filter(Boolean).join(" \\\n  ");

export function command(kind, model, flags, hasWeights) {
  // The service always compiles, but the command only if it has an output.
  const canCompile = !flags.profile && (hasWeights || kind === "compile");
  const output = canCompile && (model?.replace(/\.\w+$/, "") || "compiled");
  // Without the flag, a compile would use the bank of the user's own machine.
  const service = kind === "compile" && new URL(".", location.href).href.replace(/\/$/, "");
  const given = Object.entries({ model, output, service, ...flags }).filter(([, value]) => value);
  return lines([`aoe ${kind}`, ...given.map(([name, value]) => (value === true ? `--${name}` : `--${name}=${quoted(value)}`))]);
}

export const curlCall = (kind, body) =>
  lines([
    `curl ${quoted(new URL(ROUTES[kind], location.href).href)}`,
    hasToken && '-H "Authorization: Bearer $AOE_TOKEN"',
    "-H 'Content-Type: application/json'",
    `-d ${quoted(JSON.stringify(body))}`,
  ]);
