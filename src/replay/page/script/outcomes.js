// Ties the results of `outcomes.rs` to steps, and makes one list of all that went wrong.

function readOutcomes() {
  run.writeOfStep = new Map(run.writes.map((write) => [write.step, write]));
  for (const write of run.writes) {
    write.difference = run.differences[write.difference] ?? null;
    if (write.difference) write.difference.step ??= write.step;
  }
  // A write that the replay did not make has no step, and neither has a read. Each goes where its line was played.
  for (const difference of run.differences) difference.step ??= stepNearLine(difference.line);
  for (const read of run.failedReads) read.step = stepNearLine(read.answer.line);
  run.failures = listFailures();
  run.failuresOfStep = Map.groupBy(run.failures, ({ step }) => step);
}

function stepNearLine(line) {
  return Math.max(0, lastAtMost(run.lines, line));
}

/** Each has a step, one of `WORDS`, a text, and perhaps the `difference` or `read` that it stands for. */
function listFailures() {
  const failures = [];
  for (const difference of run.differences) {
    const text = `${difference.kind} ${difference.subject}`;
    failures.push({ step: difference.step, word: "differs", text, difference });
  }
  for (const { step, request, answer } of run.writes.filter(hasFailed)) {
    failures.push({ step, word: "failed", text: `${request}: ${statusInWords(answer)}` });
  }
  for (const read of run.failedReads) {
    failures.push({ step: read.step, word: "failed", text: `${read.subject}: ${statusInWords(read.answer)}`, read });
  }
  run.phraseOfStep.forEach(({ stage, label, sentence }, step) => {
    if (stage === "backoff" || stage === "drop" || stage === "fenced") {
      const { source, key } = run.laneOfStep[step];
      failures.push({ step, word: label, text: key ? `${source.title} ${key}: ${sentence}` : sentence });
    }
  });
  return failures.sort((a, b) => a.step - b.step);
}

function hasFailed({ answer }) {
  return answer !== null && answer.error !== null;
}

function statusInWords(answer) {
  return answer.status ?? "connection failed";
}

/** Whether a sync that was dropped with this `detail` stopped the manager. Any error's own text may begin so too. */
function isFatal(detail) {
  return detail.startsWith("fatal: ") && (run.failure ?? "").includes(detail.slice("fatal: ".length));
}

/** The step that made the manager stop: a sync with a fatal error, or else the last step. */
function fatalStep() {
  const fatal = run.failures.find(({ step, word }) => word === "drop" && isFatal(stepAt(step).detail));
  return fatal?.step ?? run.length - 1;
}
