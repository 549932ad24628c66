// Shows a record's texts, with the values of its answer marked.

/** An answer may be long, and each value without a span costs a search through the text. */
const MAX_SEARCHES = 200;

/** An element with text nodes for its strings. */
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const member of children) node.append(member);
  return node;
}

/** Spans count code points, and a string counts UTF-16 units. */
function inUnits(text, spans) {
  const units = new Map();
  let [point, unit] = [0, 0];
  for (const offset of spans.flatMap((span) => [span.start, span.end]).sort((a, b) => a - b)) {
    for (; point < offset && unit < text.length; point++) unit += text.codePointAt(unit) > 0xffff ? 2 : 1;
    units.set(offset, unit);
  }
  return spans.map((span) => ({ ...span, start: units.get(span.start), end: units.get(span.end) }));
}

/** Where the values stand in one text: the model's own spans, and for other values the first place that spells them. */
function places(record, answer, field, text) {
  const first = origins(record, answer);
  const [given, found] = [[], []];
  let searches = 0;
  for (const [pointer, value] of leaves(answer)) {
    const [span, spelled] = [own(record.sources, first.get(pointer)), shown(value)];
    if (span) {
      if ((span.field ?? "prompt") === field) given.push({ ...span, pointer });
    } else if (spelled.length > 1 && searches++ < MAX_SEARCHES) {
      const start = text.indexOf(spelled);
      if (start >= 0) found.push({ pointer, start, end: start + spelled.length, text: spelled });
    }
  }
  // A span of another text, such as that of --source, does not spell its own text here.
  return [...inUnits(text, given), ...found].filter((span) => text.slice(span.start, span.end) === span.text);
}

function marked(text, spans, onPick) {
  const pre = element("pre", { dir: "auto" });
  const waiting = spans.toSorted((a, b) => b.start - a.start);
  const cuts = [...new Set([0, text.length, ...spans.flatMap((span) => [span.start, span.end])])].sort((a, b) => a - b);
  let open = [];
  cuts.slice(1).forEach((end, index) => {
    const start = cuts[index];
    while (waiting.at(-1)?.start === start) open.push(waiting.pop());
    open = open.filter((span) => span.end > start);
    const [piece, pointers] = [text.slice(start, end), open.map((span) => span.pointer)];
    pre.append(pointers.length ? element("mark", { pointers, title: pointers.join(" "), onclick: () => onPick(pointers[0]) }, piece) : piece);
  });
  return pre;
}

function showSource(pane, record, answer, onPick, onTake) {
  const texts = Object.entries(record.texts).map(([field, text]) => ({ field, text, spans: places(record, answer, field, text) }));
  const pagesOf = ({ field, text, spans }) =>
    (record.pages ?? []).filter((page) => page.field === field).flatMap((page) => pageFigure(record, page, text, spans, onTake));
  const pages = texts.flatMap(pagesOf);
  const heading = (field) => (texts.length > 1 || pages.length ? [element("h3", {}, field)] : []);
  const parts = [...pages, ...texts.flatMap(({ field, text, spans }) => [...heading(field), marked(text, spans, onPick)])];
  pane.replaceChildren(...(parts.length ? parts : [element("small", {}, "The journal has no text for this record.")]));
  pane.scrollTop = 0;
  pane.querySelector("mark")?.scrollIntoView({ block: "nearest" });
}

function pointAt(pane, pointer) {
  for (const mark of pane.querySelectorAll("mark")) mark.classList.toggle("current", mark.pointers.includes(pointer));
  pane.querySelector("mark.current")?.scrollIntoView({ block: "nearest" });
}

