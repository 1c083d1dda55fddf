// What the reader has chosen: a step and a filter. Both are kept in the link, as in `#46&filter=c`.

const view = {
  /** The index of the current step. People count from 1, so the page and the link show one more. */
  position: 0,
  filter: null,
  /** The lanes, steps, writes and failures that pass the filter. */
  lanes: new Set(),
  steps: [],
  writes: [],
  failures: [],
  /** Called after each change. */
  onChange: () => {},
};

/** Browsers limit how often a page may change its link, and a held arrow key would go past that limit. */
const LINK_DELAY_MS = 100;
let linkTimer;

function select(position, filter = view.filter) {
  view.position = Math.max(0, Math.min(run.length - 1, position));
  if (filter !== view.filter) applyFilter(filter);
  view.onChange();
  clearTimeout(linkTimer);
  linkTimer = setTimeout(writeLink, LINK_DELAY_MS);
}

/** Goes to a step, and clears the filter if that hides the step. */
function reveal(index) {
  select(index, isShown(index) ? view.filter : "");
}

function isShown(index) {
  return view.steps[lastAtMost(view.steps, index)] === index;
}

function applyFilter(filter) {
  const passes = matcherFor(filter.trim());
  const isAboutMatch = ({ target }) => Boolean(target) && passes(target.key, target.resource);
  view.filter = filter;
  view.lanes = new Set(run.lanes.filter((lane) => passes(lane.key, lane.source.name)));
  view.writes = run.writes.filter((write) => view.lanes.has(run.laneOfStep[write.step]) || isAboutMatch(write));

  // A sync of another key may write to the object, and a write to it may be missing. Those steps are shown too.
  const extraSteps = new Set([...view.writes, ...run.differences.filter(isAboutMatch)].map(({ step }) => step));
  view.steps = [];
  run.laneOfStep.forEach((lane, index) => {
    if (view.lanes.has(lane) || extraSteps.has(index)) view.steps.push(index);
  });
  view.failures = run.failures.filter(({ step }) => isShown(step));
}

/** A whole name wins over a part of one. So `c` means the Node `c`, and not all that has a c in it. */
function matcherFor(text) {
  if (text === "") return () => true;
  const isWholeKey = (key) => key === text || key.endsWith(`/${text}`);
  const isWholeSource = (_key, source) => source === text || resourceOfInformer(source) === text;
  for (const matcher of [isWholeKey, isWholeSource]) {
    if (run.lanes.some((lane) => matcher(lane.key, lane.source.name))) return matcher;
  }
  const part = text.toLowerCase();
  return (key) => key.toLowerCase().includes(part);
}

/** Goes to the next shown step that is wanted. `direction` is 1 or -1. */
function seek(direction, isWanted = () => true) {
  let place = direction > 0 ? lastAtMost(view.steps, view.position) + 1 : lastAtMost(view.steps, view.position - 1);
  while (place >= 0 && place < view.steps.length) {
    if (isWanted(view.steps[place])) return select(view.steps[place]);
    place += direction;
  }
}

/** A link that names only a step leaves the filter as it is. */
function followLink(url) {
  const link = new URL(url).hash.slice(1);
  const step = Number.parseInt(link, 10) || 1;
  select(step - 1, new URLSearchParams(link).get("filter") ?? view.filter ?? "");
}

function writeLink() {
  const filter = view.filter ? `&${new URLSearchParams({ filter: view.filter })}` : "";
  history.replaceState(null, "", `#${view.position + 1}${filter}`);
}

/** A line that owns up to what the filter hides, if it hides anything. */
function hiddenByFilter(number) {
  return number > 0 && element("p.dim", `${number.toLocaleString("en")} hidden by the filter`);
}
