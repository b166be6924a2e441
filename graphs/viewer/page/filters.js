// The controls above the list of runs. Each writes its value into the address, and is set from there.
import { go } from "./address.js";
import { $, IN_PROGRESS, count, element, inWords, searchBox, setOptions } from "./dom.js";
import { TextSearch } from "./text_search.js";

const ANY = "*"; // the value that stands for any mark, or any doubt
const alphabetical = new Intl.Collator("en", { numeric: true }).compare;
export const byTask = (a, b) => alphabetical(a.task, b.task) || alphabetical(a.system, b.system) || a.attempt - b.attempt;
// Runs whose cost was not logged come last in both directions.
const unknownCostLast = (a, b) => Number(a.cost === null) - Number(b.cost === null);
const ORDERS = {
  longest: { label: "Longest first", compare: (a, b) => b.steps - a.steps },
  shortest: { label: "Shortest first", compare: (a, b) => a.steps - b.steps },
  costliest: { label: "Costliest first", compare: (a, b) => unknownCostLast(a, b) || b.cost - a.cost },
  cheapest: { label: "Cheapest first", compare: (a, b) => unknownCostLast(a, b) || a.cost - b.cost },
};

function menu(id, label, firstOption) {
  const made = Object.assign(element("select"), { id });
  made.setAttribute("aria-label", label);
  made.append(new Option(firstOption, ""));
  return made;
}

// Replaces all options of a menu but its first.
const refill = (control, options) => setOptions(control, [control.options[0].cloneNode(true), ...options]);

// Returns an option for each distinct value, the commonest first.
function countedOptions(values) {
  const runs = new Map();
  for (const value of values) runs.set(value, (runs.get(value) ?? 0) + 1);
  const sorted = [...runs].sort((a, b) => b[1] - a[1]);
  return sorted.map(([value, number]) => new Option(`${inWords(value)} (${count(number, "run")})`, value));
}

export class Filters {
  // `changed` is called when the list must be chosen anew although the address is the same.
  constructor(runs, changed) {
    Object.assign(this, { changed, causes: new Map(), runsByMark: new Map(), edition: 0 });
    this.search = new TextSearch(runs.length, changed);
    const textBox = Object.assign(searchBox("Text in any run  ( Enter )", "Search the text of all runs"), { id: "text-search" });
    // The keys are the controls' names in the address.
    this.controls = {
      q: $("#search"),
      text: textBox,
      system: $("#system"),
      outcome: $("#outcome"),
      cause: menu("cause-filter", "Cause of failure", "Any cause"),
      mark: menu("mark-filter", "Kind of mark", "Marked or not"),
      doubt: menu("doubt-filter", "Doubt about the reading", "In doubt or not"),
      sort: menu("sort", "Order", "Sorted by task"),
    };
    const { cause, mark, doubt, sort } = this.controls;
    for (const [name, { label }] of Object.entries(ORDERS)) sort.append(new Option(label, name));
    this.offerRuns(runs);
    $("#search").after(textBox);
    $("#filters").append(cause, mark, doubt, sort);
    for (const [name, control] of Object.entries(this.controls)) this.listen(name, control);
  }

  // Fills the menus that depend on which runs there are.
  offerRuns(runs) {
    const { system, outcome, doubt } = this.controls;
    const systems = [...new Set(runs.map((run) => run.system))].sort(alphabetical);
    refill(system, systems.map((name) => new Option(name, name)));
    const doubted = runs.filter((run) => run.doubts.length);
    const anyDoubt = doubted.length ? [new Option(`In doubt (${count(doubted.length, "run")})`, ANY)] : [];
    refill(doubt, [...anyDoubt, ...countedOptions(doubted.flatMap((run) => run.doubts))]);
    const isOffered = [...outcome.options].some((option) => option.value === IN_PROGRESS);
    if (!isOffered && runs.some((run) => run.outcome === IN_PROGRESS)) outcome.append(new Option(IN_PROGRESS));
    this.edition += 1;
  }

  listen(name, control) {
    control.addEventListener("input", () => {
      // A search of all text takes seconds, so it waits for Enter.
      if (name !== "text" || !control.value) go({ [name]: control.value || null });
    });
    if (name === "text") {
      control.addEventListener("keydown", (event) => {
        if (event.key === "Enter") go({ text: control.value || null });
        if (event.key === "Enter" || event.key === "Escape") control.blur();
      });
    }
    // A menu that was used with the mouse gives up the focus, so that the arrow keys move through the steps again.
    if (control.matches("select")) {
      control.addEventListener("pointerdown", () => control.addEventListener("change", () => control.blur(), { once: true }));
    }
  }

  // Fills the menus of marks and causes from the answer of /api/marks.
  offerMarks({ stages, causes }) {
    const { cause, mark } = this.controls;
    this.causes = new Map(Object.entries(causes));
    refill(cause, countedOptions(this.causes.values()));
    const marked = new Set(stages.flatMap((stage) => stage.kinds.flatMap((kind) => kind.runs)));
    this.runsByMark = new Map([[ANY, marked]]);
    const markOptions = marked.size ? [new Option(`Any mark (${count(marked.size, "run")})`, ANY)] : [];
    for (const { source, kinds } of stages) {
      const group = Object.assign(element("optgroup"), { label: source });
      for (const { kind, runs } of kinds) {
        this.runsByMark.set(`${source}:${kind}`, new Set(runs));
        group.append(new Option(`${kind} (${count(runs.length, "run")})`, `${source}:${kind}`));
      }
      markOptions.push(group);
    }
    refill(mark, markOptions);
    this.edition += 1;
    this.changed();
  }

  choice(state) {
    return JSON.stringify(Object.keys(this.controls).map((name) => state.get(name)));
  }

  // Sets the controls from the address. Returns a text that changes whenever the list may have.
  apply(state) {
    for (const [name, control] of Object.entries(this.controls)) {
      const value = state.get(name) ?? "";
      const isBeingTyped = name === "text" && control === document.activeElement;
      if (!isBeingTyped && control.value !== value) control.value = value;
      if (!control.matches("select")) continue;
      // A link may name a system or a mark that this folder lacks. The menu then shows why the list is empty.
      if (control.value !== value) control.append(new Option(value, value, false, true));
      control.hidden = control.options.length < 2;
      control.classList.toggle("set", Boolean(value));
    }
    this.sortsByCost = ["costliest", "cheapest"].includes(state.get("sort"));
    this.search.start(state.get("text") ?? "");
    return `${this.choice(state)} ${this.edition} ${this.search.edition}`;
  }

  choose(runs, state) {
    const { q = "", text, system, outcome, cause, mark, doubt, sort } = Object.fromEntries(state);
    const words = q.toLowerCase().split(/\s+/);
    const chosen = runs.filter((run) => {
      // A run's id ends in a digest, in which a short number would match by chance. So an id matches from its start.
      const names = `${run.task} ${run.system}`.toLowerCase();
      const id = run.id.toLowerCase();
      const isNamed = (word) => names.includes(word) || id.startsWith(word) || (word.length >= 6 && id.includes(word));
      return (
        (!system || run.system === system) &&
        (!outcome || run.outcome === outcome) &&
        (!cause || this.causes.get(run.id) === cause) &&
        (!mark || this.runsByMark.get(mark)?.has(run.id)) &&
        (!doubt || run.doubts.some((check) => doubt === ANY || check === doubt)) &&
        (!text || this.search.hits.has(run.id)) &&
        words.every(isNamed)
      );
    });
    return Object.hasOwn(ORDERS, sort) ? chosen.sort(ORDERS[sort].compare) : chosen;
  }
}
