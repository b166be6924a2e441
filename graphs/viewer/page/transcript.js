// A run as a transcript: its prompts, its task, and then every step and message in order. Each of them is an entry,
// and an entry's place is its number. Only a few pages of entries are in the document, so a long run opens at once.
import { openStep } from "./address.js";
import { IN_PROGRESS, api, element, holding, report } from "./dom.js";
import { Finder } from "./finder.js";
import { absent, isSpeech, messageText, rawLink, stepFacts, stepParts, taskNotice } from "./step_parts.js";

const MAX_PAGES = 8; // Pages beyond this many are dropped from the end that the reader has left.
const MARGIN = 8; // pixels above an entry that is scrolled to

export class Transcript {
  constructor(pane, run) {
    Object.assign(this, { pane, run, steps: pane.graph.steps, requests: new Map(), entries: new Map(), pattern: null, jumps: 0 });
    this.contents = new WeakMap(); // what each entry in the document was drawn from
    this.scroller = Object.assign(element("div", "turns readable"), { tabIndex: 0 });
    this.finder = new Finder(this);
    this.box = holding("div", "transcript", this.finder.box, this.scroller);
    this.ready = api(`runs/${run.id}/transcript`).then((outline) => (this.outline = outline));
    this.scroller.addEventListener("scroll", () => this.extend().catch(report));
  }

  // Shows the transcript at a step, or with null at its start. It stays where it is unless the step has changed.
  async show(step, findText) {
    await this.ready;
    if (step !== this.step) {
      this.step = step;
      await this.reveal(this.placeOf(step));
    }
    this.drawSelection();
    await this.finder.find(findText, this.placeOf(step));
  }

  placeOf(step) {
    return this.outline.places[step] ?? 0;
  }

  drawSelection() {
    for (const turn of this.scroller.querySelectorAll(".turn[data-step]")) {
      turn.classList.toggle("selected", Number(turn.dataset.step) === this.step);
    }
  }

  turnAt(place) {
    return this.scroller.querySelector(`.turn[data-place="${place}"]`);
  }

  // Scrolls to an entry, and returns it. It returns nothing if another entry was asked for meanwhile.
  async reveal(place) {
    this.jumps += 1;
    const jump = this.jumps;
    if (!this.turnAt(place)) {
      const middle = Math.floor(place / this.outline.per_page);
      const numbers = [middle - 1, middle, middle + 1].filter((number) => this.hasPage(number));
      await Promise.all(numbers.map((number) => this.fetchPage(number)));
      if (jump !== this.jumps) return undefined;
      this.scroller.replaceChildren(...numbers.map((number) => this.page(number)));
    }
    const turn = this.turnAt(place);
    this.scroller.scrollTop = place && turn ? turn.offsetTop - MARGIN : 0;
    return turn;
  }

  hasPage(number) {
    return number === 0 || (number > 0 && number * this.outline.per_page < this.outline.length);
  }

  async fetchPage(number) {
    if (!this.requests.has(number)) this.requests.set(number, api(`runs/${this.run.id}/transcript?page=${number}`));
    const entries = await this.requests.get(number).catch((error) => {
      this.requests.delete(number);
      throw error;
    });
    entries.forEach((entry, index) => this.entries.set(number * this.outline.per_page + index, entry));
  }

  // Adds a page at the end that the reader is nearing, and keeps the text in view where it is.
  async extend() {
    const { scroller } = this;
    const nearsTop = scroller.scrollTop < scroller.clientHeight && scroller.firstChild?.dataset.page !== "0";
    const nearsEnd = scroller.scrollTop + 2 * scroller.clientHeight > scroller.scrollHeight;
    const edge = () => (nearsTop ? scroller.firstChild : scroller.lastChild);
    const neighbour = edge();
    const number = Number(neighbour?.dataset.page) + (nearsTop ? -1 : 1);
    if (!(nearsTop || nearsEnd) || !this.hasPage(number)) return;
    await this.fetchPage(number);
    if (neighbour !== edge()) return;
    const distance = scroller.scrollTop - neighbour.offsetTop;
    if (nearsTop) scroller.prepend(this.page(number));
    else scroller.append(this.page(number));
    if (scroller.childElementCount > MAX_PAGES) (nearsTop ? scroller.lastChild : scroller.firstChild).remove();
    scroller.scrollTop = neighbour.offsetTop + distance;
  }

  page(number) {
    const { task } = this.outline;
    const page = element("div");
    page.dataset.page = number;
    if (number === 0 && task.source !== "log") {
      const text = task.source && messageText({ ...task, style: "speech" }, { folds: true });
      page.append(holding("article", "turn from-user", element("header", "", "Task"), taskNotice(task), text));
    }
    this.fill(page);
    return page;
  }

  // Draws the entries that a page lacks, and those that have changed since they were drawn.
  fill(page) {
    const { length, per_page: perPage, places } = this.outline;
    const start = Number(page.dataset.page) * perPage;
    const end = Math.min(length, start + perPage);
    const drawn = [...page.querySelectorAll(":scope > .turn[data-place]")];
    for (const outdated of [...drawn.slice(end - start), ...page.querySelectorAll(":scope > :not(.turn)")]) outdated.remove();
    for (let place = start; place < end; place += 1) {
      const turn = drawn[place - start];
      if (!turn) page.append(this.turn(place));
      else if (this.contents.get(turn) !== this.contentAt(place)) turn.replaceWith(this.turn(place));
    }
    const lastWords = places.length ? "The log ends here." : "This log holds no steps.";
    if (end === length) page.append(absent(this.run.outcome === IN_PROGRESS ? "The run is still going." : lastWords));
  }

  // Fetches the pages on show again, after the run has grown or got other marks. An entry that is as it was stays in
  // the document, with what the reader has unfolded in it, and the entry at the top of the view stays there.
  async refresh() {
    await this.ready;
    const { scroller } = this;
    const numbers = [...scroller.children].map((page) => Number(page.dataset.page));
    const route = `runs/${this.run.id}/transcript`;
    const outline = await api(route);
    const pages = await Promise.all(numbers.map((number) => (number * outline.per_page < outline.length ? api(`${route}?page=${number}`) : [])));
    Object.assign(this, { outline, steps: this.pane.graph.steps, requests: new Map() });
    const anchor = [...scroller.querySelectorAll(".turn[data-place]")].find((turn) => turn.offsetTop + turn.offsetHeight > scroller.scrollTop);
    const distance = scroller.scrollTop - anchor?.offsetTop;
    numbers.forEach((number, index) => {
      pages[index].forEach((entry, position) => this.entries.set(number * outline.per_page + position, entry));
      const page = scroller.querySelector(`[data-page="${number}"]`);
      if (page && this.hasPage(number)) this.fill(page);
      else page?.remove();
    });
    const anchorNow = anchor && this.turnAt(anchor.dataset.place);
    if (anchorNow) scroller.scrollTop = anchorNow.offsetTop + distance;
    if (!scroller.childElementCount) await this.reveal(0);
    await Promise.all([this.extend(), this.finder.recount()]);
  }

  // Returns a text that changes with all that an entry shows, the id in its links included.
  contentAt(place) {
    const entry = this.entries.get(place);
    return JSON.stringify([this.run.id, entry, this.steps[entry.step]?.phase, this.pane.marks.atStep(entry.step)]);
  }

  // Draws an entry anew, for another search or with nothing folded, and returns it.
  redraw(place, folds = true) {
    const turn = this.turn(place, folds);
    this.turnAt(place)?.replaceWith(turn);
    return turn;
  }

  pickOut(pattern) {
    this.pattern = pattern;
    for (const turn of this.scroller.querySelectorAll(".turn[data-place]")) this.redraw(Number(turn.dataset.place));
  }

  turn(place, folds = true) {
    const entry = this.entries.get(place);
    const reading = { runId: this.run.id, folds, pattern: this.pattern };
    const turn = "step" in entry ? this.stepTurn(entry, reading) : this.messageTurn(entry, place, reading);
    turn.dataset.place = place;
    this.contents.set(turn, this.contentAt(place));
    return turn;
  }

  messageTurn(message, place, reading) {
    const { task, places } = this.outline;
    const isTask = message.message === task.message && !(place > places[0]); // It is no answer to the agent's greeting.
    const isUsers = /user/i.test(message.speaker) && message.style !== "prompt";
    const heading = element("header", "", isTask ? "Task" : message.speaker);
    const text = message.text.trim() ? messageText(message, reading) : absent("This message is blank.");
    return holding("article", `turn ${isUsers ? "from-user" : "aside"}`, heading, text);
  }

  stepTurn(step, reading) {
    const { pane } = this;
    const heading = holding("header", "", element("strong", "", `Step ${step.step}`));
    if (isSpeech(step)) heading.append("Agent");
    else heading.append(stepFacts(step, this.steps[step.step].phase, pane.colours));
    if (step.call) heading.append(rawLink(step, reading));
    const parts = [heading, ...pane.marks.boxesAt(step.step, step.flags), ...Object.values(stepParts(step, reading))];
    const turn = holding("article", step.step === this.step ? "turn selected" : "turn", ...parts);
    turn.dataset.step = step.step;
    turn.addEventListener("click", () => {
      this.step = step.step; // It is in view already, so the text must not move.
      openStep(pane, step.step);
    });
    return turn;
  }
}
