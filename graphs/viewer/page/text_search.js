// The search through the text of all runs. The server answers a batch of runs at a time.
import { api, report } from "./dom.js";

export class TextSearch {
  // `changed` is called after each batch.
  constructor(total, changed) {
    Object.assign(this, { total, changed, text: "", hits: new Map(), next: null, edition: 0 });
  }

  // Begins a search, and so ends any earlier one. It does nothing if this text is being searched for already.
  start(text) {
    if (text === this.text) return;
    Object.assign(this, { text, hits: new Map(), next: text ? 0 : null, failed: false });
    this.begin();
  }

  // Searches a changed list of runs for the same text. The hits so far stay on show meanwhile.
  again(total) {
    this.total = total;
    if (!this.text) return;
    Object.assign(this, { hits: new Map(this.hits), next: 0, failed: false });
    this.begin();
  }

  begin() {
    const { text, hits } = this;
    this.gather(text, hits).catch((error) => {
      if (hits !== this.hits) return;
      Object.assign(this, { failed: true, edition: this.edition + 1 });
      this.changed();
      report(error);
    });
  }

  async gather(text, hits) {
    while (this.next !== null) {
      const batch = await api(`search?${new URLSearchParams({ text, start: this.next })}`);
      if (hits !== this.hits) return;
      for (const [id, hit] of Object.entries(batch.hits)) hits.set(id, hit);
      this.next = batch.next;
      this.edition += 1;
      this.changed();
    }
  }

  progress() {
    if (this.next === null) return "";
    const share = `${Math.floor((100 * this.next) / this.total)}%`;
    return this.failed ? `; the search failed at ${share}` : `; searching… ${share}`;
  }
}
