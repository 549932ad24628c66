// Shows the pages of a record's document, with a box around each value. A click on a word takes it.

/** The width and the height of a page, in the units of its boxes. */
const PAGE_UNITS = 10000;

/** A page's words, with offsets in UTF-16 units. */
function wordsOf(page, text) {
  return inUnits(text, page.words.map(([start, end, ...rest]) => ({ start, end, box: rest.slice(0, 4) })));
}

function placed(node, [left, top, right, bottom]) {
  const share = (units) => `${(100 * units) / PAGE_UNITS}%`;
  Object.assign(node.style, { left: share(left), top: share(top), width: share(right - left), height: share(bottom - top) });
  return node;
}

/** One box for each line of some words. */
function lineBoxes(words) {
  const boxes = [];
  for (const { box } of words) {
    const [last, middle] = [boxes.at(-1), (box[1] + box[3]) / 2];
    if (last && last[1] <= middle && middle <= last[3]) box.forEach((side, i) => (last[i] = (i < 2 ? Math.min : Math.max)(last[i], side)));
    else boxes.push([...box]);
  }
  return boxes;
}

/** `spans` are the values' places in `text`. `onTake` gets the text of a word, or with Shift of all since the last one. */
function pageFigure(record, page, text, spans, onTake) {
  const jpeg = document.getElementById(`page-${record.record}-${page.number}`)?.textContent;
  if (!jpeg) return [];
  const words = wordsOf(page, text);
  const figure = element("figure", {}, element("img", { src: `data:image/jpeg;base64,${jpeg}`, alt: `Page ${page.number}`, draggable: false }));
  figure.style.aspectRatio = page.aspect;
  figure.style.maxWidth = `${Math.max(26, 60 * Math.min(page.aspect, 1.5))}em`;
  for (const span of spans) {
    const own = words.filter((word) => word.start < span.end && word.end > span.start);
    for (const box of lineBoxes(own)) figure.append(placed(element("mark", { pointers: [span.pointer] }), box));
  }

  const hover = element("span", { className: "word", hidden: true });
  const wordAt = (event) => {
    const area = figure.getBoundingClientRect();
    const [x, y] = [(event.clientX - area.left) / area.width, (event.clientY - area.top) / area.height].map((share) => share * PAGE_UNITS);
    return words.find(({ box }) => box[0] <= x && x <= box[2] && box[1] <= y && y <= box[3]);
  };
  let first;
  figure.onmousemove = figure.onmouseleave = (event) => {
    const word = event.type === "mousemove" ? wordAt(event) : undefined;
    hover.hidden = !word;
    figure.title = word ? text.slice(word.start, word.end) : "";
    if (word) placed(hover, word.box);
  };
  // The input keeps the cursor.
  figure.onmousedown = (event) => event.preventDefault();
  figure.onclick = (event) => {
    const word = wordAt(event);
    if (!word) return;
    if (!event.shiftKey || !first) first = word;
    onTake(text.slice(Math.min(first.start, word.start), Math.max(first.end, word.end)).replace(/\s+/g, " "));
  };
  figure.append(hover);
  return [element("h3", {}, `Page ${page.number}`), figure];
}
