// The steps of the run, and what the stores and queues held after each.
//
// A source is an informer, a queue or the manager. A lane is one key of one source. A step is known by its index.
// There can be a million steps, so they stay in flat lists, and `stepAt` makes an object of one when it is needed.

/** The fields of `PageData` in `mod.rs`, and those that `readRun` and `readOutcomes` add. */
let run;

/** The state of a key in a queue is a sum of these. client-go calls the first two `dirty` and `processing`. */
const WAITING = 1;
const SYNCING = 2;
const DELAYED = 4;

function readRun(data) {
  const table = data.steps;
  run = { ...data, length: table.phraseNumbers.length, sources: new Map() };
  run.microseconds = addUp(table.microseconds);
  run.lines = addUp(table.lines);
  for (const phrase of table.phrases) {
    // This is the only stage that holds a value, and so it is not a string.
    if (phrase.stage.stopped) phrase.stage = "stopped";
  }
  run.phraseOfStep = table.phraseNumbers.map((number) => table.phrases[number]);

  const lanes = table.lanes.map(({ source, instance, key }) => laneOf(sourceNamed(source, instance), key));
  run.laneOfStep = Array.from(addUp(table.laneNumbers), (number) => lanes[number]);
  moveWritesOutsideSyncs();
  run.laneOfStep.forEach((lane, index) => lane.steps.push(index));
  numberNamesakes();
  run.lanes = [...run.sources.values()].flatMap((source) => [...source.lanes.values()]);
  run.lanes = run.lanes.filter((lane) => lane.steps.length > 0);
  followStates();
}

/** Only informers have an instance number, and the manager has no name. */
function sourceNamed(name, instance, kind = instance ? "informer" : name ? "queue" : "manager") {
  const id = `${kind} ${instance} ${name}`;
  if (!run.sources.has(id)) run.sources.set(id, { kind, name, title: name, lanes: new Map() });
  return run.sources.get(id);
}

function laneOf(source, key) {
  if (!source.lanes.has(key)) source.lanes.set(key, { source, key, steps: [] });
  return source.lanes.get(key);
}

/** A write that no sync made, such as that of a Kubernetes Event, gets a lane named after its object. */
function moveWritesOutsideSyncs() {
  for (const { step, target } of run.writes) {
    if (run.laneOfStep[step].source.kind === "manager" && target) {
      run.laneOfStep[step] = laneOf(sourceNamed(target.resource, 0, "writes to"), target.key);
    }
  }
}

/** Two controllers that read Nodes into different Rust types each have an informer named `nodes`. */
function numberNamesakes() {
  const informers = sourcesOfKind("informer");
  for (const informer of informers) {
    const namesakes = informers.filter(({ name }) => name === informer.name);
    if (namesakes.length > 1) informer.title = `${informer.name} #${namesakes.indexOf(informer) + 1}`;
  }
}

function sourcesOfKind(kind) {
  return [...run.sources.values()].filter((source) => source.kind === kind);
}

/** Notes for each step the state in which it leaves its own lane. */
function followStates() {
  run.queueStates = new Uint8Array(run.length);
  run.storingSteps = new Int32Array(run.length);
  for (const lane of run.lanes) {
    let state = 0;
    let storingStep = -1;
    for (const index of lane.steps) {
      const stage = stageAt(index);
      if (stage === "stored") storingStep = index;
      if (stage === "removed") storingStep = -1;
      state = nextQueueState(state, stage);
      run.queueStates[index] = state;
      run.storingSteps[index] = storingStep;
    }
  }
}

function nextQueueState(state, stage) {
  if (stage === "queued" || stage === "held") return state | WAITING;
  if (stage === "sync") return (state & ~WAITING) | SYNCING;
  if (stage === "done") return state & ~SYNCING;
  if (stage === "delayed") return state | DELAYED;
  if (stage === "due") return state & ~DELAYED;
  return state;
}

function stageAt(index) {
  return run.phraseOfStep[index].stage;
}

function stepAt(index) {
  const at = run.microseconds[index] / 1e6;
  return { index, at, line: run.lines[index], lane: run.laneOfStep[index], ...run.phraseOfStep[index] };
}

/** The state of the lane's key in its queue, after the step `index`. */
function queueStateAt(lane, index) {
  const place = lastAtMost(lane.steps, index);
  return place < 0 ? 0 : run.queueStates[lane.steps[place]];
}

/** The version of the lane's object in its store, after the step `index`. `null` if the store does not have it. */
function storedVersionAt(lane, index) {
  const place = lastAtMost(lane.steps, index);
  const storingStep = place < 0 ? -1 : run.storingSteps[lane.steps[place]];
  return storingStep < 0 ? null : run.phraseOfStep[storingStep].detail;
}

/** `pods[spec.nodeName=a]` watches the resource `pods`. */
function resourceOfInformer(name) {
  return name.split("[")[0];
}

function sourceInWords({ kind, title }) {
  return `${kind} ${title}`.trim();
}
