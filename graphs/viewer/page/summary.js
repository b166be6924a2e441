// The lines at the top of a run: how it ended and what it cost, its diagnosis, its failing tests, and any doubts.
import { IN_PROGRESS, button, count, dollars, element, holding, inWords } from "./dom.js";

const compact = new Intl.NumberFormat("en", { notation: "compact" }).format;

function duration(seconds) {
  if (seconds < 120) return `${Math.round(seconds)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

function row(label, className, ...parts) {
  return [element("dt", "", label), holding("dd", className, ...parts)];
}

function ending(summary) {
  const facts = {
    "exit status": summary.exit_status,
    cost: summary.cost !== null && dollars(summary.cost),
    time: summary.seconds !== null && duration(summary.seconds),
  };
  const known = Object.values(facts).filter(Boolean);
  if (summary.input_tokens !== null) known.push(`${compact(summary.input_tokens)} tokens read`);
  const missing = Object.keys(facts).filter((name) => !facts[name]);
  const lacking = missing.length > 0 && element("span", "note", `(${missing.join(", ")} not logged)`);
  const line = row("Ended", "ending", known.join(" · "), " ", lacking);
  line[1].title = line[1].textContent;
  return line;
}

function soFar({ cost }) {
  const spent = cost === null ? "" : `${dollars(cost)} spent. `;
  return `${spent}Its log is still being written, and it counts in no result yet.`;
}

function diagnosis({ cause, words, step, evidence, basis }, openStep) {
  const sentence = words ? `The agent ${words}.` : `${inWords(cause)}.`;
  const heading = holding("summary", "", step !== null && button(`step ${step}`, () => openStep(step)));
  heading.append(element("strong", "", cause === "unknown" ? "No cause was found." : sentence), " ", element("span", "note preview", evidence));
  const grounds = element("p", "", basis ? `${evidence} It rests on: ${basis}.` : evidence);
  return row("Cause", "diagnosis", holding("details", "", heading, grounds));
}

function tests(groups) {
  const sentences = groups.map(({ failed, total, words }) => `${failed} of ${count(total, "test")} ${words}`.trim());
  const heading = holding("summary", "", `${sentences.join(", and ")}: `, element("span", "note preview", groups[0].names[0]));
  const list = element("ul");
  for (const { failed, names } of groups) {
    list.append(...names.map((name) => element("li", "", name)));
    if (failed > names.length) list.append(element("li", "", `and ${failed - names.length} more`));
  }
  return row("Fails", "tests", holding("details", "", heading, list));
}

// Returns the terms and descriptions for a <dl>. `run` is the run's row in the list.
export function summaryRows(summary, run, openStep) {
  const isUnfinished = run.outcome === IN_PROGRESS;
  const rows = isUnfinished ? row("So far", "ending", soFar(summary)) : ending(summary);
  if (summary.diagnosis) rows.push(...diagnosis(summary.diagnosis, openStep));
  if (summary.tests.length) rows.push(...tests(summary.tests));
  if (summary.breakdown) rows.push(...row("Grader", "", summary.breakdown));
  if (run.outcome === "unresolved" && !summary.lists_tests) {
    const why = summary.has_grading ? "Its report names no tests." : "Load the logs into an output folder to see which tests.";
    rows.push(...row("Fails", "", element("span", "note", why)));
  }
  // The checks of a reading expect a whole log.
  for (const doubt of isUnfinished ? [] : summary.doubts) rows.push(...row("In doubt", "doubt", doubt));
  return rows;
}
