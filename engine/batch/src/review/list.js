// The list of records. Only the rows in view exist.

const ROW_HEIGHT = 34;
/** How much of a long id is shown before the place where it differs from others. */
const LEAD = 6;

/** Notes where each name stops being like any other, and whether another record has the same. */
function markDifferences(records) {
  const sorted = records.toSorted((a, b) => (a.name < b.name ? -1 : a.name > b.name ? 1 : 0));
  sorted.forEach((record, index) => {
    const before = sorted[index - 1];
    if (!before) return;
    let common = 0;
    while (common < record.name.length && record.name[common] === before.name[common]) common++;
    for (const it of [before, record]) {
      it.common = Math.max(it.common ?? 0, common);
      it.hasTwin ||= before.name === record.name;
    }
  });
}

/** In a narrow list the start gives way first, which other names have too. */
function nameOf({ name, common = 0 }) {
  const start = [...name.slice(0, common)].slice(0, -LEAD).join("");
  return element("bdi", {}, element("span", { className: "start" }, start), element("span", {}, name.slice(start.length)));
}

function drawList(list, records, current, onPick) {
  const first = Math.floor(list.scrollTop / ROW_HEIGHT);
  const rows = records.slice(first, first + Math.ceil(list.clientHeight / ROW_HEIGHT) + 1).map((record, offset) => {
    const index = first + offset;
    const className = record.decision ?? (record.usable ? (record.doubtful ? "doubtful" : "") : "unusable");
    const badge = element("small", { className }, record.decision ?? (record.usable ? percent(record.least) : record.status));
    const properties = { className: "row", role: "option", title: record.name, ariaSelected: index === current, onclick: () => onPick(index) };
    const row = element("div", properties, nameOf(record), record.hasTwin ? `#${record.record}` : "", badge);
    Object.assign(row.style, { top: `${index * ROW_HEIGHT}px`, height: `${ROW_HEIGHT}px` });
    return row;
  });
  list.firstElementChild.replaceChildren(...rows);
}

function scrollToRow(list, records, index) {
  list.firstElementChild.style.height = `${records.length * ROW_HEIGHT}px`;
  const top = index * ROW_HEIGHT;
  list.scrollTop = Math.min(top, Math.max(list.scrollTop, top + ROW_HEIGHT - list.clientHeight));
}

