// The line above two runs: where they part, and which files their solutions change.
import { UNSELECTED, go, openStep } from "./address.js";
import { $, api, button, count, element, holding } from "./dom.js";

const FILES_NAMED = 3;
const SIDES = ["left", "right"];
let comparison; // the pair of runs that was asked for last

// Makes the next comparison be fetched again, since one of its runs has grown.
export function forgetParting() {
  comparison = undefined;
}

function fileNames(paths) {
  const names = paths.slice(0, FILES_NAMED).map((path) => path.split("/").at(-1));
  const more = paths.length > FILES_NAMED ? ` +${paths.length - FILES_NAMED}` : "";
  return Object.assign(element("span", "", names.join(", ") + more), { title: paths.join("\n") });
}

// Returns one run's first edit or call that the other lacks.
function difference(pane, { by, steps, calls }) {
  const step = steps[pane.index];
  const text = calls[pane.index];
  const side = SIDES[pane.index];
  if (!text) return element("span", "", `The ${side} run has no ${by === "edit" ? "lasting edit" : by} that the other lacks.`);
  const link = step !== null && button(`${side} step ${step}`, () => openStep(pane, step));
  return holding("span", "", link, Object.assign(element("code", "", text), { title: text }));
}

function partingLine(parting, panes) {
  const differs = parting.calls.some(Boolean);
  const opening = differs ? `First differing ${parting.by}.` : `No ${parting.by} differs, as far as the logs show.`;
  const parts = [button("Stop comparing", () => go({ versus: null, ...UNSELECTED })), element("strong", "", opening)];
  const sides = { both: "Both patch", first: "Only the left patches", second: "Only the right patches" };
  for (const [side, words] of Object.entries(sides)) {
    if (parting.patched[side].length) parts.push(` ${words} `, fileNames(parting.patched[side]), ".");
  }
  if (parting.shared) parts.push(` They begin with the same ${count(parting.shared, "action")}.`);
  if (differs) parts.push(holding("span", "calls", ...panes.map((pane) => difference(pane, parting))));
  return parts;
}

// Draws the line, marks the two steps, and returns them. Each graph but `chosenPane`'s is scrolled to its step.
export async function showParting(panes, chosenPane) {
  const path = `runs/${panes[0].run.id}/versus/${panes[1].run.id}`;
  if (comparison?.path !== path) comparison = { path, request: api(path) };
  const asked = comparison;
  const parting = await asked.request;
  if (asked !== comparison || panes.length < 2) return [];
  $("#parting").replaceChildren(...partingLine(parting, panes));
  for (const pane of panes) {
    pane.mark("parts", parting.steps[pane.index]);
    if (pane !== chosenPane && pane.partingRevealedIn !== pane.graph) pane.reveal(parting.steps[pane.index], "nearest");
    pane.partingRevealedIn = pane.graph;
  }
  return parting.steps;
}
