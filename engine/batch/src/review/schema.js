// Checks a correction against a JSON Schema. What this cannot judge passes, and is checked when a table is written.

function isDate(text) {
  const date = new Date(`${text}T00:00:00Z`);
  return /^\d{4}-\d\d-\d\d$/.test(text) && !isNaN(date) && date.toISOString().startsWith(text);
}

const isTime = (text) => /^([01]\d|2[0-3]):[0-5]\d:([0-5]\d|60)(\.\d+)?(z|[+-]([01]\d|2[0-3]):[0-5]\d)$/i.test(text);

const FORMATS = {
  date: [isDate, "a date such as 2025-03-05"],
  time: [isTime, "a time such as 14:30:00+09:00"],
  "date-time": [(it) => isDate(it.slice(0, 10)) && /t/i.test(it[10]) && isTime(it.slice(11)), "such as 2025-03-05T14:30:00+09:00"],
  email: [(it) => /^[^@\s]+@[^@\s]+$/.test(it), "an email address"],
  uri: [(it) => URL.canParse(it) && !/\s/.test(it), "a URL"],
  uuid: [(it) => /^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/i.test(it), "a UUID"],
};

const TYPES = {
  null: [(it) => it === null, "empty"],
  boolean: [(it) => typeof it === "boolean", "true or false"],
  string: [(it) => typeof it === "string", "text"],
  number: [isNumber, "a number such as 1200.5"],
  integer: [(it) => isNumber(it) && Number.isInteger(Number(it.rawJSON)), "a whole number such as 1200"],
  array: [Array.isArray, "a list"],
  object: [isObject, "an object"],
};

/** Undefined if the browser cannot read the pattern. */
function matches(pattern, text) {
  try {
    return new RegExp(pattern, "u").test(text);
  } catch {
    return undefined;
  }
}

/** The schema that a local `$ref` names. */
function referred(root, reference) {
  return /^#(\/|$)/.test(reference ?? "") ? steps(decodeURIComponent(reference.slice(1))).reduce(own, root) : undefined;
}

function* numberFaults(schema, number) {
  if (number < schema.minimum) yield `must be at least ${schema.minimum}`;
  if (number > schema.maximum) yield `must be at most ${schema.maximum}`;
  if (number <= schema.exclusiveMinimum) yield `must be above ${schema.exclusiveMinimum}`;
  if (number >= schema.exclusiveMaximum) yield `must be below ${schema.exclusiveMaximum}`;
  const times = number / schema.multipleOf;
  if (Math.abs(times - Math.round(times)) > 1e-12 * Math.abs(times)) yield `must be a multiple of ${schema.multipleOf}`;
}

function* countFaults(count, least, most, what) {
  if (count < least) yield `must have at least ${least} ${what}`;
  if (count > most) yield `must have at most ${most} ${what}`;
}

/** The faults of a value itself, and not of its members. */
function* ownFaults(schema, value) {
  const types = [schema.type ?? []].flat().map((name) => TYPES[name]);
  if (types.length && !types.some(([test]) => test(value))) yield `must be ${types.map(([, name]) => name).join(" or ")}`;
  for (const choices of [schema.enum, "const" in schema && [schema.const]].filter(Boolean)) {
    const allowed = choices.map((choice) => canonical(parse(JSON.stringify(choice))));
    if (!allowed.includes(canonical(value))) yield `must be one of ${JSON.stringify(choices)}`;
  }
  if (isNumber(value)) yield* numberFaults(schema, Number(value.rawJSON));
  if (typeof value === "string") {
    yield* countFaults([...value].length, schema.minLength, schema.maxLength, "characters");
    if (matches(schema.pattern ?? "", value) === false) yield `must match ${schema.pattern}`;
    const [test, name] = own(FORMATS, schema.format) ?? [];
    if (test && !test(value)) yield `must be ${name}`;
  }
  if (Array.isArray(value)) {
    yield* countFaults(value.length, schema.minItems, schema.maxItems, "items");
    if (schema.uniqueItems && new Set(value.map(canonical)).size < value.length) yield "must have no item twice";
  }
  if (isObject(value)) yield* countFaults(Object.keys(value).length, schema.minProperties, schema.maxProperties, "fields");
}

/** The schemas that apply to a member of a list or an object. */
function memberSchemas(schema, key, isItem) {
  if (isItem) {
    const [first, rest] = Array.isArray(schema.items) ? [schema.items, schema.additionalItems] : [schema.prefixItems, schema.items];
    return [first?.[key] ?? rest];
  }
  const patterned = Object.entries(schema.patternProperties ?? {}).map(([pattern, it]) => [matches(pattern, key), it]);
  const named = [own(schema.properties, key), ...patterned.map(([fits, it]) => (fits ? it : fits === false ? undefined : true))];
  return named.some((it) => it !== undefined) ? named : [schema.additionalProperties];
}

/** Each fault of `value`, as [pointer, message]. */
function faults(root, value, schema, pointer = "", depth = 0) {
  if (schema === false) return [[pointer, "is not allowed"]];
  if (!isObject(schema) || depth > 200) return [];
  const under = (it) => faults(root, value, it, pointer, depth + 1);
  const found = [[...ownFaults(schema, value)].map((message) => [pointer, message])];

  if (Array.isArray(value) || isObject(value)) {
    for (const [key, member] of Object.entries(value)) {
      const schemas = memberSchemas(schema, key, Array.isArray(value));
      found.push(schemas.flatMap((it) => faults(root, member, it, child(pointer, key), depth + 1)));
    }
  }
  if (isObject(value)) {
    const required = [schema.required ?? [], ...Object.keys(value).map((key) => own(schema.dependentRequired, key) ?? [])].flat();
    found.push(required.filter((key) => !Object.hasOwn(value, key)).map((key) => [child(pointer, key), "is required"]));
  }
  found.push([referred(root, schema.$ref), ...(schema.allOf ?? [])].flatMap(under));
  if ("if" in schema) found.push(under(under(schema.if).length ? schema.else : schema.then));
  if (schema.not !== undefined && !under(schema.not).length) found.push([[pointer, "is a value that the schema rules out"]]);
  for (const branches of [schema.anyOf, schema.oneOf].filter(Boolean)) {
    // The branch that comes nearest says what is wrong: one that takes the value itself, and faults only its members.
    const distance = (list) => (list.some(([at]) => at === pointer) ? 1e9 : 0) + list.length;
    found.push(branches.map(under).reduce((best, next) => (distance(next) < distance(best) ? next : best)));
  }
  return found.flat();
}

/** A schema with the keywords of the one that it refers to, and of its only alternative to null. */
function shape(root, schema, depth = 0) {
  const branches = (schema?.anyOf ?? schema?.oneOf ?? schema?.allOf ?? []).filter((it) => it.type !== "null");
  const inner = referred(root, schema?.$ref) ?? (branches.length === 1 ? branches[0] : undefined);
  return { ...(inner && depth < 8 && shape(root, inner, depth + 1)), ...schema };
}

/** A new item, with null for each of its values. An object inside it that may be null is. */
function blankOf(root, schema, depth = 0) {
  const { properties, items } = shape(root, schema);
  if (depth > 3 || (depth > 0 && !faults(root, null, schema).length)) return null;
  if (properties) return Object.fromEntries(Object.entries(properties).map(([key, it]) => [key, blankOf(root, it, depth + 1)]));
  return items === undefined ? null : [];
}

/** `value` with an undefined member for each declared field that it lacks, so that the field gets an input. */
function withFields(root, value, schema, depth = 0) {
  const { properties, items } = shape(root, schema);
  if (Array.isArray(value)) return value.map((item) => withFields(root, item, items, depth + 1));
  if (!properties || !(isObject(value) || (value === undefined && depth < 3))) return value;
  const fields = Object.entries(properties).map(([key, it]) => [key, withFields(root, own(value, key), it, depth + 1)]);
  return { ...value, ...Object.fromEntries(fields) };
}

