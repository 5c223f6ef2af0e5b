import { byId, element, prose, table } from "./dom.js";
import { ask } from "./service.js";

const between = (separator, lists) => lists.flatMap((list, at) => (at ? [separator, ...list] : list));

function typeOf(schema = {}) {
  const name = schema.$ref?.split("/").pop();
  if (name) return [element("a", name, { href: `#${name}` })];
  if (schema.anyOf) return between(" | ", schema.anyOf.map(typeOf));
  if (schema.enum) return [schema.enum.join(" | ")];
  if (schema.items) return ["list of ", ...typeOf(schema.items)];
  if (schema.properties) return between(", ", Object.entries(schema.properties).map(([key, each]) => [`${key}: `, ...typeOf(each)]));
  return [schema.format ?? schema.type ?? "any"];
}

const bodyOf = (content = {}) =>
  between("; ", Object.entries(content).map(([media, { schema }]) => [media, ...(schema ? [": ", ...typeOf(schema)] : [])]));

function routeView({ method, path, summary, description, parameters = [], requestBody, responses }) {
  const title = element("summary", element("code.method", method.toUpperCase()), element("code", path), element("small", `  ${summary}`));
  const rows = [
    ...parameters.map((each) => [`${each.name} (${each.in})`, typeOf(each.schema), prose(each.description)]),
    ...(requestBody ? [["body", bodyOf(requestBody.content), ""]] : []),
    ...Object.entries(responses).map(([status, each]) => [`answer ${status}`, bodyOf(each.content), prose(each.description)]),
  ];
  return element("details.route", title, element("p", prose(description)), table({ Part: "", Type: "soft", Meaning: "" }, rows));
}

function schemaView([name, { description, properties = {} }]) {
  const rows = Object.entries(properties).map(([field, each]) =>
    [element("code", field), typeOf(each), JSON.stringify(each.default), prose(each.description)]);
  const columns = { Field: "", Type: "soft", Default: "soft", Meaning: "" };
  return element("section.card.stack", { id: name }, element("h2", name), description && element("p", prose(description)), table(columns, rows));
}

const api = await ask("GET", "openapi.json");
const routes = Object.entries(api.paths).flatMap(([path, methods]) =>
  Object.entries(methods).map(([method, route]) => ({ method, path, ...route })));
const tags = [...new Set(routes.map((route) => route.tags[0]))];
byId("reference").append(
  element("h1", `HTTP API ${api.info.version} `, element("small", api.info.summary)),
  ...tags.map((tag) => element("section.card", element("h2", tag), routes.filter((route) => route.tags[0] === tag).map(routeView))),
  ...Object.entries(api.components.schemas).map(schemaView),
);
