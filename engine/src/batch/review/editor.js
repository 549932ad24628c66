// The inputs for one record's answer: one for each value, or one for the whole as JSON.

class Editor {
  constructor(form, record, schema, doubtBelow) {
    Object.assign(this, { form, record, schema, doubtBelow });
    const text = record.decided ?? record.answer;
    this.#showFields(text === null ? undefined : parse(text));
  }

  #input(pointer, value) {
    const text = shown(value);
    const input = element("textarea", { pointer, rows: 1, value: text, dir: "auto", spellcheck: false });
    // An input changes the line ends of its text, which is no edit.
    return Object.assign(input, { first: value, firstText: input.value });
  }

  #showFields(answer) {
    this.answer = answer;
    this.isWhole = false;
    this.form.replaceChildren();
    this.inputs = leaves(withFields(this.schema, answer, this.schema)).map(([pointer, value]) => {
      const [input, confidence] = [this.#input(pointer, value), own(this.record.confidence, pointer)];
      const sure = element("small", { className: confidence < this.doubtBelow ? "doubtful" : "" }, percent(confidence));
      const remarks = (own(this.record.conflicts, pointer) ?? []).map((it) => `Another part says ${JSON.stringify(it.value)}`);
      if (own(this.record.sources, pointer)?.ambiguous) remarks.push("The source can be read in another way too");
      const notes = remarks.map((remark) => element("small", { className: "remark doubtful" }, remark));
      this.form.append(element("label", {}, element("bdi", {}, label(pointer)), sure, input, ...notes));
      return input;
    });
  }

  /** Changes between the two kinds of input, unless the JSON does not parse. */
  toggle() {
    const { answer, broken } = this.read();
    if (broken) return;
    this.wasEdited = this.isEdited;
    if (this.isWhole) return this.#showFields(answer);
    this.isWhole = true;
    this.inputs = [Object.assign(this.#input("", JSON.stringify(answer, null, 2)), { className: "json", ariaLabel: "JSON" })];
    this.form.replaceChildren(...this.inputs);
  }

  get isEdited() {
    return this.wasEdited || this.inputs.some((input) => input.value !== input.firstText);
  }

  /** The values that a typed text may mean, the likeliest first. */
  #meanings({ value: text, first, pointer }) {
    if (text === "") return pointer === "" ? [text] : [null, undefined, text];
    try {
      const value = parse(text.normalize("NFKC"));
      return typeof value === "string" ? [text] : typeof first === "string" ? [text, value] : [value, text];
    } catch {
      return [text];
    }
  }

  /** The answer that the inputs spell, and its faults. */
  read() {
    const check = (answer) => (answer === undefined ? [["", "is missing"]] : faults(this.schema, answer, this.schema));
    if (this.isWhole) {
      try {
        const answer = parse(this.inputs[0].value);
        return { answer, faults: check(answer) };
      } catch (error) {
        return { broken: true, faults: [["", `is not JSON: ${error.message}`]] };
      }
    }
    let answer = this.answer;
    for (const input of this.inputs.filter((it) => it.value !== it.firstText)) {
      const tried = this.#meanings(input).map((value) => parse(JSON.stringify(withValue(answer, steps(input.pointer), value))));
      answer = tried.find((it) => !check(it).some(([pointer]) => pointer === input.pointer)) ?? tried[0];
    }
    return { answer, faults: check(answer) };
  }

  /** Puts the cursor in a value's input, or else in that of the least sure value. */
  focus(pointer) {
    const sureness = (input) => (input.pointer === pointer ? -1 : (own(this.record.confidence, input.pointer) ?? 1));
    const input = this.inputs.reduce((best, next) => (sureness(next) < sureness(best) ? next : best));
    input.focus();
    if (!this.isWhole) input.select();
  }
}

const label = (pointer) => steps(pointer).join(".") || "answer";
const percent = (confidence) => (confidence <= 1 ? `${Math.floor(100 * confidence + 1e-4)}%` : "");

