// What a pane shows besides its graph: the tabs that choose a view, the summary, the transcript and the patch.
import { go, openStep } from "./address.js";
import { $, api, button, element, holding } from "./dom.js";
import { PatchView } from "./patch.js";
import { summaryRows } from "./summary.js";
import { Transcript } from "./transcript.js";

export const VIEWS = { graph: "Graph", transcript: "Transcript", both: "Both", patch: "Patch" };
export const hasGraph = (view) => view === "graph" || view === "both";
export const hasTranscript = (view) => view === "transcript" || view === "both";
export const openView = (view) => go({ view: view === "graph" ? null : view });

export function viewIn(state) {
  const view = Object.hasOwn(VIEWS, state.get("view")) ? state.get("view") : "graph";
  return view === "both" && state.has("versus") ? "transcript" : view; // Two runs leave no room for four columns.
}

export class RunViews {
  constructor(pane) {
    this.pane = pane;
    this.tabs = Object.entries(VIEWS).map(([view, label]) => {
      const tab = button(label, () => openView(view));
      tab.dataset.view = view;
      return tab;
    });
    $(".tools", pane.box).append(holding("span", "views", ...this.tabs));
    this.summary = element("dl", "summary");
    $("header", pane.box).after(this.summary);
    this.body = element("div", "body");
    pane.canvas.before(this.body);
    this.body.append(pane.canvas);
  }

  // Lays the pane out for a view. This comes before loading, since the graph is drawn for the width that it gets.
  arrange(view) {
    this.view = view;
    this.pane.box.dataset.view = view;
    this.pane.canvas.hidden = !hasGraph(view);
    for (const tab of this.tabs) tab.setAttribute("aria-pressed", tab.dataset.view === view);
  }

  async loadSummary(run) {
    if (run !== this.run) {
      this.run = run;
      this.request = api(`runs/${run.id}/summary`);
    }
    const summary = await this.request.catch((error) => {
      this.run = null;
      throw error;
    });
    // It is drawn only if it differs, so that what the reader has unfolded stays so.
    const content = JSON.stringify([run.id, run.outcome, summary]);
    if (run !== this.run || content === this.shownSummary) return;
    this.shownSummary = content;
    this.summary.replaceChildren(...summaryRows(summary, run, (step) => openStep(this.pane, step)));
  }

  // Shows the transcript or the patch, if the view has one. The pane's timeline and marks must be loaded.
  async show(step, findText, isAlone) {
    const { pane, view } = this;
    if (!hasTranscript(view) || this.transcript?.run !== pane.run) this.drop("transcript");
    if (view !== "patch" || this.patch?.run !== pane.run || this.patch.withReference !== isAlone) this.drop("patch");
    if (hasTranscript(view) && !this.transcript) {
      this.transcript = new Transcript(pane, pane.run);
      this.body.append(this.transcript.box);
    }
    if (view === "patch" && !this.patch) {
      this.patch = new PatchView(pane, pane.run, isAlone);
      this.body.append(this.patch.box);
    }
    await Promise.all([this.transcript?.show(step, findText), this.patch?.ready]);
  }

  drop(name) {
    this[name]?.box.remove();
    this[name] = null;
  }
}
