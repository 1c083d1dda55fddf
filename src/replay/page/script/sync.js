// One sync: how it ended, why it ran, what it could read and what it wrote.

const WRITES_SHOWN = 50;

function drawSync() {
  const [title, content] = syncOrWriteAt(view.position);
  const failures = steplessFailuresAt(view.position);
  if (failures.length > 0) {
    show("#sync-title", "What went wrong just after this step");
    show("#sync", describeSteplessFailures(failures), part(title, content));
  } else {
    show("#sync-title", title);
    show("#sync", content);
  }
  $("#sync").scrollTop = 0;
  scrollWithin($("#sync"), $("#sync .write.current"));
}

/** On a phone, the lists of writes and failures are far below the sync. */
function scrollToSync() {
  if ($("#sync-title").getBoundingClientRect().top < 0) scrollTo(0, $("#now").offsetTop - $("nav").offsetHeight);
}

/** A title, and what goes under it. */
function syncOrWriteAt(index) {
  const write = run.writeOfStep.get(index);
  if (write && !syncAround(index)) return ["A write outside any sync", describeWrite(write)];
  const [title, sync] = syncToShow(index);
  return [title, sync ? describeSync(sync) : element("p.dim", "There is no sync to show.")];
}

/** The sync that the step is a part of, or else the one that it is most likely to lead to. */
function syncToShow(index) {
  const current = isShown(index) && syncAround(index);
  if (current) return ["This sync", current];
  const lane = run.laneOfStep[index];
  const nextOfLane = view.lanes.has(lane) && nearestSync(lane.steps, index, 1);
  const next = nextOfLane || nearestSync(view.steps, index, 1);
  return next ? ["The next sync", next] : ["The last sync", nearestSync(view.steps, index, -1)];
}

function describeSync(sync) {
  const { lane, first, done } = sync;
  const took = done ? `, took ${durationInWords(done.at - first.at)}` : "";
  const name = action(`${lane.source.title} ${lane.key}`, () => reveal(first.index));
  const causes = sync.causes.map(({ text, object }) => element("li", object ? objectLink(object, text) : text));
  const seen = objectsSeenBy(sync).map((object) => element("li", objectLink(object)));
  const notes = sync.steps.filter(({ stage }) => stage === "note").map(({ detail }) => element("li", detail));
  const writes = writesOf(sync);
  const differing = writes.filter(({ difference }) => difference);
  const others = writes.filter(({ difference }) => !difference);
  const when = element("span.dim", ` at ${timeInWords(first.at)}${took} `);
  return [
    element("p.sentence", element("b", name), when, endingTag(sync)),
    sync.failure && describeFailedSync(sync),
    differing.length > 0 && part("Where it differs from the recording", describeWrites(differing)),
    part("Why it ran", element("ul", causes)),
    seen.length > 0 && part("In the store when it began", element("ul", seen)),
    differing.length === 0 && part("What it wrote", describeWrites(writes)),
    differing.length > 0 && others.length > 0 && part("What else it wrote", describeWrites(others)),
    notes.length > 0 && part("What it logged", element("ul", notes)),
  ];
}

function part(title, content) {
  return [element("h3", title), content];
}

function endingTag(sync) {
  if (sync.failure) return element("span.result.bad", "failed");
  if (writesOf(sync).some(({ difference }) => difference)) return element("span.result.bad", "differs");
  // See `SET_ASIDE` in `telemetry/trace.rs`, and `instruments/current_sync.rs`.
  const hasNote = (start) => sync.steps.some(({ stage, detail }) => stage === "note" && detail.startsWith(start));
  if (hasNote("set aside: ")) return element("span.result", "set aside");
  if (hasNote("cut off: ") || !sync.done) return element("span.result", "not finished");
  return element("span.result.good", "succeeded");
}

function describeWrites(writes) {
  if (writes.length === 0) return element("p.dim", "Nothing.");
  // Of very many writes, the current one must be among those that are shown.
  const from = Math.max(0, lastAtMost(writes, view.position, ({ step }) => step) - WRITES_SHOWN + 1);
  const shown = writes.slice(from, from + WRITES_SHOWN).map((write) => {
    const description = describeWrite(write);
    description.classList.toggle("current", write.step === view.position);
    return description;
  });
  return [shown, andMore(writes.length - shown.length)];
}

function describeFailedSync(sync) {
  const { detail, stage } = sync.failure;
  if (stage === "drop") {
    const consequence = isFatal(detail) ? "This stops the whole process." : "It will not be retried.";
    return [element("p.bad", detail), element("p", consequence)];
  }
  // See `instruments/diagnosis.rs`.
  const [, retry, delay, error] = detail.match(/^retry (\d+) in (\S+): (.*)$/s);
  return [element("p.bad", error), element("p", `Retry ${retry} was set for ${delay} later. `, whatFollowed(sync))];
}

/** A retry seldom comes after exactly its delay. An event can bring it forward, and a busy process holds it up. */
function whatFollowed({ lane, failure }) {
  const next = nearestSync(lane.steps, failure.index, 1);
  if (!next) return "The recording ends before that.";
  const pause = durationInWords(next.first.at - failure.at);
  const again = action(`ran again after ${pause}`, () => reveal(next.first.index));
  if (queueStateAt(lane, failure.index) & WAITING) {
    return ["But the key had been queued again during this sync, so it did not wait for the retry. It ", again, "."];
  }
  const causes = next.first.detail;
  if (causes === "its delay ran out") return ["The key waited for that, then for a worker, and ", again, "."];
  return ["The key ", again, ` because: ${causes}.`];
}
