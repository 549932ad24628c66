// The filters, the keys, and what they do.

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
  constructor({ records, omitted, about }) {
    for (const record of records) record.least = Object.values(record.confidence ?? {}).reduce((a, b) => Math.min(a, b), Infinity);
    this.decisions = new Decisions(about.firstKey, records, omitted, (changed) => this.takeUp(changed));
    this.records = records.sort((a, b) => a.usable - b.usable || b.doubtful - a.doubtful || a.least - b.least || a.record - b.record);
    this.about = about;
    markDifferences(records);
    $("title").textContent = document.title = `${about.isAudit ? "Audit" : "Review"} ${about.name}`;
    this.listen();
    this.filter();
  }

  filter() {
    const fold = (text) => text.normalize("NFKC").toLowerCase();
    const words = fold($("search").value).split(/\s+/).filter(Boolean);
    const values = (json) => (json === null ? "" : leaves(parse(json)).map(([, value]) => shown(value)).join("\n"));
    const has = (record, word) => {
      record.folded ??= fold([record.name, values(record.answer), ...record.notes, ...Object.values(record.texts)].join("\n"));
      return record.folded.includes(word) || fold(values(record.decided)).includes(word);
    };
    this.visible = this.records.filter((it) => FILTERS[$("filter").value](it) && words.every((word) => has(it, word)));
    this.show(0);
  }

  drawList() {
    drawList($("list"), this.visible, this.index, (index) => this.go(index));
  }

  drawProgress() {
    const count = (test) => this.records.filter(test).length.toLocaleString("en");
    const left = count((record) => record.doubtful && !record.decision);
    $("progress").textContent = `${count((record) => record.decision)} of ${count(FILTERS.all)} reviewed, ${left} doubtful left`;
    const unsaved = this.decisions.records.filter((record) => record.isUnsaved).length;
    const saved = this.decisions.records.some((record) => record.decision) ? "All saved to a file" : "";
    $("saved").textContent = unsaved ? `${unsaved.toLocaleString("en")} not saved to a file` : saved;
    $("saved").className = unsaved ? "doubtful" : "accepted";
    this.isAtRisk = unsaved > 0 && this.decisions.store.hasFailed;
    $("alert").textContent = "This browser cannot keep your corrections. Save them before you close the page.";
    $("alert").hidden = !this.isAtRisk;
  }

  show(index) {
    this.index = Math.max(0, Math.min(index, this.visible.length - 1));
    const record = this.visible[this.index];
    if (record) this.decisions.load(record);
    scrollToRow($("list"), this.visible, this.index);
    this.drawList();
    this.drawProgress();
    $("answer").hidden = !record;
    if (record !== this.editor?.record) $("values").scrollTop = 0;
    this.editor = record && new Editor($("fields"), record, this.about.schemas[record.schema] ?? true, this.about.doubtBelow);
    if (!record) return $("source").replaceChildren("No record matches.");
    $("name").textContent = record.name;
    $("notes").replaceChildren(...record.notes.map((note) => element("li", {}, note)));
    $("clear").hidden = !record.decision;
    this.say();
    showSource($("source"), record, this.editor.answer, (pointer) => this.editor.focus(pointer), (text) => this.take(text));
  }

  /** Puts words of a page into the input that has the cursor. */
  take(text) {
    if (this.editor.take(text)) this.showFaults(this.editor.read().faults);
    else this.say("Click the value to replace, and then a word on the page");
  }

  /** Shows what has been decided in another tab. An edit stays until the person tries to keep it. */
  takeUp(changed) {
    if (changed.includes(this.editor?.record) && !this.editor.isEdited) return this.show(this.index);
    this.drawList();
    this.drawProgress();
  }

  /** Says why the page stays on its record. */
  say(...messages) {
    $("faults").replaceChildren(...messages.map((message) => element("li", {}, message)));
  }

  showFaults(faults) {
    this.say(...faults.slice(0, 20).map(([pointer, message]) => `${label(pointer)} ${message}`));
    this.editor.mark(faults);
  }

  /** Whether the person has seen the record's latest decision. If not, they see it now. */
  isUpToDate() {
    const { record, base, isEdited } = this.editor;
    this.decisions.load(record);
    if (record.decided === base) return true;
    if (isEdited) this.editor.base = record.decided;
    else this.show(this.index);
    const choice = ` to ${record.decided ?? "undecided"}. Enter replaces that with your edit, and Esc drops your edit`;
    this.say(`Another tab has changed this record${isEdited ? choice : ""}`);
    return false;
  }

  /** Shows what is wrong with the inputs, and keeps their answer if nothing is. */
  keep() {
    if (!this.isUpToDate()) return false;
    const { answer, faults } = this.editor.read();
    this.showFaults(faults);
    if (!faults.length) this.decisions.set(this.editor.record, JSON.stringify(answer));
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

  /** Leaves the record in view without a decision. */
  clear() {
    if (!this.editor?.record.decision || !this.isUpToDate()) return;
    this.decisions.set(this.editor.record, null);
    this.show(this.index);
  }

  /** Takes back an edit, or else the last decision. On a page that has made none, that is the one in view. */
  undo() {
    if (this.editor?.isEdited) return this.show(this.index);
    if (!this.decisions.hasDecided && this.editor?.record.decision) return this.clear();
    const { record, isUndone } = this.decisions.undo();
    if (record && !this.visible.includes(record)) this.visible.splice(this.index, 0, record);
    if (record) this.show(this.visible.indexOf(record));
    if (!isUndone) this.say(record ? "Another tab has changed this record since, so it stays" : "There is nothing to undo");
  }

  toggle() {
    if (!this.editor) return;
    this.showFaults(this.editor.toggle());
    this.editor.focus();
  }

  save() {
    if (!this.mayLeave()) return;
    const href = URL.createObjectURL(this.decisions.file(this.about.isAudit));
    element("a", { href, download: `${this.about.name}.${this.about.isAudit ? "audit" : "corrections"}.jsonl` }).click();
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
      const beside = this.editor.inputs[this.editor.inputs.indexOf(target) + (event.shiftKey ? -1 : 1)];
      actions = {
        Escape: () => this.show(this.index),
        Enter: isLineBreak ? undefined : () => this.accept(),
        ...(target.column === undefined || !hasModifier ? {} : { ArrowDown: () => this.editor.move(target, 1), ArrowUp: () => this.editor.move(target, -1) }),
        Tab: beside && (() => this.editor.focus(beside.pointer)),
      };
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
        x: () => this.clear(),
        s: () => this.save(),
        "/": () => $("search").focus(),
      };
    }
    const action = own(actions, key);
    // A key that is held down would decide on records faster than anyone sees them.
    const isHeld = event.repeat && (action ? ["a", "u", "s", "Enter"].includes(key) : key === "Enter" && target.matches("button"));
    if (action || isHeld) event.preventDefault();
    if (action && !isHeld) action();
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
    $("accept").onclick = once(() => this.accept());
    $("undo").onclick = once(() => this.undo());
    $("clear").onclick = once(() => this.clear());
    $("whole").onclick = once(() => this.toggle());
    $("save").onclick = once(() => this.save());
    // Half an edit is no decision, so the browser asks before it is lost.
    window.onbeforeunload = (event) => {
      if (this.editor?.isEdited || this.isAtRisk) event.preventDefault();
    };
  }
}

if (JSON.rawJSON) {
  new Page(JSON.parse($("data").textContent));
} else {
  Object.assign($("alert"), { hidden: false, textContent: "This browser is too old for this page. Update it." });
}
