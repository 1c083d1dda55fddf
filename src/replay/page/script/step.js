// The current step, and what it means.

function drawStep() {
  const step = stepAt(view.position);
  const { source, key } = step.lane;
  const write = run.writeOfStep.get(step.index);
  const place = `Step ${step.index + 1} of ${run.length} · ${timeInWords(step.at)}`;
  const line = step.line > 0 && ` · line ${step.line} of the recording`;
  const subject = source.kind !== "manager" && element("b", `${source.title} ${key}`.trim(), ": ");
  show(
    "#now",
    element("p.dim", place, line, !isShown(step.index) && " · hidden by the filter"),
    element("p.sentence", wordTag(step.label), " ", subject, sentenceOf(step), " ", write && resultTag(write)),
    explanation(meaningOfStep(step)),
  );
}

/** The narration's sentence, with a link to the object if it names a version of one. */
function sentenceOf({ stage, sentence, detail, lane }) {
  if (stage === "stopped" && run.failure !== null) return `${sentence}: ${run.failure}`;
  if (stage === "shard") return `shard ${lane.key} ${sentence}`;
  if (stage === "sync") return `starts ${sentence}`;
  const isAboutObject = lane.key !== "" && (stage === "stored" || stage === "frame");
  if (!isAboutObject) return sentence;
  const version = detail.split(" ").at(-1);
  return objectLink({ resource: resourceOfInformer(lane.source.name), key: lane.key, version }, sentence);
}
