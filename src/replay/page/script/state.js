// What the stores and the queues hold after the current step.

const KEYS_SHOWN = 20;
const QUEUE_PARTS = [
  { title: "waiting", flag: WAITING },
  { title: "in a sync", flag: SYNCING },
  { title: "delayed", flag: DELAYED },
];

function drawStores() {
  const stores = sourcesOfKind("informer").map((informer) => {
    const lanes = [...informer.lanes.values()].filter((lane) => storedVersionAt(lane, view.position) !== null);
    const link = (lane) => {
      const version = storedVersionAt(lane, view.position);
      const object = { resource: resourceOfInformer(informer.name), key: lane.key, version };
      return objectLink(object, `${lane.key}, version ${version}`);
    };
    return [sourceHeading(informer, lanes.length > 0 ? count(lanes.length, "object") : "empty"), keyList(lanes, link)];
  });
  show("#stores", stores);
}

function drawQueues() {
  const queues = sourcesOfKind("queue").map((queue) => {
    const busy = [...queue.lanes.values()].filter((lane) => queueStateAt(lane, view.position) !== 0);
    const link = (lane) => action(lane.key, () => select(lane.steps[lastAtMost(lane.steps, view.position)]));
    const parts = QUEUE_PARTS.map(({ title, flag }) => {
      const lanes = busy.filter((lane) => queueStateAt(lane, view.position) & flag);
      return lanes.length > 0 && [element("dt", title), element("dd", keyList(lanes, link))];
    });
    return [sourceHeading(queue, busy.length > 0 ? count(busy.length, "key") : "idle"), element("dl", parts)];
  });
  show("#queues", queues);
}

function sourceHeading(source, summary) {
  return element("h3", source.title, " ", element("small", summary));
}

/** The first few of `lanes` that pass the filter. The key of the current step is always among them. */
function keyList(lanes, describe) {
  const currentKey = run.laneOfStep[view.position].key;
  const passing = lanes.filter((lane) => view.lanes.has(lane));
  const shown = passing.slice(0, KEYS_SHOWN);
  const current = passing.find(({ key }) => key === currentKey);
  if (current && !shown.includes(current)) shown.unshift(current);
  const items = shown.map((lane) => element(lane === current ? "li.current" : "li", describe(lane)));
  return [element("ul", items), andMore(passing.length - shown.length), hiddenByFilter(lanes.length - passing.length)];
}
