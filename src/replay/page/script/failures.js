// The list of all that went wrong, and the failures that have no step of their own.

const STEPLESS_FAILURES_SHOWN = 10;

function drawFailures() {
  drawStepList("#failures", view.failures, run.failures.length, ({ word, text }) => [wordTag(word), " ", text]);
}

/** Failed reads and missing writes that came at this step, or before the next. */
function steplessFailuresAt(index) {
  const ownDifference = run.writeOfStep.get(index)?.difference;
  const isStepless = ({ read, difference }) => read || (difference && difference !== ownDifference);
  return (run.failuresOfStep.get(index) ?? []).filter(isStepless);
}

function describeSteplessFailures(failures) {
  const shown = failures.slice(0, STEPLESS_FAILURES_SHOWN).map(({ word, text, read, difference }) => {
    const when = read ? ` at ${timeInWords(read.answer.at)}` : ` at line ${difference.line}`;
    const title = element("p.request", wordTag(word), " ", text, element("span.dim", when));
    return element("div.write.bad", title, read ? describeError(read.answer) : describeDifference(difference));
  });
  return [shown, andMore(failures.length - shown.length)];
}
