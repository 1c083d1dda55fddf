"use strict";
// Everything from the cluster reaches the page through textContent or fillText, and so stays text.
const $ = (selector) => document.querySelector(selector);
const data = JSON.parse($("#data").textContent);
const steps = data.steps.map(([at, line, stage, label, source, key, detail, text]) => ({ at, line, stage, label, source, key, detail, text }));
const [ROW, SHOWN] = [20, 60];
const INFORMER_STAGES = ["frame", "fifo", "stored", "removed", "handler"];
let position = 0;

function element(tag, content, className = "") {
  const made = document.createElement(tag);
  made.append(...[content].flat());
  made.className = className;
  return made;
}

function entry(map, key, make) {
  if (!map.has(key)) map.set(key, make());
  return map.get(key);
}

const matches = (text) => text.toLowerCase().includes($("#filter").value.trim().toLowerCase());

// ---- One lane for each key of each informer and queue, and the syncs.

const allLanes = new Map();
const running = new Map();
steps.forEach((step, index) => {
  if (!step.key) return;
  const name = `${step.source} ${step.key}`;
  const lane = (step.lane = entry(allLanes, name, () => ({ name, marks: [], bars: [], open: new Map() })));
  const open = (kind) => {
    if (!lane.open.has(kind)) lane.bars.push(lane.open.set(kind, { kind, from: index, to: steps.length }).get(kind));
  };
  const close = (kind) => {
    if (lane.open.has(kind)) lane.open.get(kind).to = index;
    lane.open.delete(kind);
  };
  if (step.stage === "queued" || step.stage === "held") open("dirty");
  if (step.stage === "delayed") open("delayed");
  if (step.stage === "due") close("delayed");
  if (step.stage === "sync") {
    close("dirty");
    open("sync");
    running.set(lane, { start: index, steps: [] });
  }
  step.sync = running.get(lane);
  step.sync?.steps.push(step);
  if (step.stage === "done") {
    close("sync");
    running.delete(lane);
  }
  const kind = { frame: "event", stored: "event", removed: "event", write: "write", backoff: "fail", drop: "fail" }[step.stage];
  if (kind) lane.marks.push({ kind, at: index });
});
let lanes = [...allLanes.values()];

// ---- The store and the queues after any step. Going forward continues; going back starts over.

let state = { applied: Infinity };

function stateAt(index) {
  if (state.applied > index) state = { applied: -1, stores: new Map(), queues: new Map() };
  while (state.applied < index) {
    const { stage, source, key, detail } = steps[++state.applied];
    const queue = () => entry(state.queues, source, () => ({ ready: new Set(), dirty: new Set(), processing: new Set(), delayed: new Set() }));
    if (INFORMER_STAGES.includes(stage)) entry(state.stores, source, () => new Map());
    if (stage === "stored") state.stores.get(source).set(key, detail);
    if (stage === "removed") state.stores.get(source).delete(key);
    if (stage === "queued" || stage === "held") queue().dirty.add(key);
    if (stage === "queued") queue().ready.add(key);
    if (stage === "delayed") queue().delayed.add(key);
    if (stage === "due") queue().delayed.delete(key);
    if (stage === "sync") {
      queue().ready.delete(key);
      queue().dirty.delete(key);
      queue().processing.add(key);
    }
    if (stage === "done") {
      queue().processing.delete(key);
      if (queue().dirty.has(key)) queue().ready.add(key);
    }
  }
  return state;
}

function keyList(source, keys, describe = (key) => key) {
  const step = steps[position];
  const wanted = [...keys].filter((key) => matches(`${source} ${key}`));
  const shown = wanted.slice(0, SHOWN);
  const current = source === step.source ? step.key : undefined;
  if (wanted.includes(current) && !shown.includes(current)) shown.unshift(current);
  const items = shown.map((key) => element("li", describe(key), key === current ? "current" : ""));
  if (wanted.length > shown.length) items.push(element("li", `and ${wanted.length - shown.length} more`, "dim"));
  return element("ul", items.length ? items : element("li", "none", "dim"));
}

// ---- A write, as the fields that it sets and removes.

function changes(value, path = "") {
  if (value === null) return [element("li", `- ${path}`, "removed")];
  if (typeof value !== "object" || !Object.keys(value).length) {
    const isGuard = path === "metadata.resourceVersion";
    return [isGuard ? element("li", `  only if still at version ${value}`, "dim") : element("li", `+ ${path}: ${JSON.stringify(value)}`, "added")];
  }
  const below = (name) => (Array.isArray(value) ? `${path}[${name}]` : path ? `${path}.${name}` : name);
  return Object.entries(value).flatMap(([name, field]) => changes(field, below(name)));
}

function describeWrite({ detail }) {
  const [request, ...rest] = detail.split("\n");
  let lines;
  try {
    lines = changes(JSON.parse(rest.join("\n")));
  } catch {
    lines = rest.map((line) => element("li", line));
  }
  return [element("h3", request), element("ul", lines.length > SHOWN ? [...lines.slice(0, SHOWN), element("li", `and ${lines.length - SHOWN} more`, "dim")] : lines)];
}

function describeSync() {
  const step = steps[position];
  if (step.stage === "write" && !step.sync) return describeWrite(step);
  const sync = step.sync ?? steps.slice(0, position + 1).findLast((earlier) => earlier.sync)?.sync;
  if (!sync) return [element("p", "No sync has run yet.", "dim")];
  const first = steps[sync.start];
  const writes = sync.steps.filter(({ stage }) => stage === "write");
  const remarks = sync.steps.filter(({ stage }) => ["note", "backoff", "drop"].includes(stage));
  return [
    element("h3", [first.lane.name, element("small", ` at ${first.at.toFixed(3)} s, because`)]),
    element("ul", first.detail.split("; ").map((cause) => element("li", cause))),
    ...(writes.length ? writes.flatMap(describeWrite) : [element("p", "It wrote nothing.", "dim")]),
    ...remarks.map(({ stage, detail }) => element("p", stage === "note" ? detail : `${stage}: ${detail}`, stage === "note" ? "" : "fail")),
  ];
}

// ---- The timeline. Only the lanes in view are drawn.

const LEGEND = { event: "● event", dirty: "▬ dirty", delayed: "┄ delayed", sync: "█ processing", write: "◆ write", fail: "✕ failure" };
for (const [kind, text] of Object.entries(LEGEND)) {
  const item = element("span", text, `legend-${kind}`);
  item.style.color = `var(--${{ dirty: "wait", delayed: "dim" }[kind] ?? kind})`;
  $("#legend").append(item);
}
const gutter = () => Math.min(380, $("#lanes").clientWidth * 0.4);
const stepWidth = () => ($("#lanes").clientWidth - gutter() - 12) / Math.max(1, steps.length);

function draw() {
  const [view, canvas] = [$("#lanes"), $("#lanes canvas")];
  const height = Math.min(Math.max(1, lanes.length) * ROW, 16 * ROW);
  canvas.style.height = `${height}px`;
  $("#lanes div").style.height = `${Math.max(0, lanes.length * ROW - height)}px`;
  [canvas.width, canvas.height] = [view.clientWidth * devicePixelRatio, height * devicePixelRatio];
  const pen = canvas.getContext("2d");
  const colours = Object.fromEntries(Object.keys(LEGEND).map((kind) => [kind, getComputedStyle($(`.legend-${kind}`)).color]));
  const [ink, left, unit] = [getComputedStyle(document.body).color, gutter(), stepWidth()];
  const x = (index) => left + (index + 0.5) * unit;
  pen.scale(devicePixelRatio, devicePixelRatio);
  [pen.font, pen.textBaseline] = ["12px ui-monospace, monospace", "middle"];
  const fits = Math.floor((left - 10) / pen.measureText("m").width);

  const first = Math.floor(view.scrollTop / ROW);
  lanes.slice(first, first + height / ROW + 1).forEach((lane, row) => {
    const y = (first + row + 0.5) * ROW - view.scrollTop;
    pen.fillStyle = lane === steps[position]?.lane ? "#8884" : (first + row) % 2 ? "#8881" : "#0000";
    pen.fillRect(0, y - ROW / 2, view.clientWidth, ROW);
    [pen.fillStyle, pen.textAlign] = [ink, "left"];
    pen.fillText(lane.name.length > fits ? `${lane.name.slice(0, 8)}…${lane.name.slice(9 - fits)}` : lane.name, 4, y);
    for (const { kind, from, to } of lane.bars) {
      const thickness = { sync: 12, dirty: 5, delayed: 1 }[kind];
      pen.fillStyle = colours[kind];
      pen.globalAlpha = kind === "sync" ? 0.55 : 1;
      pen.fillRect(x(from), y - thickness / 2, Math.max(2, (to - from) * unit), thickness);
    }
    [pen.globalAlpha, pen.textAlign] = [1, "center"];
    for (const { kind, at } of lane.marks) {
      pen.fillStyle = colours[kind];
      pen.fillText(LEGEND[kind][0], x(at), y);
    }
  });
  pen.fillStyle = ink;
  pen.fillRect(x(position) - 0.5, 0, 1, height);
}

// ---- Moving about.

function go(index) {
  if (!steps.length) return;
  position = Math.max(0, Math.min(steps.length - 1, index));
  const [step, { stores, queues }, view] = [steps[position], stateAt(position), $("#lanes")];
  $("#scrubber").value = position;
  $("#scrubber").setAttribute("aria-valuetext", `${position + 1} of ${steps.length}`);
  $("#now").replaceChildren(
    element("span", `step ${position + 1} of ${steps.length} · ${step.at.toFixed(3)} s · line ${step.line}`, "dim"),
    element("br", []),
    element("b", `${step.label} `),
    step.text.replace(/ …$/, ""),
  );
  $("#store").replaceChildren(
    ...[...stores].flatMap(([name, objects]) => [
      element("h3", [name, element("small", ` ${objects.size}`)]),
      keyList(name, objects.keys(), (key) => `${key} @${objects.get(key)}`),
    ]),
  );
  const isIdle = (sets) => Object.values(sets).every((keys) => !keys.size);
  $("#queues").replaceChildren(
    ...[...queues].flatMap(([name, sets]) =>
      isIdle(sets) && name !== step.source
        ? [element("h3", [name, element("small", " idle")])]
        : [element("h3", name), element("dl", Object.entries(sets).flatMap(([set, keys]) => [element("dt", set), element("dd", keyList(name, keys))]))],
    ),
  );
  $("#sync").replaceChildren(...describeSync());
  const top = lanes.indexOf(step.lane) * ROW;
  if (top >= 0) view.scrollTop = Math.max(Math.min(view.scrollTop, top), top + ROW - view.clientHeight);
  draw();
  history.replaceState(null, "", `#${position + 1}`);
}

function seek(stage, direction) {
  let index = position + direction;
  while (steps[index] && !(steps[index].stage === stage && matches(steps[index].lane?.name ?? ""))) index += direction;
  if (steps[index]) go(index);
}

addEventListener("keydown", (event) => {
  if (event.target === $("#filter") || event.ctrlKey || event.metaKey || event.altKey) return;
  const direction = event.shiftKey ? -1 : 1;
  const action = {
    arrowleft: () => go(position - 1),
    arrowright: () => go(position + 1),
    home: () => go(0),
    end: () => go(steps.length),
    s: () => seek("sync", direction),
    w: () => seek("write", direction),
    "/": () => $("#filter").focus(),
  }[event.key.toLowerCase()];
  if (action) event.preventDefault();
  action?.();
});
$("#scrubber").oninput = (event) => go(event.target.valueAsNumber);
$("#back").onclick = () => go(position - 1);
$("#forward").onclick = () => go(position + 1);
$("#next-sync").onclick = () => seek("sync", 1);
$("#next-write").onclick = () => seek("write", 1);
$("#filter").oninput = () => {
  lanes = [...allLanes.values()].filter((lane) => matches(lane.name));
  go(position);
};
$("#lanes").onscroll = onresize = draw;
$("#lanes canvas").onclick = (event) => event.offsetX > gutter() && go(Math.floor((event.offsetX - gutter()) / stepWidth()));
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.onchange = draw;
$("#theme").onclick = () => {
  const style = document.documentElement.style;
  style.colorScheme = (style.colorScheme ? style.colorScheme === "dark" : prefersDark.matches) ? "light" : "dark";
  draw();
};

document.title = `kubeloop: ${data.title}`;
$("#title").textContent = data.title;
$("#verdict").className = data.same ? "" : "differs";
$("#verdict summary").textContent = data.verdict.split("\n").at(-1);
$("#verdict pre").textContent = data.verdict;
$("#scrubber").max = Math.max(0, steps.length - 1);
$("#now").textContent = "Nothing happened in this recording.";
go(Number.parseInt(location.hash.slice(1), 10) - 1 || 0);
