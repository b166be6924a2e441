// Notices when stages have run again in the output folder, and fits the new list of runs to the one on show.
import { api } from "./dom.js";

const POLL_DELAY = 1000; // milliseconds

// Calls `changed` whenever the folder differs from `edition`, and waits for it before it looks again.
export function follow(edition, changed) {
  async function look() {
    try {
      const latest = document.hidden ? edition : (await api("edition")).edition;
      if (latest !== edition) await changed();
      edition = latest;
    } catch (error) {
      // The server may be stopped, or a stage may be replacing its files. The page stays, and the next look tries again.
      console.warn(`The page could not follow the output folder: ${error.message}`);
    }
    setTimeout(look, POLL_DELAY);
  }
  setTimeout(look, POLL_DELAY);
}

// A run gets another id when it finishes. Its successor is the run of its task that has newly appeared.
function successorOf(run, arrivals) {
  const candidates = arrivals.filter((other) => other.task === run.task && other.system === run.system);
  return candidates.find((other) => other.attempt === run.attempt) ?? (candidates.length === 1 ? candidates[0] : undefined);
}

// Returns the fresh rows by id, and those of the `shown` rows that have changed. The parts of the page know their run by
// its row, so a shown row is filled anew and not replaced. One that has gone is kept, since its log may be half written.
export function merge(known, freshRows, shown) {
  const runs = new Map(freshRows.map((run) => [run.id, run]));
  const arrivals = freshRows.filter((run) => !known.has(run.id));
  const changed = new Set();
  const gone = new Set();
  for (const run of shown) {
    const fresh = runs.get(run.id) ?? successorOf(run, arrivals);
    if (!fresh) gone.add(run);
    else if (JSON.stringify(fresh) !== JSON.stringify(run)) {
      delete run.digest; // Only a run in progress has one.
      changed.add(Object.assign(run, fresh));
    }
    runs.set(run.id, run);
  }
  return { runs, changed, gone };
}

// Returns a function that scrolls these boxes back to where they are now. Each is found anew, as it may be rebuilt.
export function rememberScrolling(finders) {
  const places = finders.map((find) => [find()?.scrollLeft ?? 0, find()?.scrollTop ?? 0]);
  return () => finders.forEach((find, index) => find()?.scrollTo(...places[index]));
}
