// The answers that a person has accepted or corrected: kept in the browser at once, and saved to a file on request.

class Decisions {
  /** Whether the browser failed to keep one that is not in a file yet. */
  atRisk = false;

  constructor(batch, records) {
    this.prefix = `qwen-run ${batch} `;
    this.records = records;
    for (const record of records) this.#load(record);
  }

  #key(record) {
    return `${this.prefix}${record.record} ${record.digest}`;
  }

  /** What the browser has kept: a record's `id` and `record`, the `answer` and `decision`, and the answers that files have had. */
  #stored(key) {
    try {
      return JSON.parse(localStorage.getItem(key));
    } catch {
      return null;
    }
  }

  /** A file of corrections counts if the browser has not seen what it says. */
  #load(record) {
    const stored = this.#stored(this.#key(record));
    record.filed = stored?.filed ?? [];
    const isNews = record.saved !== null && this.#noteFiled(record, record.saved);
    this.#decide(record, isNews ? record.saved : stored?.answer);
  }

  /** Notes that a file has this answer, and says whether that is new. */
  #noteFiled(record, answer) {
    return !record.filed.some((it) => isSame(it, answer)) && record.filed.push(answer) > 0;
  }

  #decide(record, answer) {
    record.decided = answer ?? null;
    record.decision = answer ? (record.answer !== null && isSame(record.answer, answer) ? "accepted" : "corrected") : null;
  }

  /** `answer` is JSON text, or null to take a decision back. */
  set(record, answer) {
    this.#decide(record, answer);
    const { id, decision, filed } = record;
    try {
      localStorage.setItem(this.#key(record), JSON.stringify({ id, record: record.record, answer, decision, filed }));
    } catch {
      this.atRisk = true;
    }
  }

  /** Takes up what another tab has decided. */
  reload(key) {
    const record = this.records.find((it) => this.#key(it) === key);
    if (record) this.#decide(record, this.#stored(key)?.answer);
  }

  /** The decisions that another page of this batch made, on records that this one lacks. */
  #others() {
    const here = new Set(this.records.map((record) => record.record));
    try {
      const all = Object.keys(localStorage).filter((key) => key.startsWith(this.prefix)).map((key) => this.#stored(key));
      return all.filter((it) => it?.answer && !here.has(it.record)).map((it) => ({ ...it, decided: it.answer }));
    } catch {
      return [];
    }
  }

  /** JSON Lines in the order of the input. Each line has its record's texts, so that it can serve as an example. */
  file() {
    const decided = this.records.filter((record) => record.decision);
    for (const record of decided) if (this.#noteFiled(record, record.decided)) this.set(record, record.decided);
    const line = ({ id, texts, decided, record, decision }) =>
      `${JSON.stringify({ ...texts, id: parse(id), answer: parse(decided), review: { record, decision } })}\n`;
    const lines = [...decided, ...this.#others()].sort((a, b) => a.record - b.record).map(line);
    this.atRisk = false;
    return new Blob(lines, { type: "application/jsonl" });
  }
}

const isSame = (a, b) => canonical(parse(a)) === canonical(parse(b));

