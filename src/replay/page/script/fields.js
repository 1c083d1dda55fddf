// Shows JSON as a list of fields, such as `spec.podCIDR`, and compares two such lists.

const FIELDS_SHOWN = 200;

/** A map from the path of each innermost field to its value as JSON. */
function fieldsOf(value, path = "", fields = new Map()) {
  const hasParts = typeof value === "object" && value !== null && !JSON.isRawJSON?.(value);
  if (!hasParts || Object.keys(value).length === 0) return fields.set(path, JSON.stringify(value));
  for (const [name, part] of Object.entries(value)) {
    if (Array.isArray(value)) fieldsOf(part, `${path}[${name}]`, fields);
    else fieldsOf(part, path ? `${path}.${name}` : name, fields);
  }
  return fields;
}

/** The fields of a text that is usually JSON. Any other text is one field. */
function fieldsOfText(text) {
  if (!text) return new Map();
  try {
    return fieldsOf(parseExactly(text));
  } catch {
    return new Map([["text", text]]);
  }
}

/** The fields in which `left` and `right` differ, side by side. */
function comparisonTable(leftTitle, left, rightTitle, right) {
  const paths = [...new Set([...left.keys(), ...right.keys()])].filter((path) => left.get(path) !== right.get(path));
  if (paths.length === 0) return element("p.dim", "No field differs.");
  const cell = (value) => (value === undefined ? element("td.dim", "not there") : element("td", value));
  const row = (path) => element("tr", element("th", path), cell(left.get(path)), cell(right.get(path)));
  const head = element("tr", ["field", leftTitle, rightTitle].map((title) => element("th", title)));
  const table = element("table", element("thead", head), element("tbody", paths.slice(0, FIELDS_SHOWN).map(row)));
  return [table, andMore(paths.length - FIELDS_SHOWN)];
}

function andMore(number) {
  return number > 0 && element("p.dim", `and ${number.toLocaleString("en")} more`);
}
