// The inputs for one record's answer: one for each value, or one for the whole as JSON.

class Editor {
  constructor(form, record, schema, doubtBelow) {
    // `base` is the decision that the person has seen.
    Object.assign(this, { form, record, schema, doubtBelow, base: record.decided });
    const [text, { draft }] = [record.decided ?? record.answer, record];
    if (text !== null || draft === null) this.#showFields(text === null ? undefined : parse(text));
    else this.#showDraft(draft);
  }

  /** What the model wrote may be a rejected answer, one that was cut off, or a refusal. */
  #showDraft(draft) {
    const { properties, items } = shape(this.schema, this.schema);
    try {
      this.#showFields(this.#faults(draft).length || properties || items ? parse(draft) : draft);
    } catch {
      if (!properties && !items) this.#showFields(draft);
      else if (/^\s*[[{]/.test(draft)) this.#showWhole(draft);
      else this.#showFields(undefined);
    }
  }

  #input(pointer, value) {
    const text = shown(value);
    const input = element("textarea", { pointer, rows: 1, value: text, dir: "auto", spellcheck: false });
    // An input changes the line ends of its text, which is no edit.
    return Object.assign(input, { first: value, firstText: input.value });
  }

  #showWhole(text) {
    this.isWhole = true;
    this.inputs = [Object.assign(this.#input("", text), { className: "json", ariaLabel: "JSON" })];
    this.form.replaceChildren(...this.inputs);
  }

  #showFields(answer) {
    Object.assign(this, { answer, isWhole: false, inputs: [], origins: origins(this.record, answer) });
    this.form.replaceChildren();
    this.#show(withFields(this.schema, answer, this.schema), this.schema, "");
  }

  /** An input for each value, and buttons for the items of a list. */
  #show(value, schema, pointer) {
    const [members, declared] = [membersOf(value), shape(this.schema, schema)];
    const isList = Array.isArray(value) || (value == null && declared.items !== undefined);
    const schemaOf = (key) => memberSchemas(declared, key, isList).find(isObject);
    const button = (text, ariaLabel, change) => element("button", { type: "button", className: "item", ariaLabel, title: ariaLabel, onclick: once(change) }, text);
    const remover = (key, text) => {
      const name = `Remove ${label(child(pointer, key))}`;
      return button(text ?? name, name, () => this.#changeList(pointer, (items) => items.toSpliced(Number(key), 1), key));
    };
    const isFlat = ([, item]) => isObject(item) && Object.values(item).every((it) => !isObject(it) && !Array.isArray(it));
    if (!members.length) this.form.append(this.#field(value, pointer));
    else if (isList && members.every(isFlat)) this.form.append(this.#grid(value, pointer, (key) => remover(key, "×")));
    else {
      for (const [key, member] of members) {
        this.#show(member, schemaOf(key), child(pointer, key));
        if (isList) this.form.append(remover(key));
      }
    }
    if (!isList) return;
    if (members.length && this.base == null && own(this.record.confidence, pointer) < this.doubtBelow) {
      this.form.append(element("small", { className: "remark doubtful" }, "An item may be missing"));
    }
    const add = () => this.#changeList(pointer, (items) => [...items, blankOf(this.schema, schemaOf(items.length))], members.length);
    this.form.append(button(`Add to ${label(pointer)}`, `Add to ${label(pointer)}`, add));
  }

  /** A list of objects that have only plain values, with a row for each. */
  #grid(items, pointer, remover) {
    const columns = [...new Set(items.flatMap(Object.keys))];
    const row = (item, index) => {
      const cells = columns.map((key) => {
        const cell = element("td", {}, this.#field(own(item, key), child(child(pointer, index), key)));
        Object.assign(this.inputs.at(-1), { column: child(pointer, key) }).classList.toggle("number", isNumber(own(item, key)));
        return cell;
      });
      return element("tr", {}, ...cells, element("td", {}, remover(index)));
    };
    const head = element("tr", {}, ...columns.map((key) => element("th", { scope: "col" }, element("bdi", {}, key))), element("th", {}));
    const table = element("table", {}, element("caption", {}, label(pointer)), element("thead", {}, head), element("tbody", {}, ...items.map(row)));
    return element("div", { className: "grid" }, table);
  }

  /** Puts the cursor so many rows further in the column of `input`. */
  move(input, rows) {
    const column = this.inputs.filter((it) => it.column === input.column);
    this.focus((column[column.indexOf(input) + rows] ?? input).pointer);
  }

  #field(value, pointer) {
    const [input, about] = [this.#input(pointer, value), (part) => own(this.record[part], this.origins.get(pointer))];
    input.confidence = about("confidence");
    const sure = element("small", { className: input.confidence < this.doubtBelow ? "doubtful" : "" }, percent(input.confidence));
    const remarks = (about("conflicts") ?? []).map((it) => `Another part says ${JSON.stringify(it.value)}`);
    const doubts = about("doubts") ?? [];
    input.isDoubted = doubts.length > 0;
    if (!remarks.length) remarks.push(...doubts.map((reason) => reason[0].toUpperCase() + reason.slice(1)));
    if (!remarks.length && about("sources")?.ambiguous) remarks.push("The source can be read in another way too");
    const notes = remarks.map((remark) => element("small", { className: "remark doubtful" }, remark));
    this.inputs.push(input);
    return element("label", {}, element("bdi", {}, label(pointer)), sure, input, ...notes);
  }

  /** Changes a list, and puts the cursor in its item `index`. */
  #changeList(pointer, change, index) {
    const { answer } = this.read();
    const items = steps(pointer).reduce(own, answer);
    this.wasEdited = true;
    this.#showFields(withValue(answer, steps(pointer), change(Array.isArray(items) ? items : [])));
    const within = (outer) => this.inputs.find((input) => `${input.pointer}/`.startsWith(`${outer}/`));
    this.focus((within(child(pointer, index)) ?? within(pointer))?.pointer);
  }

  /** Changes between the two kinds of input. Gives the fault of JSON that does not parse. */
  toggle() {
    const { answer, broken, faults } = this.read();
    if (broken) return faults;
    this.wasEdited = this.isEdited;
    if (this.isWhole) this.#showFields(answer);
    else this.#showWhole(JSON.stringify(answer, null, 2));
    return [];
  }

  get isEdited() {
    return this.wasEdited || this.inputs.some((input) => input.value !== input.firstText);
  }

  /** The values that a typed text may mean, the likeliest first. */
  #meanings({ value: text, first, pointer }) {
    if (text.trim() === "") return pointer === "" ? [undefined] : [null, undefined];
    const plain = text.normalize("NFKC").trim();
    const date = plain.replace(/^(\d{4})\D(\d\d?)\D(\d\d?)日?$/, (_, y, m, d) => `${y}-${m.padStart(2, "0")}-${d.padStart(2, "0")}`);
    const texts = [text, text.trim(), plain, date];
    try {
      const value = parse(plain);
      return typeof value === "string" ? texts : typeof first === "string" ? [...texts, value] : [value, ...texts];
    } catch {
      return texts;
    }
  }

  #faults(answer) {
    return answer === undefined ? [["", "is missing"]] : faults(this.schema, answer, this.schema);
  }

  /** The answer that the inputs spell, and its faults. */
  read() {
    if (this.isWhole) {
      try {
        const answer = parse(this.inputs[0].value);
        return { answer, faults: this.#faults(answer) };
      } catch (error) {
        return { broken: true, faults: [["", `is not JSON: ${error.message}`]] };
      }
    }
    let answer = this.answer;
    // A new item has nulls, which may have to be left out.
    for (const input of this.inputs.filter((it) => it.value !== it.firstText || (this.wasEdited && it.first === null))) {
      const tried = this.#meanings(input).map((value) => reparsed(withValue(answer, steps(input.pointer), value)));
      answer = tried.find((it) => !this.#faults(it).some(([pointer]) => pointer === input.pointer)) ?? tried[0];
    }
    const blank = new Set(this.inputs.filter((input) => input.pointer && !input.value.trim()).map((input) => input.pointer));
    const worded = this.#faults(answer).map(([pointer, message]) => [pointer, blank.has(pointer) ? "is required" : message]);
    return { answer, faults: [...new Map(worded.map((fault) => [fault.join(" "), fault])).values()] };
  }

  /** Types `text` into the input that has the cursor, as a number or a date if only that fits. False if none has it. */
  take(text) {
    const input = this.inputs.find((it) => it === document.activeElement) ?? (this.inputs.length === 1 ? this.inputs[0] : undefined);
    if (!input || this.isWhole) return false;
    const fits = (spelling) => {
      input.value = spelling;
      return !this.read().faults.some(([pointer]) => pointer === input.pointer);
    };
    const wasNumber = isNumber(input.first);
    const spellings = wasNumber ? [...printedNumber(text), text] : [text, ...printedDate(text), ...printedNumber(text)];
    if (!spellings.some(fits)) input.value = text;
    input.focus();
    return true;
  }

  /** Puts the cursor in a value's input, or else in that of the least sure value. */
  focus(pointer) {
    // A value that has been corrected is as likely to need it again.
    const sureness = (input) => {
      if (input.pointer === pointer) return -2;
      return input.isDoubted ? -1 : (input.confidence ?? own(this.record.confidence, input.pointer) ?? 1);
    };
    const input = this.inputs.reduce((best, next) => (sureness(next) < sureness(best) ? next : best));
    input.focus();
    if (!this.isWhole) input.select();
  }

  /** Marks the inputs that have these faults, and brings the first into view. */
  mark(faults) {
    const wrong = new Set(faults.map(([pointer]) => pointer));
    for (const input of this.inputs) input.ariaInvalid = wrong.has(input.pointer);
    this.inputs.find((input) => wrong.has(input.pointer))?.scrollIntoView({ block: "nearest" });
  }
}

const reparsed = (value) => (value === undefined ? value : parse(JSON.stringify(value)));
const label = (pointer) => steps(pointer).join(".") || "answer";
const percent = (confidence) => (confidence <= 1 ? `${Math.floor(100 * confidence + 1e-4)}%` : "");

const DOUBLE_CLICK_MS = 300;
let lastClick;

/** The second half of a double click would act on whatever the first has brought up. Not every pointer counts its clicks. */
const once = (action) => (event) => {
  const isSoon = event.x === lastClick?.x && event.y === lastClick.y && event.timeStamp - lastClick.timeStamp < DOUBLE_CLICK_MS;
  lastClick = event;
  if (event.detail === 0 || (event.detail === 1 && !isSoon)) action();
};

