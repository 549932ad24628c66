// The list of records, the filters and the keys.

const ROW_HEIGHT = 34;
const $ = (id) => document.getElementById(id);

const FILTERS = {
  all: () => true,
  open: (record) => !record.decision,
  doubtful: (record) => record.doubtful,
  unusable: (record) => !record.usable,
  accepted: (record) => record.decision === "accepted",
  corrected: (record) => record.decision === "corrected",
};

class Page {
  constructor({ records, about }) {
    for (const record of records) record.least = Object.values(record.confidence ?? {}).reduce((a, b) => Math.min(a, b), Infinity);
    this.records = records.sort((a, b) => a.usable - b.usable || b.doubtful - a.doubtful || a.least - b.least || a.record - b.record);
    this.about = about;
    this.decisions = new Decisions(about.key, records);
    $("title").textContent = document.title = `Review ${about.name}`;
    this.listen();
    this.filter();
  }

  filter() {
    const fold = (text) => text.normalize("NFKC").toLowerCase();
    const words = fold($("search").value).split(/\s+/).filter(Boolean);
    const has = (record, word) => {
      record.folded ??= fold([record.name, record.answer, ...record.notes, ...Object.values(record.texts)].join("\n"));
      return record.folded.includes(word) || fold(record.decided ?? "").includes(word);
    };
    this.visible = this.records.filter((it) => FILTERS[$("filter").value](it) && words.every((word) => has(it, word)));
    $("rows").style.height = `${this.visible.length * ROW_HEIGHT}px`;
    this.show(0);
  }

  /** Only the rows in view exist. */
  drawList() {
    const first = Math.floor($("list").scrollTop / ROW_HEIGHT);
    const rows = this.visible.slice(first, first + Math.ceil($("list").clientHeight / ROW_HEIGHT) + 1).map((record, offset) => {
      const index = first + offset;
      const className = record.decision ?? (record.usable ? (record.doubtful ? "doubtful" : "") : "unusable");
      const badge = element("small", { className }, record.decision ?? (record.usable ? percent(record.least) : record.status));
      const properties = { className: "row", role: "option", ariaSelected: index === this.index, onclick: () => this.go(index) };
      const row = element("div", properties, element("bdi", {}, record.name), badge);
      Object.assign(row.style, { top: `${index * ROW_HEIGHT}px`, height: `${ROW_HEIGHT}px` });
      return row;
    });
    $("rows").replaceChildren(...rows);
  }

  drawProgress() {
    const count = (test) => this.records.filter(test).length.toLocaleString("en");
    const left = count((record) => record.doubtful && !record.decision);
    $("progress").textContent = `${count((record) => record.decision)} of ${count(FILTERS.all)} reviewed, ${left} doubtful left`;
    $("alert").textContent = "This browser cannot keep your corrections. Save them before you close the page.";
    $("alert").hidden = !this.decisions.atRisk;
  }

  show(index) {
    this.index = Math.max(0, Math.min(index, this.visible.length - 1));
    const [record, list, top] = [this.visible[this.index], $("list"), this.index * ROW_HEIGHT];
    list.scrollTop = Math.min(top, Math.max(list.scrollTop, top + ROW_HEIGHT - list.clientHeight));
    this.drawList();
    this.drawProgress();
    $("answer").hidden = !record;
    this.editor = record && new Editor($("fields"), record, this.about.schemas[record.schema] ?? true, this.about.doubtBelow);
    if (!record) return $("source").replaceChildren("No record matches.");
    $("name").textContent = record.name;
    $("notes").replaceChildren(...record.notes.map((note) => element("li", {}, note)));
    $("faults").replaceChildren();
    showSource($("source"), record, this.editor.answer, (pointer) => this.editor.focus(pointer));
  }

  /** Shows what is wrong with the inputs, and keeps their answer if nothing is. */
  keep() {
    const { answer, faults } = this.editor.read();
    $("faults").replaceChildren(...faults.slice(0, 20).map(([pointer, message]) => element("li", {}, `${label(pointer)} ${message}`)));
    for (const input of this.editor.inputs) input.ariaInvalid = faults.some(([pointer]) => pointer === input.pointer);
    if (!faults.length) this.decisions.set(this.editor.record, JSON.stringify(answer));
    this.drawProgress();
    return !faults.length;
  }

  /** An edit is never left behind: it is kept if it is valid, and otherwise holds the page on its record. */
  mayLeave() {
    return !this.editor?.isEdited || this.keep();
  }

  go(index) {
    if (this.mayLeave()) this.show(index);
  }

  accept() {
    if (this.editor && this.keep()) this.show(this.index + 1);
  }

  undo() {
    if (this.editor) this.decisions.set(this.editor.record, null);
    this.show(this.index);
  }

  toggle() {
    this.editor?.toggle();
    this.editor?.focus();
  }

  save() {
    if (!this.mayLeave()) return;
    const href = URL.createObjectURL(this.decisions.file());
    element("a", { href, download: `${this.about.name}.corrections.jsonl` }).click();
    this.show(this.index);
  }

  onKey(event) {
    const { key, target } = event;
    // Enter also confirms a word in a Japanese input method. Safari shows that only by the key code.
    if (event.isComposing || event.keyCode === 229 || event.altKey) return;
    const hasModifier = event.ctrlKey || event.metaKey;
    const [next, previous] = [() => this.go(this.index + 1), () => this.go(this.index - 1)];
    let actions = {};
    if (target.matches("textarea")) {
      const isLineBreak = event.shiftKey || (this.editor.isWhole && !hasModifier);
      actions = { Escape: () => this.show(this.index), Enter: isLineBreak ? undefined : () => this.accept() };
    } else if (target.matches("input, select")) {
      actions = { Escape: () => target.blur(), Enter: target.matches("input") ? () => target.blur() : undefined };
    } else if (!hasModifier) {
      actions = {
        j: next,
        k: previous,
        ...(target === $("source") ? {} : { ArrowDown: next, ArrowUp: previous }),
        a: () => this.accept(),
        e: () => this.editor?.focus(),
        r: () => this.toggle(),
        u: () => this.undo(),
        s: () => this.save(),
        "/": () => $("search").focus(),
      };
    }
    const action = own(actions, key);
    if (action) {
      event.preventDefault();
      action();
    }
  }

  listen() {
    document.addEventListener("keydown", (event) => this.onKey(event));
    $("list").onscroll = window.onresize = () => this.drawList();
    $("search").oninput = () => this.mayLeave() && this.filter();
    $("filter").onchange = () => {
      $("filter").blur();
      if (this.mayLeave()) this.filter();
    };
    $("fields").addEventListener("focusin", (event) => pointAt($("source"), event.target.pointer));
    $("accept").onclick = () => this.accept();
    $("undo").onclick = () => this.undo();
    $("whole").onclick = () => this.toggle();
    $("save").onclick = () => this.save();
    window.onbeforeunload = (event) => {
      if (!this.mayLeave() || this.decisions.atRisk) event.preventDefault();
    };
    window.onpagehide = () => this.mayLeave();
    window.onstorage = (event) => {
      this.decisions.reload(event.key);
      this.drawList();
      this.drawProgress();
    };
  }
}

if (JSON.rawJSON) {
  new Page(JSON.parse($("data").textContent));
} else {
  Object.assign($("alert"), { hidden: false, textContent: "This browser is too old for this page. Update it." });
}
