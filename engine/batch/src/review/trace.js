// Finds the model's own values in an answer that a person has changed, so that each keeps its confidence and its span.

/** Changed items are compared each with each. */
const MAX_CHANGED_ITEMS = 200;

/** From the pointer of each value of `answer` that the model wrote, to its pointer in the model's answer. */
function origins(record, answer) {
  return new Map(record.answer === null ? [] : traced(parse(record.answer), answer, "", ""));
}

function* traced(first, now, from, to) {
  let pairs = [];
  if (Array.isArray(first) && Array.isArray(now)) pairs = pairedItems(first, now);
  else if (isObject(first) && isObject(now)) pairs = Object.keys(now).map((key) => [key, key]);
  if (!pairs.length && now !== undefined && canonical(first) === canonical(now)) yield [to, from];
  for (const [was, is] of pairs) yield* traced(own(first, was), now[is], child(from, was), child(to, is));
}

/** Pairs of indexes: equal items in their order, and then each changed item with the one that shares most with it. */
function pairedItems(first, now) {
  const unpaired = new Map(first.map((item) => [canonical(item), []]));
  for (let was = first.length - 1; was >= 0; was--) unpaired.get(canonical(first[was])).push(was);
  const pairs = now.map((item, is) => [unpaired.get(canonical(item))?.pop(), is]);
  const values = (item) => leaves(item).map(([pointer, value]) => `${pointer} ${canonical(value)}`);
  const rest = new Map([...unpaired.values()].flat().slice(0, MAX_CHANGED_ITEMS).map((was) => [was, new Set(values(first[was]))]));
  for (const pair of pairs.filter(([was]) => was === undefined).slice(0, MAX_CHANGED_ITEMS)) {
    const wanted = values(now[pair[1]]);
    const shares = [...rest].map(([was, has]) => [was, wanted.filter((value) => has.has(value)).length]);
    [pair[0]] = shares.reduce((best, next) => (next[1] > best[1] ? next : best), [undefined, 0]);
    rest.delete(pair[0]);
  }
  return pairs.filter(([was]) => was !== undefined);
}

