// The search within one transcript. The server counts the matches, so folded text and pages not yet shown count too.
import { go } from "./address.js";
import { api, button, element, holding, onlyLatest, report, searchBox } from "./dom.js";
import { patternOf } from "./text_blocks.js";

const TYPING_DELAY = 200; // milliseconds

const countIn = (places) => places.reduce((sum, [, times]) => sum + times, 0);

export class Finder {
  constructor(transcript) {
    Object.assign(this, { transcript, text: "", places: [], total: 0, current: 0, latest: onlyLatest() });
    this.input = searchBox("Find in this run  ( F )", "Find in this run");
    this.status = element("span", "found");
    const buttons = [button("Previous", () => this.move(-1)), button("Next", () => this.move(1))];
    this.box = holding("div", "finder", this.input, this.status, ...buttons);
    let timer;
    const search = () => go({ find: this.input.value || null });
    this.input.addEventListener("input", () => {
      clearTimeout(timer);
      timer = setTimeout(search, TYPING_DELAY);
    });
    this.input.addEventListener("keydown", (event) => {
      if (event.key === "Enter" && this.input.value === this.text) this.move(event.shiftKey ? -1 : 1);
      if (event.key !== "Escape") return;
      event.preventDefault(); // The browser would empty the box, and N is to go on to the next match.
      this.input.blur();
    });
  }

  // Searches for a text unless it is the one on show, and goes to its first match from this place on.
  async find(text, fromPlace) {
    if (text === this.text) return;
    this.text = text;
    if (this.input !== document.activeElement) this.input.value = text;
    const places = await this.latest(api(`runs/${this.transcript.run.id}/find?${new URLSearchParams({ text })}`));
    if (!places) return;
    this.places = places;
    this.total = countIn(places);
    this.transcript.pickOut(patternOf(text));
    this.status.textContent = text ? "no match" : "";
    if (this.total) await this.showMatch(countIn(places.filter(([place]) => place < fromPlace)));
  }

  // Counts the matches again after the run has grown, and stays at the current one.
  async recount() {
    const { text } = this;
    if (!text) return;
    const places = await api(`runs/${this.transcript.run.id}/find?${new URLSearchParams({ text })}`);
    if (text !== this.text) return;
    this.places = places;
    this.total = countIn(places);
    this.status.textContent = this.total ? this.position() : "no match";
  }

  move(by) {
    if (this.total) this.showMatch(this.current + by + this.total).catch(report);
  }

  position() {
    return `${(this.current + 1).toLocaleString("en")} of ${this.total.toLocaleString("en")}`;
  }

  async showMatch(number) {
    this.current = number % this.total;
    this.status.textContent = this.position();
    const [place, within] = this.locate(this.current);
    if (!(await this.transcript.reveal(place))) return;
    this.transcript.scroller.querySelector("mark.this")?.classList.remove("this");
    const turn = this.transcript.redraw(place, false);
    // A match in the middle that was cut from a huge text has no mark. Its entry links to the whole text.
    const marks = turn.querySelectorAll("mark");
    const mark = marks[Math.min(within, marks.length - 1)];
    mark?.classList.add("this");
    const { scroller } = this.transcript;
    const target = mark ?? turn.querySelector(".block .whole") ?? turn;
    const below = target.getBoundingClientRect().top - scroller.getBoundingClientRect().top;
    if (below > 0.7 * scroller.clientHeight) scroller.scrollTop += below - scroller.clientHeight / 2;
  }

  // Returns the place of a match's entry, and how many matches come before it there.
  locate(number) {
    let left = number;
    for (const [place, times] of this.places) {
      if (left < times) return [place, left];
      left -= times;
    }
    throw new RangeError(`There is no match ${number}.`);
  }
}
