// Log text reaches the page only through `textContent`, or as SVG that the server built as a tree.
export const $ = (selector, within = document) => within.querySelector(selector);

export function element(tag, className = "", text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

// Returns an element that holds these parts. A string among them becomes text, and a null or false is left out.
export function holding(tag, className, ...parts) {
  const made = element(tag, className);
  made.append(...parts.filter(Boolean));
  return made;
}

export function button(text, onClick, className = "") {
  const made = element("button", className, text);
  made.addEventListener("click", (event) => {
    event.stopPropagation();
    if (event.detail) made.blur(); // After a click with the mouse, Enter is the page's key again.
    onClick(event);
  });
  return made;
}

export function searchBox(placeholder, label) {
  const box = Object.assign(element("input"), { type: "search", placeholder, autocomplete: "off" });
  box.setAttribute("aria-label", label);
  return box;
}

// Gives a menu these options. One that has them already is left alone, since the reader may have it open.
export function setOptions(menu, options) {
  const isSame = options.length === menu.childElementCount && options.every((option, index) => option.isEqualNode(menu.children[index]));
  if (!isSame) menu.replaceChildren(...options);
}

// Returns a link to a route that gives plain text.
export function textLink(text, path) {
  return Object.assign(element("a", "whole", text), { href: `/api/${path}`, target: "_blank" });
}

export function parseSvg(text) {
  return document.adoptNode(new DOMParser().parseFromString(text, "image/svg+xml").documentElement);
}

// Returns the JSON of a route in graphs/viewer/app.py, or throws an error whose message is meant for the reader.
export async function api(path, options) {
  const response = await fetch(`/api/${path}`, options).catch(() => {
    throw new Error("The server does not answer. Start it again with `trajlab serve`.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

export function report(error) {
  Object.assign($("#error"), { hidden: false, textContent: error.message });
}

// Returns a function that waits for a request, and gives undefined if it has been called again meanwhile.
export function onlyLatest() {
  let latest;
  return async (request) => {
    latest = request;
    const answer = await request;
    return request === latest ? answer : undefined;
  };
}

export const inWords = (name) => name.replaceAll("_", " ");
export const dollars = (cost) => `$${cost.toFixed(cost < 0.1 ? 3 : 2)}`;
export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
export const IN_PROGRESS = "in progress"; // the outcome of a run that is still being written
export const badgeClass = (run) => `badge ${run.outcome.replace(" ", "-")}`;
export const attemptOf = (run) => (run.attempt > 1 ? ` #${run.attempt}` : "");
export const systemOf = (run) => run.system + attemptOf(run);
