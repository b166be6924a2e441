// One run: its heading, its timeline, and its graph with pan and zoom.
import { $, api, badgeClass, count, element, parseSvg, setOptions, systemOf } from "./dom.js";

const COLUMN = 236; // a node and its gap, as in graphs/drawing/layout.py
const SMALLEST_OPENING = 0.85; // A graph opens at no smaller scale than this, at which its labels stay readable.
const LARGEST_OPENING = 1.15;
const MIN_SCALE = 0.02;
const MAX_SCALE = 4;
const ROOM_FOR_NUMBER = 20; // A step of the timeline shows its number if it is wider than this many pixels.
const ROOM_FOR_GAP = 5;
const DRAG_DISTANCE = 4; // A press that moves no more than this many pixels is a click.

export class Pane {
  // `index` is 0 for the left pane and 1 for the right. `on` holds the handlers `step`, `task` and `versus`.
  constructor(index, colours, on) {
    Object.assign(this, { index, colours, on, scale: 1 });
    this.box = $("#pane").content.firstElementChild.cloneNode(true);
    this.canvas = $(".canvas", this.box);
    this.timeline = $(".timeline", this.box);
    $(".zoom-in", this.box).addEventListener("click", () => this.zoom(1.25));
    $(".zoom-out", this.box).addEventListener("click", () => this.zoom(0.8));
    $(".fit", this.box).addEventListener("click", () => this.fit());
    $(".show-task", this.box).addEventListener("click", () => on.task(this));
    $(".versus", this.box).addEventListener("change", (event) => {
      on.versus(event.target.value);
      event.target.blur();
    });
    this.timeline.addEventListener("click", (event) => {
      if (event.target.dataset.step) on.step(this, Number(event.target.dataset.step));
    });
    this.canvas.addEventListener("pointerdown", (event) => this.drag(event));
    this.canvas.addEventListener("pointerover", (event) => this.highlight(event.target.closest(".node")));
    this.canvas.addEventListener("pointerleave", () => this.highlight(null));
    this.canvas.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
  }

  describe(run, others, versus) {
    const notes = [run.reason, run.detail === "full" || !run.steps ? "" : "the log omits some calls"].filter(Boolean);
    const about = [systemOf(run), count(run.steps, "step"), ...notes].join(" · ");
    Object.assign($(".task", this.box), { textContent: run.task, title: run.task });
    Object.assign($(".about", this.box), { textContent: about, title: about });
    Object.assign($(".badge", this.box), { textContent: run.outcome, className: badgeClass(run) });
    const menu = $(".versus", this.box);
    menu.hidden = !others.length;
    setOptions(menu, [
      new Option(versus ? "Stop comparing" : `Compare (${others.length})…`, ""),
      ...others.map((other) => new Option(`${systemOf(other)}: ${other.outcome}, ${count(other.steps, "step")}`, other.id)),
    ]);
    menu.value = versus ?? "";
  }

  // Fetches only if the run, the toggles or the number of columns that fit has changed. While the canvas is hidden,
  // only the timeline is fetched and drawn.
  async load(run, toggles, width) {
    const columns = Math.max(1, Math.floor((this.canvas.clientWidth / SMALLEST_OPENING - 32) / COLUMN));
    const drawing = this.canvas.hidden ? { drawn: 0 } : { columns, pane: this.index, width };
    const query = new URLSearchParams({ ...toggles, ...drawing });
    const path = `runs/${run.id}/graph?${query}`;
    if (path !== this.path) {
      this.path = path;
      this.request = api(path);
    }
    const graph = await this.request.catch((error) => {
      this.path = null;
      throw error;
    });
    if (path !== this.path || graph === this.graph) return;
    const sameRun = run === this.run;
    Object.assign(this, { run, graph, shown: undefined });
    if (!sameRun) this.isZoomed = false;
    if (graph.svg) this.drawGraph(sameRun);
    else this.canvas.replaceChildren();
    $(".download", this.box).href = `/api/runs/${run.id}/figure.svg?${query}`;
    this.drawTimeline();
  }

  // The same run keeps its place, and any zoom that the reader has set.
  drawGraph(sameRun) {
    const { canvas } = this;
    const leftShare = sameRun ? canvas.scrollLeft / canvas.scrollWidth : 0;
    const topShare = sameRun ? canvas.scrollTop / canvas.scrollHeight : 0;
    this.svg = parseSvg(this.graph.svg);
    this.size = { width: this.svg.width.baseVal.value, height: this.svg.height.baseVal.value };
    canvas.replaceChildren(this.svg);
    if (this.isZoomed) this.setScale(this.scale);
    else this.reset();
    canvas.scrollTo(leftShare * canvas.scrollWidth, topShare * canvas.scrollHeight);
  }

  drawTimeline() {
    const { steps, nodes } = this.graph;
    const room = this.timeline.clientWidth / steps.length;
    const cells = document.createDocumentFragment();
    steps.forEach((step, number) => {
      const cell = element("span", step.outcome, room > ROOM_FOR_NUMBER ? number : "");
      cell.dataset.step = number;
      cell.title = `step ${number}: ${nodes[step.main].label} (${step.phase})`;
      cell.style.background = this.colours[step.phase];
      cells.append(cell);
    });
    this.timeline.replaceChildren(cells);
    for (const number of this.graph.redundant) this.timeline.children[number]?.classList.add("redundant");
    this.timeline.classList.toggle("roomy", room > ROOM_FOR_GAP);
    this.timeline.setAttribute("aria-valuemax", steps.length - 1);
  }

  node(index) {
    return $(`.node[data-node="${index}"]`, this.canvas);
  }

  // Moves a class to the step's nodes and its cell of the timeline.
  mark(className, step) {
    for (const marked of this.box.querySelectorAll(`.${className}`)) marked.classList.remove(className);
    if (!this.graph.steps[step]) return;
    this.timeline.children[step].classList.add(className);
    for (const index of this.graph.steps[step].nodes) this.node(index)?.classList.add(className);
  }

  select(step) {
    this.mark("current", step);
    if (step !== this.shown) this.reveal(step, "nearest");
    this.timeline.setAttribute("aria-valuenow", step ?? 0);
  }

  // Scrolls to the step's main node.
  reveal(step, block) {
    this.shown = step;
    const node = this.node(this.graph.steps[step]?.main);
    if (!node) return;
    const inner = node.getBoundingClientRect();
    const outer = this.canvas.getBoundingClientRect();
    const hidden = inner.top < outer.top + 20 || inner.bottom > outer.bottom - 20;
    node.scrollIntoView({ block: hidden ? "center" : block, inline: "nearest" });
  }

  // Fades every edge that does not touch the node.
  highlight(node) {
    for (const edge of this.canvas.querySelectorAll(".near")) edge.classList.remove("near");
    this.canvas.classList.toggle("focused", Boolean(node));
    if (!node) return;
    const touching = `[data-source="${node.dataset.node}"], [data-target="${node.dataset.node}"]`;
    for (const edge of this.canvas.querySelectorAll(touching)) edge.classList.add("near");
  }

  setScale(scale) {
    this.scale = Math.min(MAX_SCALE, Math.max(MIN_SCALE, scale));
    this.svg.setAttribute("width", Math.floor(this.size.width * this.scale));
    this.svg.setAttribute("height", Math.floor(this.size.height * this.scale));
  }

  reset() {
    this.isZoomed = false;
    this.setScale(Math.min(LARGEST_OPENING, this.canvas.clientWidth / this.size.width));
  }

  fit() {
    this.isZoomed = true;
    this.setScale(Math.min(this.canvas.clientWidth / this.size.width, this.canvas.clientHeight / this.size.height));
  }

  // The point under the pointer, or else the middle, stays where it is.
  zoom(factor, pointer) {
    this.isZoomed = true;
    const frame = this.canvas.getBoundingClientRect();
    const x = pointer?.clientX ?? frame.x + frame.width / 2;
    const y = pointer?.clientY ?? frame.y + frame.height / 2;
    const before = this.svg.getBoundingClientRect();
    this.setScale(this.scale * factor);
    const after = this.svg.getBoundingClientRect();
    this.canvas.scrollBy(
      after.x + ((x - before.x) / before.width) * after.width - x,
      after.y + ((y - before.y) / before.height) * after.height - y,
    );
  }

  wheel(event) {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const turn = Math.max(-40, Math.min(40, event.deltaY)); // A mouse's wheel reports far larger turns than a touchpad.
    this.zoom(Math.exp(-turn / 200), event);
  }

  // Pans while the pointer is pressed. A press on a node that does not move opens that node.
  drag(start) {
    const onScrollbar = start.target === this.canvas && start.offsetX >= this.canvas.clientWidth;
    if (start.button || onScrollbar) return;
    const { scrollLeft, scrollTop } = this.canvas;
    const done = new AbortController();
    let moved = false;
    const move = (event) => {
      const dx = event.clientX - start.clientX;
      const dy = event.clientY - start.clientY;
      if (Math.hypot(dx, dy) > DRAG_DISTANCE) moved = true;
      if (moved) this.canvas.scrollTo(scrollLeft - dx, scrollTop - dy);
    };
    const release = (event) => {
      done.abort();
      const index = start.target.closest(".node")?.dataset.node;
      if (index && !moved && event.type === "pointerup") this.on.step(this, this.graph.nodes[index].steps[0], Number(index));
    };
    addEventListener("pointermove", move, { signal: done.signal });
    for (const type of ["pointerup", "pointercancel"]) addEventListener(type, release, { signal: done.signal });
  }
}
