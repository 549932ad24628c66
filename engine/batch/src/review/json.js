// JSON whose numbers keep their digits, and pointers into it.

const isNumber = (value) => JSON.isRawJSON(value);
const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value) && !isNumber(value);
const own = (object, key) => (object && Object.hasOwn(object, key) ? object[key] : undefined);

function parse(text) {
  return JSON.parse(text, (_, value, { source }) => (typeof value === "number" ? JSON.rawJSON(source) : value));
}

const child = (pointer, key) => `${pointer}/${String(key).replaceAll("~", "~0").replaceAll("/", "~1")}`;
const steps = (pointer) => pointer.split("/").slice(1).map((step) => step.replaceAll("~1", "/").replaceAll("~0", "~"));

/** The same text for values that JSON Schema calls equal. */
function canonical(value) {
  if (Array.isArray(value)) return `[${value.map(canonical)}]`;
  if (isObject(value)) return `{${Object.keys(value).sort().map((key) => JSON.stringify(key) + canonical(value[key]))}}`;
  const text = JSON.stringify(value);
  return isNumber(value) && !/^-?\d{16,}$/.test(text) ? String(Number(text)) : text;
}

const membersOf = (value) => (Array.isArray(value) || isObject(value) ? Object.entries(value) : []);

/** Each scalar and each empty list or object, as [pointer, value]. */
function leaves(value, pointer = "") {
  const members = membersOf(value);
  return members.length ? members.flatMap(([key, member]) => leaves(member, child(pointer, key))) : [[pointer, value]];
}

/** A copy of `whole` with `value` at `path`. A member that is undefined is left out when it is written. */
function withValue(whole, [key, ...rest], value) {
  if (key === undefined) return value;
  const member = withValue(own(whole, key), rest, value);
  return Array.isArray(whole) ? whole.with(Number(key), member) : { ...whole, [key]: member };
}

/** A value as an input shows it. */
const shown = (value) => (typeof value === "string" ? value : value == null ? "" : JSON.stringify(value));

