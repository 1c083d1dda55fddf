// Finds syncs among the steps. A sync is the steps of one lane from `sync` to `done`.

/** The sync that begins with the step `start`. It has no `done` if the recording ended first. */
function syncFrom(start) {
  const lane = run.laneOfStep[start];
  const steps = [];
  for (let place = lastAtMost(lane.steps, start); place < lane.steps.length; place++) {
    steps.push(stepAt(lane.steps[place]));
    if (steps.at(-1).stage === "done") break;
  }
  return {
    lane,
    steps,
    first: steps[0],
    done: steps.find(({ stage }) => stage === "done"),
    failure: steps.find(({ stage }) => stage === "backoff" || stage === "drop"),
    causes: steps[0].detail.split("; ").map(readCause),
  };
}

/** A cause that is an event names its object, as in `nodes c added at version 211`. See `instruments/cause.rs`. */
function readCause(text) {
  const [, informer, key, version] = text.match(/^(.+) (\S+) \w+ at version (\S+)$/) ?? [];
  return { text, object: informer ? { resource: resourceOfInformer(informer), key, version } : null };
}

/** The nearest sync among `steps` that begins after the step `index`, or with a `direction` of -1, at or before it. */
function nearestSync(steps, index, direction) {
  let place = lastAtMost(steps, index) + (direction > 0 ? 1 : 0);
  while (place >= 0 && place < steps.length) {
    if (stageAt(steps[place]) === "sync") return syncFrom(steps[place]);
    place += direction;
  }
  return null;
}

/** The sync of which the step `index` is a part, if any. */
function syncAround(index) {
  const isInSync = run.queueStates[index] & SYNCING || stageAt(index) === "done";
  return isInSync ? nearestSync(run.laneOfStep[index].steps, index, -1) : null;
}

function writesOf(sync) {
  return sync.steps.map(({ index }) => run.writeOfStep.get(index)).filter(Boolean);
}

/** What the stores held when a sync began, of the objects that it is named after, was caused by or wrote to. */
function objectsSeenBy(sync) {
  const written = writesOf(sync).map(({ target }) => target);
  const others = [...sync.causes.map(({ object }) => object), ...written].filter(Boolean);
  const seen = new Map();
  for (const informer of sourcesOfKind("informer")) {
    const resource = resourceOfInformer(informer.name);
    const otherKeys = others.filter((object) => object.resource === resource).map(({ key }) => key);
    for (const key of [sync.lane.key, ...otherKeys]) {
      const lane = informer.lanes.get(key);
      const version = lane ? storedVersionAt(lane, sync.first.index) : null;
      if (version !== null) seen.set(`${resource} ${key} ${version}`, { resource, key, version });
    }
  }
  return [...seen.values()];
}
