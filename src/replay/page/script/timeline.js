// The timeline: a row for each lane, and a column for each step that passes the filter.
//
// It shows one stretch of the run at a time, and only the lanes that have a step in it. So it is as quick for a million
// steps as for a hundred.

const COLUMN_PIXELS = 3.5;
const SOURCE_ORDER = ["informer", "queue", "writes to", "manager"];
const BARS = [
  { word: "delay", flag: DELAYED },
  { word: "sync", flag: SYNCING },
  { word: "queue", flag: WAITING },
];
/** The ends of a bar stand for these steps, so they need no mark. */
const SHOWN_BY_BARS = ["queue", "delay", "sync", "done"];

function drawLegend() {
  show("#legend", Object.keys(WORDS).filter((word) => word !== "done").map(wordTag));
  $("#namesakes").hidden = sourcesOfKind("informer").every(({ name, title }) => name === title);
}

function drawTimeline() {
  const stretch = currentStretch();
  const stepsOfLane = Map.groupBy(stretch.steps, (index) => run.laneOfStep[index]);
  const lanesOfSource = Map.groupBy(stepsOfLane.keys(), (lane) => lane.source);
  const sources = SOURCE_ORDER.flatMap(sourcesOfKind).filter((source) => lanesOfSource.has(source));
  const rows = sources.map((source) => {
    // Steps that concern no one key, such as a list, go into the row that names the source.
    const lanes = lanesOfSource.get(source).filter(({ key }) => key !== "");
    const ownLane = source.lanes.get("");
    const name = element("span.name", element("span.dim", source.kind, " "), source.title);
    name.title = sourceInWords(source);
    return [
      row("source", name, ownLane, stepsOfLane.get(ownLane) ?? [], stretch),
      lanes.map((lane) => row("lane", laneName(lane), lane, stepsOfLane.get(lane), stretch)),
    ];
  });
  show(
    "#lanes",
    steplessRow("not as recorded", "differs", stretch),
    steplessRow("failed reads", "failed", stretch),
    rows,
    stretch.steps.length === 0 && element("p.dim", "Nothing matches the filter."),
  );
  $("#lanes").style.setProperty("--cursor", percent(stretch.placeOf(view.position)));
  scrollWithin($("#lanes"), $("#lanes .current"));
  drawStretchLinks(stretch);
}

/** As many of the shown steps as fit, among them the current one. */
function currentStretch() {
  const most = Math.max(40, Math.floor(($("#lanes").clientWidth * 0.72) / COLUMN_PIXELS));
  const from = Math.floor(Math.max(0, lastAtMost(view.steps, view.position)) / most) * most;
  const steps = view.steps.slice(from, from + most);
  return {
    steps,
    before: view.steps[from - 1],
    after: view.steps[from + most],
    /** From 0 at the left edge to 1 at the right. */
    placeOf: (index) => Math.max(0, lastAtMost(steps, index) + 0.5) / Math.max(1, steps.length),
  };
}

function drawStretchLinks({ steps, before, after }) {
  const hidden = run.lanes.length - view.lanes.size;
  show(
    "#stretch",
    before !== undefined && action("◀ earlier", () => select(before)),
    steps.length > 0 && element("span", `steps ${steps[0] + 1} to ${steps.at(-1) + 1}`),
    after !== undefined && action("later ▶", () => select(after)),
    hidden > 0 && element("span", `${count(hidden, "lane")} hidden by the filter`),
  );
}

function laneName({ key }) {
  const isOnlyOne = view.filter === key;
  const name = action(key, () => select(view.position, isOnlyOne ? "" : key));
  name.classList.add("name");
  name.title = isOnlyOne ? "Show all again" : `Show only ${key}`;
  return name;
}

function row(kind, name, lane, steps, stretch) {
  const marks = steps.map((index) => mark(index, stretch));
  const track = element("div.track", view.lanes.has(lane) && bars(lane, stretch), marks);
  // A click beside the marks and bars goes to the nearest step of this lane.
  track.onclick = (event) => {
    if (event.target !== track || steps.length === 0) return;
    const place = event.offsetX / track.clientWidth;
    const distance = (index) => Math.abs(stretch.placeOf(index) - place);
    select(steps.reduce((best, index) => (distance(index) < distance(best) ? index : best)));
  };
  const made = element(`div.${kind}`, name, track);
  made.classList.toggle("current", lane === run.laneOfStep[view.position]);
  return made;
}

/** A missing write or a failed read has no step, and the step next to it may be about something else altogether. */
function steplessRow(title, word, stretch) {
  const marks = [];
  for (const index of stretch.steps) {
    const failure = steplessFailuresAt(index).find((other) => other.word === word);
    if (!failure) continue;
    const made = shape(`span.mark.is-${word}`, index, stretch.placeOf(index));
    made.append(WORDS[word].symbol);
    made.title = failure.text;
    marks.push(made);
  }
  return marks.length > 0 && element("div.source", element(`span.name.is-${word}`, title), element("div.track", marks));
}

/** A bar for each time that the lane's key spent delayed, in a sync, or waiting. */
function bars(lane, stretch) {
  const [first, last] = [stretch.steps[0], stretch.steps.at(-1)];
  const steps = lane.steps.slice(lastAtMost(lane.steps, first - 1) + 1, lastAtMost(lane.steps, last) + 1);
  const made = [];
  for (const { word, flag } of BARS) {
    // A bar that began before this stretch is known by the lane's last step before it.
    let start = queueStateAt(lane, first - 1) & flag ? lane.steps[lastAtMost(lane.steps, first - 1)] : null;
    for (const index of steps) {
      const isOn = run.queueStates[index] & flag;
      if (isOn) {
        start ??= index;
      } else if (start !== null) {
        made.push(bar(word, start, stretch.placeOf(start), stretch.placeOf(index)));
        start = null;
      }
    }
    if (start !== null) made.push(bar(word, start, stretch.placeOf(start), 1));
  }
  return made;
}

function bar(word, start, left, right) {
  const made = shape(`span.bar.is-${word}`, start, left);
  made.style.width = percent(right - left);
  return made;
}

function mark(index, stretch) {
  const word = wordOfMark(index);
  if (SHOWN_BY_BARS.includes(word)) return null;
  const made = shape(`span.mark.is-${word}`, index, stretch.placeOf(index));
  made.append(WORDS[word].symbol);
  return made;
}

function wordOfMark(index) {
  const write = run.writeOfStep.get(index);
  if (write?.difference) return "differs";
  if (write && hasFailed(write)) return "failed";
  return run.phraseOfStep[index].label;
}

/** Something on a track that stands for the step `index`. */
function shape(tagAndClasses, index, left) {
  const { label, sentence } = run.phraseOfStep[index];
  const made = element(tagAndClasses);
  made.style.left = percent(left);
  made.title = `Step ${index + 1}, ${label}: ${sentence}`;
  made.onclick = () => select(index);
  return made;
}

function percent(fraction) {
  return `${(100 * fraction).toFixed(2)}%`;
}
