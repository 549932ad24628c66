// The answers that a person has accepted or corrected: kept in the browser at once, and saved to a file on request.

class Decisions {
  /** Whether the browser failed to keep one that is not in a file yet. */
  atRisk = false;

  constructor(batch, records) {
    this.batch = batch;
    this.records = records;
    for (const record of records) this.#decide(record, this.#stored(record) ?? record.saved);
  }

  #key(record) {
    return `qwen-run ${this.batch} ${record.record} ${record.input}`;
  }

  #stored(record) {
    try {
      return localStorage.getItem(this.#key(record));
    } catch {
      return null;
    }
  }

  #decide(record, answer) {
    record.decided = answer || null;
    const isSame = () => record.answer !== null && canonical(parse(record.answer)) === canonical(parse(answer));
    record.decision = answer ? (isSame() ? "accepted" : "corrected") : null;
  }

  /** `answer` is JSON text, or empty to take a decision back. */
  set(record, answer) {
    this.#decide(record, answer);
    try {
      localStorage.setItem(this.#key(record), answer);
    } catch {
      this.atRisk = true;
    }
  }

  /** Takes up what another tab has decided. */
  reload(key) {
    const record = this.records.find((it) => this.#key(it) === key);
    if (record) this.#decide(record, this.#stored(record) ?? record.saved);
  }

  /** JSON Lines in the order of the input. Each line has its record's texts, so that it can serve as an example. */
  file() {
    const decided = this.records.filter((record) => record.decision).sort((a, b) => a.record - b.record);
    const line = ({ id, texts, decided, record, decision }) =>
      `${JSON.stringify({ ...texts, id: parse(id), answer: parse(decided), review: { record, decision } })}\n`;
    return new Blob(decided.map(line), { type: "application/jsonl" });
  }
}

