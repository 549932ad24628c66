// What the browser keeps, by key.
//
// Local storage can be read at once and tells other tabs of a change, but it holds little and reaches the disk up to a
// minute late. So each entry also goes to a database, and the newer of the two counts.

class Store {
  /** Whether the browser has failed to keep an entry. */
  hasFailed = false;
  /** Of the database and of this page. */
  #entries = new Map();
  #database;

  /** `onChange` gets the keys that have changed elsewhere. */
  constructor(onChange) {
    window.addEventListener("storage", (event) => onChange([event.key]));
    this.#database = new Promise((resolve, reject) => {
      const request = indexedDB.open("qwen-run");
      request.onupgradeneeded = () => request.result.createObjectStore("entries", { keyPath: "key" });
      Object.assign(request, { onsuccess: () => resolve(request.result), onerror: reject });
    });
    this.#inDatabase("readonly", (entries) => entries.getAll()).then((all = []) => {
      const news = all.filter((entry) => entry.at > (this.get(entry.key)?.at ?? 0));
      for (const entry of news) this.#entries.set(entry.key, entry);
      if (news.length) onChange(news.map((entry) => entry.key));
    });
  }

  /** The result of a request once it is on the disk, or undefined if the browser refuses. */
  async #inDatabase(mode, ask) {
    try {
      const transaction = (await this.#database).transaction("entries", mode, { durability: "strict" });
      const request = ask(transaction.objectStore("entries"));
      await new Promise((oncomplete, onabort) => Object.assign(transaction, { oncomplete, onabort }));
      return request.result;
    } catch {
      return undefined;
    }
  }

  get(key) {
    const other = this.#entries.get(key);
    try {
      const local = JSON.parse(localStorage.getItem(key));
      return local && !(other?.at > local.at) ? local : other;
    } catch {
      return other;
    }
  }

  /** Resolves when it is known whether the entry was kept. */
  async set(key, value) {
    const entry = { ...value, key, at: Math.max(Date.now(), (this.get(key)?.at ?? 0) + 1) };
    this.#entries.set(key, entry);
    const stored = this.#inDatabase("readwrite", (entries) => entries.put(entry));
    try {
      localStorage.setItem(key, JSON.stringify(entry));
    } catch {
      if ((await stored) === undefined) this.hasFailed = true;
    }
  }
}

