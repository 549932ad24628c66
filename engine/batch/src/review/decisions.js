// The answers that a person has accepted or corrected: kept in the browser at once, and saved to a file on request.
//
// An entry is a stored format. It has a record's `id` and `record`, the `answer` and `decision`, the answers that files
// have had (`filed`), and the answer in the file that was saved last (`inFile`).

class Decisions {
  /** Each decision on this page, with the answer that it replaced. */
  #history = [];
  hasDecided = false;

  /** `omitted` has the keys of the batch's records that the page lacks. `onChange` gets any that were decided elsewhere. */
  constructor(firstKey, records, omitted, onChange) {
    this.records = [...records, ...omitted.map((keys) => ({ keys, saved: null, isOmitted: true }))];
    for (const record of this.records) {
      const [number, run, key, firstDigest] = record.keys;
      const oldKey = firstDigest && `qwen-run ${firstKey} ${number} ${firstDigest}`;
      Object.assign(record, { record: number, run, key: `qwen-run ${key}`, oldKey });
    }
    const byKey = new Map(this.records.map((record) => [record.key, record]));
    this.onChange = onChange;
    this.store = new Store((keys) => onChange(keys.map((key) => byKey.get(key)).filter((it) => it && this.load(it))));
    for (const record of this.records) this.load(record);
  }

  /** The first pages gave records without texts one key in all batches of a name. An accepted answer shows whose it is. */
  #oldEntry(record) {
    const entry = record.oldKey && this.store.get(record.oldKey);
    const isBlind = !record.isOmitted && !Object.keys(record.texts).length;
    return isBlind && entry?.decision === "accepted" && !isSame(entry.answer, record.answer) ? undefined : entry;
  }

  /** Takes up what the browser has, and says whether that is new. A file of corrections counts if the browser has not seen what it says. */
  load(record) {
    const [entry, before] = [this.store.get(record.key) ?? this.#oldEntry(record), record.decided];
    record.filed = [...(entry?.filed ?? [])];
    record.inFile = entry?.inFile === undefined ? (record.filed.at(-1) ?? null) : entry.inFile;
    const isNews = record.saved !== null && !record.filed.some((it) => isSame(it, record.saved));
    if (isNews) this.#noteFiled(record, record.saved);
    this.#decide(record, isNews ? record.saved : (entry?.answer ?? null));
    if (record.isOmitted) Object.assign(record, { id: entry?.id, decision: entry?.decision });
    return record.decided !== before;
  }

  #noteFiled(record, answer) {
    record.inFile = answer;
    if (answer !== null && !record.filed.some((it) => isSame(it, answer))) record.filed.push(answer);
  }

  #decide(record, answer) {
    record.decided = answer;
    if (!record.isOmitted) record.decision = answer && (isSame(record.answer, answer) ? "accepted" : "corrected");
    record.isUnsaved = !isSame(answer, record.inFile);
  }

  #keep(record, answer) {
    this.#decide(record, answer);
    const { id, decision, filed, inFile } = record;
    const kept = this.store.set(record.key, { id, record: record.record, answer, decision, filed, inFile });
    kept.then(() => this.store.hasFailed && this.onChange([]));
  }

  /** `answer` is JSON text, or null for no decision. */
  set(record, answer) {
    this.hasDecided = true;
    this.#history.push({ record, before: record.decided, after: answer });
    this.#keep(record, answer);
  }

  /** Takes back the last decision, unless another tab has changed it since. Gives its record, and whether it did. */
  undo() {
    const { record, before, after } = this.#history.pop() ?? {};
    if (record) this.load(record);
    const isUndone = record !== undefined && record.decided === after;
    if (isUndone) this.#keep(record, before);
    return { record, isUndone };
  }

  /** JSON Lines in the order of the input. Each line has its record's texts and boxes, so that it can be learned from. */
  file(isAudit) {
    const records = this.records.filter((record) => !isAudit || !record.isOmitted);
    for (const record of records) {
      this.load(record);
      if (!record.isUnsaved) continue;
      this.#noteFiled(record, record.decided);
      this.#keep(record, record.decided);
    }
    const line = ({ id, texts, decided, record, decision, run, digests, pages }) =>
      `${JSON.stringify({ ...texts, id: parse(id), answer: parse(decided), review: { record, decision, run, digests, pages } })}\n`;
    const decided = records.filter((record) => record.decision).sort((a, b) => a.record - b.record);
    return new Blob(decided.map(line), { type: "application/jsonl" });
  }
}

/** Of two JSON texts, either of which may be null. */
const isSame = (a, b) => a === b || (a !== null && b !== null && canonical(parse(a)) === canonical(parse(b)));

