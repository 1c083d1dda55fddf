// Starts the page. The other files, in the order in which to read them:
//
//   helpers     dom.js, unpack.js, words.js
//   the data    run.js (steps and lanes), syncs.js, outcomes.js (results and failures)
//   the choice  selection.js (the current step, the filter and the link), controls.js
//   the parts   header.js, step.js, timeline.js, sync.js, writes.js, failures.js, state.js, object.js, fields.js
//
// A click never changes a part itself. It calls `select`, and then every part is drawn again.

function drawAll() {
  drawControls();
  drawStep();
  drawSync();
  drawTimeline();
  drawFailures();
  drawWrites();
  drawStores();
  drawQueues();
}

async function openPage() {
  readRun(JSON.parse(await unpack("run")));
  readOutcomes();
  if (run.length === 0) {
    show("#title", run.title);
    show("#now", "This replay has no steps. To keep them, call Replay::traced.");
    return;
  }
  document.body.classList.remove("empty");
  drawHeader();
  drawLegend();
  connectControls();
  view.onChange = drawAll;
  followLink(location.href);
}

openPage().catch((error) => show("#now", `This page needs a browser from 2024 or later. It failed with: ${error}`));
