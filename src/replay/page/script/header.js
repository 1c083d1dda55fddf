// The top of the page: how the run went, and an introduction for someone new. It is drawn once.

function drawHeader() {
  document.title = `kubeloop: ${run.title}`;
  show("#title", run.title);
  show("#verdict", endingVerdict(), replayVerdict(), failuresVerdict(), remarks());
  $("header").classList.toggle("bad", run.failure !== null || run.differences.length > 0);
  drawIntroduction();
}

function endingVerdict() {
  if (run.failure !== null) {
    const text = `The manager stopped with a fatal error: ${run.failure}`;
    return element("li.bad", action(text, () => jumpTo(fatalStep())));
  }
  if (run.ending !== "deposed") return null;
  return element("li.bad", action("The process lost the lease, and stopped.", () => jumpTo(run.length - 1)));
}

function replayVerdict() {
  const [first] = run.differences;
  if (!first) {
    const verdict = run.sameWrites > 1 ? "all as recorded" : "as recorded";
    return element("li", `${count(run.sameWrites, "write")}, ${verdict}.`);
  }
  const text = `${count(run.differences.length, "difference")} from the recording, first: ${first.subject}`;
  return element("li.bad", action(text, () => jumpTo(first.step)));
}

function failuresVerdict() {
  const failures = run.failures.filter(({ difference }) => !difference);
  if (failures.length === 0) return null;
  return element("li.warning", action(count(failures.length, "failure"), () => jumpTo(failures[0].step)));
}

function remarks() {
  const items = [];
  if (run.detour) {
    const [line, how] = run.detour;
    const text = `The replay left the recorded path at line ${line}: ${how}.`;
    items.push(element("li.warning", action(text, () => jumpTo(stepNearLine(line)))));
  }
  if (run.cutShort) items.push(element("li.warning", "The recording was cut short, and was replayed up to the cut."));
  return items;
}

function drawIntroduction() {
  const entry = (word) => element("li", wordTag(word), explanation(WORDS[word]));
  show("#note", run.note && ["This run: ", run.note]);
  show("#path", MAIN_WORDS.map(entry));
  show("#glossary", Object.keys(WORDS).filter((word) => !MAIN_WORDS.includes(word)).map(entry));
  show("#starts", learnersStart(), investigatorsStart());
  // Someone who was sent a link to a step wants that step, and a phone has no room for both.
  $("#introduction").open = location.hash === "" && innerWidth > 800;
}

function learnersStart() {
  // The objects of the first list have no events of their own, so a later change makes the better story.
  const isChange = ({ stage, detail }) => stage === "frame" && /^(ADDED|MODIFIED|DELETED)/.test(detail);
  const isAddition = (phrase) => isChange(phrase) && phrase.detail.startsWith("ADDED");
  let start = run.phraseOfStep.findIndex(isAddition);
  if (start < 0) start = run.phraseOfStep.findIndex(isChange);
  if (start < 0) return element("li", element("b", "To learn: "), "press ▶ for each step.");
  const { key } = run.laneOfStep[start];
  const follow = action(`follow ${key} from its first event`, () => startAt(start, key));
  return element("li", element("b", "To learn: "), follow, ", and press ▶ for each step.");
}

function investigatorsStart() {
  const [first] = run.failures;
  const toFailure = first && [action("go to the first failure", () => startAt(first.step, "")), ", or "];
  return element("li", element("b", "To find a fault: "), toFailure, "type the name of an object into the filter.");
}

/** The introduction would push the step off the screen, so these two close it. */
function jumpTo(index) {
  $("#introduction").open = false;
  reveal(index);
}

function startAt(index, filter) {
  $("#introduction").open = false;
  select(index, filter);
}
