// The buttons, the slider, the filter and the keyboard.

/** The slider marks failures in this many places at most. */
const TICKS = 200;

/** What one can jump to. Each has two buttons in `page.html`, and its first letter as a key. */
const TARGETS = {
  sync: (index) => stageAt(index) === "sync",
  write: (index) => stageAt(index) === "write",
  failure: (index) => run.failuresOfStep.has(index),
};

function connectControls() {
  $("#back").onclick = () => seek(-1);
  $("#forward").onclick = () => seek(1);
  for (const [name, isWanted] of Object.entries(TARGETS)) {
    $(`#previous-${name}`).onclick = () => seek(-1, isWanted);
    $(`#next-${name}`).onclick = () => seek(1, isWanted);
  }
  $("#slider").oninput = ({ target }) => select(view.steps[target.valueAsNumber] ?? view.position);
  $("#filter").oninput = ({ target }) => select(view.position, target.value);
  $("#theme").onclick = switchTheme;
  addEventListener("keydown", handleKey);
  // `location` will not do here: a `writeLink` that was still due may have replaced the new link already.
  addEventListener("hashchange", ({ newURL }) => followLink(newURL));
  addEventListener("resize", drawTimeline);
}

function handleKey(event) {
  if (event.target === $("#filter") || $("#object").open || event.ctrlKey || event.metaKey || event.altKey) return;
  const direction = event.shiftKey ? -1 : 1;
  const actions = {
    arrowleft: () => seek(-1),
    arrowright: () => seek(1),
    home: () => select(view.steps[0] ?? 0),
    end: () => select(view.steps.at(-1) ?? run.length),
    s: () => seek(direction, TARGETS.sync),
    w: () => seek(direction, TARGETS.write),
    f: () => seek(direction, TARGETS.failure),
    "/": () => $("#filter").focus(),
    escape: () => select(view.position, ""),
  };
  const act = actions[event.key.toLowerCase()];
  if (!act) return;
  event.preventDefault();
  act();
}

function switchTheme() {
  const { style } = document.documentElement;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
}

function drawControls() {
  const slider = $("#slider");
  slider.max = Math.max(0, view.steps.length - 1);
  slider.value = lastAtMost(view.steps, view.position);
  slider.setAttribute("aria-valuetext", `step ${view.position + 1} of ${run.length}`);
  if ($("#filter").value !== view.filter) $("#filter").value = view.filter;
  $("#previous-failure").disabled = !(view.failures[0]?.step < view.position);
  $("#next-failure").disabled = !(view.failures.at(-1)?.step > view.position);
  drawTicks();
}

/** Shows under the slider where in the whole run the failures are. */
function drawTicks() {
  const last = Math.max(1, view.steps.length - 1);
  const places = new Set(view.failures.map(({ step }) => Math.round((TICKS * lastAtMost(view.steps, step)) / last)));
  const ticks = [...places].map((place) => {
    const tick = element("span");
    tick.style.left = percent(place / TICKS);
    return tick;
  });
  show("#ticks", ticks);
}
