// Ties the page together: `render` makes every part of it match the address.
import { UNSELECTED, address, go, linkTo, numberIn, openStep } from "./address.js";
import { Detail } from "./detail.js";
import { $, api, element, parseSvg, report } from "./dom.js";
import { Filters, byTask } from "./filters.js";
import { follow, merge, rememberScrolling } from "./following.js";
import { Pane } from "./graph_renderer.js";
import { closePanel, listenToKeys } from "./keys.js";
import { Labelling } from "./labelling.js";
import { RunMarks, showProblems } from "./marks.js";
import { forgetParting, showParting } from "./parting.js";
import { RunList } from "./run_list.js";
import { RunViews, hasGraph, hasTranscript, viewIn } from "./run_views.js";

const ROOM_FOR_PANEL = 1300; // In a window this wide the panel starts open, so that the first click does not move the graph.
const RESIZE_DELAY = 150; // The graph is drawn again once the width has not changed for this many milliseconds.

const toggles = [...document.querySelectorAll("#toggles input")];
const panes = [];
let library, runs, filters, list, detail, labelling, rendering;
let listed; // the list of runs as the server last gave it, in JSON
const outdated = new Set(); // the shown runs that have changed, until the page has drawn them anew
let renders = 0; // This counts the calls of `show`, so that a slow one can see that a newer one has begun.

const activePane = () => panes[Number(address().get("side"))] ?? panes[0];

// A run that the search of all text has found opens in its transcript, at the first match.
function openRun(run) {
  const state = address();
  const changes = { run, versus: null, ...UNSELECTED, item: null, step: state.get("step") === "none" ? "none" : null };
  const hit = filters.search.hits.get(run);
  if (hit) Object.assign(changes, { step: hit.step, find: state.get("text") });
  if (hit && !hasTranscript(viewIn(state))) changes.view = "transcript";
  go(changes);
}

function openFirstRun() {
  const item = labelling?.waitingAfter(-1) ?? -1;
  if (item >= 0) go({ view: address().get("view") ?? "transcript", ...labelling.addressOf(item) });
  else if (list.runs.length) openRun((list.matching[0] ?? list.runs[0]).id);
}

function openNeighbour(by) {
  const neighbour = list.neighbour(by);
  if (neighbour) openRun(neighbour.id);
}

function openTask(pane) {
  openStep(pane, "task");
  pane.views.transcript?.reveal(0).catch(report); // The address may be unchanged although the reader has scrolled.
}

function setPanes(number) {
  const handlers = {
    step: openStep,
    task: openTask,
    versus: (id) => go({ versus: id || null, ...UNSELECTED }),
  };
  while (panes.length > number) panes.pop().box.remove();
  while (panes.length < number) {
    const pane = new Pane(panes.length, library.colours, handlers);
    pane.marks = new RunMarks(pane.timeline, (step) => openStep(pane, step));
    pane.views = new RunViews(pane);
    panes.push(pane);
    $("#panes").append(pane.box);
    if (number > 1) for (const each of panes) each.marks.list.open = false; // Two lists would leave little room.
  }
}

// Returns the run that the address names, and the one that it is compared with, if any.
function runsToShow(state) {
  const names = ["run", "versus"].filter((name) => state.has(name));
  const shown = names.map((name) => runs.get(state.get(name)));
  if (shown.includes(undefined)) {
    setPanes(0);
    detail.box.hidden = true;
    $("#parting").hidden = true;
    throw new Error("This link names a run that is not here. Choose one from the list.");
  }
  return shown;
}

// Sets the check boxes from the address, and returns them as the graph's route takes them.
function applyToggles(state) {
  const settings = {};
  for (const box of toggles) {
    box.checked = state.has(box.name) ? state.get(box.name) === "1" : box.defaultChecked;
    settings[box.name] = Number(box.checked);
  }
  return settings;
}

// A transcript shows the task and every step itself, so it needs no panel.
function showsPanel(state, view) {
  if (hasTranscript(view)) return false;
  if (state.has("step")) return state.get("step") === "task" || numberIn(state, "step") !== null;
  return view === "graph" && !state.has("versus") && innerWidth >= ROOM_FOR_PANEL;
}

async function loadPanes(shown, settings) {
  const otherRuns = list.runs.filter((run) => run.task === shown[0].task && run !== shown[0]);
  const legendWidth = Math.floor($("main").clientWidth / 100) * 100; // rounded, so that a small resize fetches nothing
  const requests = [];
  for (const pane of panes) {
    const run = shown[pane.index];
    const hasCompareMenu = pane === panes.at(-1);
    pane.describe(run, hasCompareMenu ? otherRuns : [], shown[1]?.id);
    requests.push(pane.load(run, settings, legendWidth), pane.marks.load(run), pane.views.loadSummary(run));
  }
  await Promise.all(requests);
}

// Shows each pane's transcript or patch. Two transcripts open where the runs part, and then each keeps its own place.
function showViews(state, step, partingSteps) {
  const shown = panes.map((pane) => {
    const isChosen = pane === activePane() && state.has("step");
    const kept = pane.views.transcript?.run === pane.run && pane.comparedIn === state.get("versus");
    const otherwise = kept && panes.length > 1 ? pane.views.transcript.step : partingSteps[pane.index];
    pane.comparedIn = state.get("versus");
    return pane.views.show((isChosen ? step : otherwise) ?? null, state.get("find") ?? "", panes.length === 1);
  });
  return Promise.all(shown);
}

async function showDetail(pane, step, state) {
  if (step === null) await detail.showTask(pane.run);
  else await detail.showStep(pane, step, numberIn(state, "node"), (visit, index) => openStep(pane, visit, index));
}

async function show() {
  renders += 1;
  const turn = renders;
  const state = address();
  $("#error").hidden = true;
  list.update(state);
  if (!state.has("run")) return openFirstRun();
  const shown = runsToShow(state);
  const step = numberIn(state, "step");
  const view = viewIn(state);
  document.title = `${shown[0].task} · trajlab`;
  list.mark(shown[0].id);
  labelling?.draw();
  setPanes(shown.length);
  for (const pane of panes) pane.views.arrange(view);
  detail.box.hidden = !showsPanel(state, view);
  $("#parting").hidden = shown.length < 2;
  $("#legend").hidden = !hasGraph(view);
  await loadPanes(shown, applyToggles(state));
  if (turn !== renders) return undefined;
  const active = activePane();
  if (active.graph.legend) $("#legend").replaceChildren(parseSvg(active.graph.legend));
  for (const pane of panes) {
    pane.box.classList.toggle("active", pane === active);
    pane.select(pane === active ? step : null);
  }
  const partingSteps = shown.length > 1 ? await showParting(panes, step === null ? null : active) : [];
  if (turn !== renders) return undefined;
  if (shown.length === 1) active.mark("parts", null);
  await showViews(state, step, partingSteps);
  if (turn !== renders) return undefined;
  if (step !== null && step >= active.run.steps) {
    detail.box.hidden = true;
    const itsSteps = active.run.steps ? `its steps are 0 to ${active.run.steps - 1}` : "it has none";
    throw new Error(`This run has no step ${step}: ${itsSteps}.`);
  }
  return detail.box.hidden ? undefined : showDetail(active, step, state);
}

async function render() {
  const turn = renders + 1;
  document.body.setAttribute("aria-busy", true);
  rendering = show().catch(report);
  await rendering;
  if (turn === renders) document.body.setAttribute("aria-busy", false);
}

function changeToggle(box) {
  const value = box.checked === box.defaultChecked ? null : Number(box.checked);
  go({ [box.name]: value, node: null }); // Nodes are numbered anew when a toggle changes.
}

function renderOnResize() {
  let width = $("main").clientWidth;
  let timer;
  new ResizeObserver(() => {
    if (width === $("main").clientWidth) return;
    width = $("main").clientWidth;
    clearTimeout(timer);
    timer = setTimeout(render, RESIZE_DELAY);
  }).observe($("main"));
}

async function offerMarks() {
  try {
    filters.offerMarks(await api("marks"));
  } catch (error) {
    showProblems([error.message]);
  }
}

// After a label, the server may give out marks that it held back, so all that can show them is fetched again.
function showRevealed() {
  setPanes(0);
  detail.forget();
  return Promise.all([render(), offerMarks()]);
}

// Fetches again what a pane shows, and leaves the reader where they are.
async function refreshPane(pane, hasChanged) {
  pane.marks.run = null;
  pane.views.run = null;
  await Promise.all([pane.marks.load(pane.run), pane.views.loadSummary(pane.run)]);
  if (hasChanged) {
    pane.path = null;
    pane.views.drop("patch");
    forgetParting();
  }
}

// Takes over the folder's runs and marks as they are now.
async function catchUp() {
  const [fresh, marks] = await Promise.all([api("runs"), api("marks")]);
  await rendering;
  const shown = ["run", "versus"].map((name) => [name, runs.get(address().get(name))]).filter(([, run]) => run);
  const merged = merge(runs, fresh.runs, shown.map(([, run]) => run));
  const hasOtherRuns = JSON.stringify(fresh.runs) !== listed;
  listed = JSON.stringify(fresh.runs);
  runs = merged.runs;
  for (const run of merged.changed) outdated.add(run);
  // A run that has finished has another id. For the reader it is the same run, so the history gets no entry.
  history.replaceState(null, "", linkTo(Object.fromEntries(shown.map(([name, run]) => [name, run.id]))));
  list.current = shown[0]?.[1].id;
  list.runs = [...runs.values()].filter((run) => !merged.gone.has(run)).sort(byTask);
  filters.offerRuns(list.runs);
  if (hasOtherRuns) filters.search.again(list.runs.length);
  filters.offerMarks(marks);
  $("#synthetic").hidden = !fresh.synthetic;
  showWarnings(fresh.warnings);
  if (merged.gone.size) return; // What is on show stays, until the run is back or the reader opens another.

  const place = location.hash;
  const finders = panes.flatMap((pane) => [() => pane.canvas, () => pane.views.patch?.box]);
  const scrollBack = rememberScrolling([...finders, () => $("#detail-body")]);
  await Promise.all(panes.filter((pane) => pane.run).map((pane) => refreshPane(pane, outdated.has(pane.run))));
  if (outdated.size) detail.forget();
  if (outdated.size || !panes.length || !$("#error").hidden) {
    await render();
    if (place === location.hash) scrollBack();
  }
  await Promise.all(panes.map((pane) => pane.views.transcript?.refresh()));
  outdated.clear();
}

function showWarnings(warnings) {
  $("#warnings")?.remove();
  if (!warnings.length) return;
  const notice = Object.assign(element("div"), { id: "warnings", role: "status" });
  notice.append(...warnings.map((warning) => element("p", "", warning)));
  $("main").prepend(notice);
}

// The parts that the scripts build bring their own styles, so that a user's edited template need not name them.
function addStyles(name) {
  const link = Object.assign(element("link"), { rel: "stylesheet", href: `/static/${name}.css` });
  document.head.append(link);
  return new Promise((resolve, reject) => {
    link.addEventListener("load", resolve);
    link.addEventListener("error", () => reject(new Error(`${name}.css could not be loaded. Reload the page.`)));
  });
}

async function start() {
  [library] = await Promise.all([api("runs"), ...["marks", "reading", "labelling"].map(addStyles)]);
  listed = JSON.stringify(library.runs);
  runs = new Map(library.runs.map((run) => [run.id, run]));
  filters = new Filters(library.runs, () => list.update(address()));
  list = new RunList(library.runs.sort(byTask), library.skipped, filters, openRun);
  detail = new Detail(closePanel);
  if (library.labelling) labelling = new Labelling(await api("labels"), showRevealed);
  $("#synthetic").hidden = !library.synthetic;
  showWarnings(library.warnings);
  for (const box of toggles) box.addEventListener("change", () => changeToggle(box));
  for (const event of ["popstate", "address"]) addEventListener(event, render);
  listenToKeys({ activePane, openNeighbour, rendered: () => rendering, labelKey: (event) => labelling?.action(event) });
  renderOnResize();
  // A link that filters by mark or cause can choose its first run only once the marks are there.
  const marksOffered = offerMarks();
  if (address().has("mark") || address().has("cause")) await marksOffered;
  await Promise.all([render(), marksOffered]);
  if (library.edition) follow(library.edition, catchUp);
}

start().catch(report);
