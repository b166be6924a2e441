// What the stages said about a run: a list above its timeline, and a lane of signs below it for each stage.
// A stage keeps one colour and one row everywhere, so that a few marks are not lost among another stage's many.
import { $, api, button, count, element } from "./dom.js";

const ROOM_FOR_LIST = 800; // In a window less high than this the list starts folded.
const STEPS_SHOWN = 4; // Each kind lists this many steps, until the reader asks for the rest.

// Returns a Map from each key to the items that have it, in the order of first appearance.
function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

function inStageColour(part, mark) {
  part.style.setProperty("--stage", mark.colour);
  return part;
}

const tooltip = (marks) => marks.map((mark) => `${mark.kind}: ${mark.text}`).join("\n");

const stageLabel = (mark) => inStageColour(element("span", "stage", mark.source), mark);

// Returns the box that shows a mark at its step.
function markBox(mark) {
  const box = inStageColour(element("p", "mark"), mark);
  box.append(stageLabel(mark), element("strong", "", mark.kind), " ", element("span", "text", mark.text));
  return box;
}

// Returns the box that shows a redundancy flag, with a button to the step that is its evidence.
function flagBox({ step, judge, category, confidence, evidence, reason }, sameMark, openStep) {
  const box = element("p", "flag");
  if (sameMark) box.append(stageLabel(sameMark));
  const judgedBy = confidence === null ? judge : `${judge}, ${confidence}`;
  box.append(element("strong", "", `Redundant: ${category}`), ` (${judgedBy}). ${reason}`);
  if (evidence !== null && evidence !== step) box.append(button(`step ${evidence}`, () => openStep(evidence)));
  return box;
}

// Says at the top of the page which marks were left out, and why.
export function showProblems(problems) {
  $("#mark-problems")?.remove();
  if (!problems.length) return;
  const notice = element("div");
  notice.id = "mark-problems";
  notice.setAttribute("role", "status");
  notice.append(...problems.map((problem) => element("p", "", `Marks left out: ${problem}`)));
  $("main").prepend(notice);
}

export class RunMarks {
  constructor(timeline, openStep) {
    this.openStep = openStep;
    this.marks = [];
    this.list = element("details", "marks");
    this.list.open = innerHeight >= ROOM_FOR_LIST;
    this.list.hidden = true;
    this.lanes = element("div", "lanes");
    timeline.before(this.list);
    timeline.after(this.lanes);
  }

  // Fetches and draws only if the run has changed. A run whose marks cannot be read is still shown.
  async load(run) {
    if (run !== this.run) {
      this.run = run;
      this.request = this.fetchAndDraw(run);
    }
    await this.request;
  }

  async fetchAndDraw(run) {
    let answer;
    try {
      answer = await api(`runs/${run.id}/marks`);
    } catch (error) {
      answer = { marks: [], problems: [error.message] };
    }
    if (run !== this.run) return;
    this.marks = answer.marks;
    showProblems(answer.problems);
    // They are drawn only if they differ, so that what the reader has unfolded stays so.
    const content = JSON.stringify([run.id, run.steps, this.marks]);
    if (content === this.drawn) return;
    this.drawn = content;
    const stages = [...groupBy(this.marks, (mark) => mark.source).values()];
    this.drawList(stages);
    this.lanes.replaceChildren(...stages.map((stageMarks) => this.lane(stageMarks)));
  }

  atStep(step) {
    return this.marks.filter((mark) => mark.step === step);
  }

  // Returns a box for each of a step's marks and redundancy flags.
  boxesAt(step, flags) {
    const marks = this.atStep(step);
    // A mark that only repeats a redundancy flag gives way to the flag, which also links to its evidence.
    const boxes = marks.filter((mark) => !mark.repeats_flag).map(markBox);
    for (const flag of flags) {
      const sameMark = marks.find((mark) => mark.repeats_flag && mark.kind === flag.category);
      boxes.push(flagBox(flag, sameMark, this.openStep));
    }
    return boxes;
  }

  // Returns the next marked step after this one (1) or before it (-1), going round at the ends. `flagged` adds steps.
  next(from, by, flagged) {
    const steps = [...new Set([...this.bySteps(this.marks).keys(), ...flagged])].sort((a, b) => by * (a - b));
    return steps.find((step) => from !== null && by * (step - from) > 0) ?? steps[0];
  }

  hasStep(step) {
    return step !== null && step >= 0 && step < this.run.steps;
  }

  // `stages` holds a list of marks for each stage.
  drawList(stages) {
    const summary = element("summary", "", count(this.marks.length, "mark"));
    const rows = element("div", "rows");
    for (const stageMarks of stages) {
      const total = stageLabel(stageMarks[0]);
      total.append(` ${stageMarks.length}`);
      summary.append(total);
      const kinds = element("div", "kinds");
      for (const [kind, kindMarks] of groupBy(stageMarks, (mark) => mark.kind)) kinds.append(this.kindEntry(kind, kindMarks));
      rows.append(stageLabel(stageMarks[0]), kinds);
    }
    this.list.replaceChildren(summary, rows);
    this.list.hidden = !stages.length;
  }

  // Returns a kind's name and a button for each of its steps. A mark that has no step to go to shows its text here.
  kindEntry(kind, marks) {
    const entry = element("span", "kind");
    entry.append(element("strong", "", kind));
    const steps = [...this.bySteps(marks)].sort(([first], [second]) => first - second);
    const buttons = steps.map(([step, stepMarks]) => {
      const stepButton = button(step, () => this.openStep(step));
      stepButton.title = `step ${step}\n${tooltip(stepMarks)}`;
      return stepButton;
    });
    const rest = buttons.length > STEPS_SHOWN + 1 ? buttons.splice(STEPS_SHOWN) : [];
    entry.append(...buttons);
    if (rest.length) {
      const more = button(`+${rest.length}`, () => more.replaceWith(...rest));
      more.className = "more";
      entry.append(more);
    }
    for (const mark of marks) {
      if (this.hasStep(mark.step)) continue;
      const where = mark.step === null ? "whole run" : `step ${mark.step}, which this run does not have`;
      entry.append(element("span", "note", `(${where}) ${mark.text}`));
    }
    return entry;
  }

  // Returns a Map from each of the run's steps that has some of these marks, to its marks.
  bySteps(marks) {
    const onSteps = marks.filter((mark) => this.hasStep(mark.step));
    return groupBy(onSteps, (mark) => mark.step);
  }

  // Returns a strip as wide as the timeline, with a sign under each step that the stage marked.
  lane(stageMarks) {
    const lane = inStageColour(element("div", "lane"), stageMarks[0]);
    for (const [step, stepMarks] of this.bySteps(stageMarks)) {
      const sign = element("span", "sign");
      sign.dataset.step = step;
      sign.title = `step ${step}, ${stepMarks[0].source}\n${tooltip(stepMarks)}`;
      sign.style.left = `${(100 * step) / this.run.steps}%`;
      sign.style.width = `calc(${100 / this.run.steps}% - 1px)`;
      sign.addEventListener("click", () => this.openStep(step));
      lane.append(sign);
    }
    return lane;
  }
}
