// The sidebar's list, with its search and filters.
import { $, count, element, systemOf } from "./dom.js";

const PAGE = 150; // rows are added as the list scrolls, so that 10,000 runs open at once

export class RunList {
  constructor(runs, skipped, open) {
    const order = new Intl.Collator("en", { numeric: true }).compare;
    this.runs = runs.sort((a, b) => order(a.task, b.task) || order(a.system, b.system) || a.attempt - b.attempt);
    this.skipped = skipped;
    this.open = open;
    this.box = $("#runs");
    for (const system of [...new Set(runs.map((run) => run.system))].sort(order)) {
      $("#system").append(new Option(system, system));
    }
    for (const id of ["#search", "#system", "#outcome"]) $(id).addEventListener("input", () => this.filter());
    $("#search").addEventListener("keydown", (event) => {
      if (event.key === "Enter" && this.matching.length) open(this.matching[0].id);
      if (event.key === "Enter" || event.key === "Escape") event.target.blur();
    });
    this.box.addEventListener("scroll", () => {
      if (this.box.scrollTop + 2 * this.box.clientHeight > this.box.scrollHeight) this.extend(PAGE);
    });
    this.filter();
  }

  filter() {
    const words = $("#search").value.toLowerCase().split(/\s+/);
    const [system, outcome] = [$("#system").value, $("#outcome").value];
    this.matching = this.runs.filter(
      (run) =>
        (!system || run.system === system) &&
        (!outcome || run.outcome === outcome) &&
        words.every((word) => run.task.toLowerCase().includes(word) || word === run.id.toLowerCase()),
    );
    const shown = this.matching.length < this.runs.length ? `${this.matching.length.toLocaleString("en")} of ` : "";
    const skipped = this.skipped ? `; ${this.skipped} files or lines skipped` : "";
    $("#count").textContent = shown + count(this.runs.length, "run") + skipped;
    this.box.replaceChildren();
    this.box.scrollTop = 0;
    this.extend(PAGE);
  }

  extend(rows) {
    const shown = this.box.childElementCount;
    this.box.append(...this.matching.slice(shown, shown + rows).map((run) => this.row(run)));
  }

  row(run) {
    const row = element("a", "run");
    const about = element("span", "about");
    about.append(element("span", "system", systemOf(run)), `· ${count(run.steps, "step")}`);
    row.append(element("span", "task", run.task), about, element("span", `badge ${run.outcome}`, run.outcome));
    row.href = `#run=${run.id}`;
    row.title = `${run.task}\n${systemOf(run)}`;
    row.setAttribute("aria-current", run.id === this.current);
    row.addEventListener("click", (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      this.open(run.id);
    });
    return row;
  }

  mark(id) {
    if (id === this.current) return;
    const isFirst = !this.current;
    this.current = id;
    $('[aria-current="true"]', this.box)?.setAttribute("aria-current", false);
    const place = this.matching.findIndex((run) => run.id === id);
    if (place >= this.box.childElementCount) this.extend(place - this.box.childElementCount + PAGE);
    this.box.children[place]?.setAttribute("aria-current", true);
    this.box.children[place]?.scrollIntoView({ block: isFirst ? "center" : "nearest" });
  }

  neighbour(by) {
    return this.matching[this.matching.findIndex((run) => run.id === this.current) + by];
  }
}
