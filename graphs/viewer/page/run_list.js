// The sidebar's list, of which filters.js chooses the runs.
import { linkTo } from "./address.js";
import { $, IN_PROGRESS, attemptOf, badgeClass, count, dollars, element, holding, inWords, systemOf } from "./dom.js";

const PAGE = 150; // This many rows are added at a time as the list scrolls, so that 10,000 runs open at once.

export class RunList {
  // `filters` chooses and orders the runs, and `open(id)` is called for the one that the reader picks.
  constructor(runs, skipped, filters, open) {
    Object.assign(this, { runs, skipped, filters, open, matching: [], box: $("#runs") });
    $("#search").addEventListener("keydown", (event) => {
      if (event.key === "Enter" && this.matching.length) open(this.matching[0].id);
      if (event.key === "Enter" || event.key === "Escape") event.target.blur();
    });
    this.box.addEventListener("scroll", () => {
      if (this.box.scrollTop + 2 * this.box.clientHeight > this.box.scrollHeight) this.extend();
      if (this.box.scrollTop < this.box.clientHeight) this.extendUp();
    });
  }

  // Makes the list match the address, unless it does already.
  update(state) {
    const edition = this.filters.apply(state);
    if (edition === this.edition) return;
    this.edition = edition;
    this.matching = this.filters.choose(this.runs, state);
    const shown = this.matching.length < this.runs.length ? `${this.matching.length.toLocaleString("en")} of ` : "";
    const skipped = this.skipped ? `; ${count(this.skipped, "input")} skipped` : "";
    const unfinished = this.runs.filter((run) => run.outcome === IN_PROGRESS).length;
    const inProgress = unfinished ? `, ${unfinished.toLocaleString("en")} in progress` : "";
    $("#count").textContent = shown + count(this.runs.length, "run") + inProgress + skipped + this.filters.search.progress();
    // A reader who has just sorted or filtered wants the top of the list. Otherwise the rows in view stay there.
    const choice = this.filters.choice(state);
    if (choice === this.choice) this.redrawInPlace();
    else this.showFrom(0);
    this.choice = choice;
  }

  // Draws the rows again around the first one in view that is still listed. A list at its top stays at the top.
  redrawInPlace() {
    const { box } = this;
    const edge = box.getBoundingClientRect();
    const places = new Map(this.matching.map((run, place) => [run.id, place]));
    const anchor = [...box.children].find((row) => row.getBoundingClientRect().bottom > edge.top && places.has(row.dataset.id));
    if (!anchor || (!box.scrollTop && !this.first)) return this.showFrom(0);
    const place = places.get(anchor.dataset.id);
    const top = anchor.getBoundingClientRect().top;
    this.showFrom(Math.max(0, place - PAGE / 2));
    box.scrollTop += box.children[place - this.first].getBoundingClientRect().top - top;
    return undefined;
  }

  // The box holds a window of the matching runs, which starts at the one numbered `first`.
  showFrom(first) {
    this.first = first;
    this.box.replaceChildren();
    this.box.scrollTop = 0;
    this.extend();
  }

  rows(start, end) {
    return this.matching.slice(start, end).map((run) => this.row(run));
  }

  extend() {
    const end = this.first + this.box.childElementCount;
    this.box.append(...this.rows(end, end + PAGE));
  }

  extendUp() {
    if (!this.first) return;
    const start = Math.max(0, this.first - PAGE);
    const heightBelow = this.box.scrollHeight - this.box.scrollTop;
    this.box.prepend(...this.rows(start, this.first));
    this.first = start;
    this.box.scrollTop = this.box.scrollHeight - heightBelow;
  }

  row(run) {
    const row = element("a", "run");
    const about = element("span", "about");
    const size = this.filters.sortsByCost && run.cost !== null ? dollars(run.cost) : count(run.steps, "step");
    about.append(element("span", "system", run.system), `${attemptOf(run)} · ${size}`);
    row.append(element("span", "task", run.task), about, element("span", badgeClass(run), run.outcome));
    const cause = this.filters.causes.get(run.id);
    if (cause) row.append(element("span", "cause", cause === "unknown" ? "cause unknown" : inWords(cause)));
    if (run.doubts.length) row.append(element("span", "doubt", `in doubt: ${inWords(run.doubts.join(", "))}`));
    const hit = this.filters.search.hits.get(run.id);
    if (hit) {
      const lines = hit.is_all ? count(hit.lines, "line") : `${hit.lines}+ lines`;
      row.append(holding("span", "excerpt", `${lines}: `, element("code", "", hit.excerpt)));
    }
    row.href = linkTo({ run: run.id, versus: null, step: null, node: null, side: null });
    row.dataset.id = run.id;
    row.title = `${run.task}\n${systemOf(run)}`;
    row.setAttribute("aria-current", run.id === this.current);
    row.addEventListener("click", (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      if (event.detail) row.blur();
      this.open(run.id);
    });
    return row;
  }

  // Highlights the run that is on show, and scrolls to it.
  mark(id) {
    if (id === this.current) return;
    const isFirst = !this.current;
    this.current = id;
    $('[aria-current="true"]', this.box)?.setAttribute("aria-current", false);
    const place = this.matching.findIndex((run) => run.id === id);
    if (place < 0) return;
    const isFar = !this.box.children[place - this.first];
    if (isFar) this.showFrom(Math.max(0, place - PAGE / 2));
    const row = this.box.children[place - this.first];
    row.setAttribute("aria-current", true);
    row.scrollIntoView({ block: isFirst || isFar ? "center" : "nearest" });
  }

  neighbour(by) {
    return this.matching[this.matching.findIndex((run) => run.id === this.current) + by];
  }
}
