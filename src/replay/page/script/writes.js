// A write with its result, a difference from the recording, and the list of all writes.

/** A list shows this many entries on either side of the current step. */
const NEIGHBOURS_SHOWN = 25;

const DIFFERENCE_MEANINGS = {
  different: "The replay wrote something other than what the recorded process wrote.",
  missing: "The recorded process did this, and the replay did not.",
  extra: "The replay did this, and the recorded process did not.",
};

function drawWrites() {
  const entry = (write) => [write.request, " ", resultTag(write)];
  drawStepList("#writes", view.writes, run.writes.length, entry);
}

/** Draws those `items` whose `step` is near the current one, each as a link to its step. */
function drawStepList(selector, items, total, describe) {
  const nearest = lastAtMost(items, view.position, ({ step }) => step);
  const from = Math.max(0, nearest - NEIGHBOURS_SHOWN);
  const to = Math.min(items.length, from + 2 * NEIGHBOURS_SHOWN);
  const rows = items.slice(from, to).map((item) => {
    const at = item.read ? item.read.answer.at : stepAt(item.step).at;
    const time = element("span.dim", timeInWords(at), " ");
    const link = action([time, describe(item)], () => {
      select(item.step);
      scrollToSync();
    });
    return element(item.step === view.position ? "li.current" : "li", link);
  });
  show(
    selector,
    total === 0 && element("p.dim", "There are none in this run."),
    from > 0 && action(`${from} earlier`, () => select(items[from - 1].step)),
    element("ul.rows", rows),
    to < items.length && action(`${items.length - to} later`, () => select(items[to].step)),
    hiddenByFilter(total - items.length),
  );
  scrollWithin($(selector), rows[nearest - from]);
}

/** The server's answer is always the recorded one. If the write differs, it was the answer to another write. */
function resultTag(write) {
  if (write.difference) return element("span.result.bad", `${WORDS.differs.symbol} differs`);
  if (!write.isRecorded) return element("span.result", "not in the recording");
  if (!write.answer) return element("span.result", "no answer before the end");
  if (hasFailed(write)) return element("span.result.bad", `${WORDS.failed.symbol} ${statusInWords(write.answer)}`);
  return element("span.result.good", `✓ ${write.answer.status}`);
}

function describeWrite(write) {
  const step = stepAt(write.step);
  const title = element("p.request", action(write.request, () => reveal(step.index)), " ", resultTag(write));
  const body = step.detail.slice(step.sentence.length + 1);
  if (write.difference) return element("div.write.bad", title, describeDifference(write.difference));
  if (hasFailed(write)) return element("div.write.bad", title, describeBody(body), describeError(write.answer));
  const version = write.answer?.version;
  const result = version && write.target && objectLink({ ...write.target, version }, `version ${version}`);
  return element("div.write", title, describeBody(body), result && element("p", "This gave the object ", result, "."));
}

function describeBody(body) {
  const fields = [...fieldsOfText(body)];
  const lines = fields.slice(0, FIELDS_SHOWN).map(([path, value]) => {
    if (path === "metadata.resourceVersion") {
      return element("li.dim", `only if the object is still at version ${value.replaceAll('"', "")}`);
    }
    return element("li", value === "null" ? `remove ${path}` : `${path}: ${value}`);
  });
  return [element("ul.fields", lines), andMore(fields.length - FIELDS_SHOWN)];
}

function describeError(answer) {
  const meaning = STATUS_MEANINGS[Number.parseInt(answer.status, 10)];
  return [element("p.bad", answer.error), meaning && explanation(meaning)];
}

function describeDifference({ kind, recorded, replayed, mayBeDueToMasks }) {
  const masks = "A recording masks the values of Secrets, so code that reads them may act differently in a replay.";
  return [
    element("p.meaning", DIFFERENCE_MEANINGS[kind]),
    comparisonTable("expected (recorded)", fieldsOfText(recorded), "got (replayed)", fieldsOfText(replayed)),
    mayBeDueToMasks && element("p.meaning", masks),
  ];
}
