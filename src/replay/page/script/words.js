// What each word means, and which chapter of the course teaches it.
//
// The words are the labels of `narration.rs`. The introduction, the legend and the steps all take them from here.

const CHAPTERS = {
  1: "1-one-event.md",
  2: "2-list-and-watch.md",
  3: "3-store-and-indexes.md",
  4: "4-tombstones-and-resync.md",
  5: "5-the-queue.md",
  6: "6-backoff.md",
  7: "7-stale-caches.md",
  8: "8-leadership.md",
};

const WORDS = {
  event: {
    symbol: "●",
    chapter: 2,
    meaning:
      "The API server reports that an object, such as a Node, was added, changed or deleted. " +
      "Each change gives the object a new version number.",
  },
  fifo: {
    symbol: "·",
    chapter: 1,
    meaning: "Events wait in a line, first in, first out, so that the store takes them in the server's order.",
  },
  store: {
    symbol: "■",
    chapter: 3,
    meaning:
      "The process keeps its own copy of the objects, and reads that instead of asking the server. " +
      "An informer keeps the copy up to date.",
  },
  handler: {
    symbol: "›",
    chapter: 1,
    meaning: "A small function hears of the change, and decides which keys to put into a queue.",
  },
  queue: {
    symbol: "▬",
    chapter: 5,
    meaning:
      "A key, usually the name of an object, waits for a worker. " +
      "A key that is added twice while it waits runs only once.",
  },
  delay: {
    symbol: "┄",
    chapter: 6,
    meaning:
      "A timer queues the key after a delay. " +
      "If an event queues the key sooner, it runs then, and again when the delay is over.",
  },
  sync: {
    symbol: "█",
    chapter: 1,
    meaning:
      "A worker takes the key, reads the object from the store, and works out what has to change. " +
      "It is told only the key, not the event.",
  },
  write: {
    symbol: "◆",
    chapter: 7,
    meaning:
      "The controller asks the server to change something. If the server does, the change comes back as a new event.",
  },
  note: { symbol: "✎", chapter: 1, meaning: "The controller logged what it did." },
  done: { symbol: "▏", chapter: 5, meaning: "The worker gives the key back. Only now can the key run again." },
  backoff: {
    symbol: "↻",
    chapter: 6,
    meaning:
      "The sync failed, so a retry is set. The delay doubles with each failure in a row. " +
      "An event can make the key run sooner.",
  },
  drop: {
    symbol: "⊘",
    chapter: 6,
    meaning:
      "The sync failed, and will not be retried. " +
      "A new event can still queue the key, unless the error is fatal: that stops the process.",
  },
  lease: {
    symbol: "⚑",
    chapter: 8,
    meaning: "Several copies of the process may run. Only the leader, which holds the lease, may write.",
  },
  stop: {
    symbol: "◼",
    chapter: 8,
    meaning: "The manager, which runs all the controllers of the process, stops them.",
  },
  // These two are not steps of their own. They say what became of a request.
  failed: { symbol: "✕", chapter: 6, meaning: "The server refused a request, or the connection broke." },
  differs: { symbol: "≠", meaning: "The code that was replayed did not write what the recorded process wrote." },
};

/** The path of one change, for the introduction. */
const MAIN_WORDS = ["event", "store", "queue", "sync", "write"];

/** Steps for which the meaning of their label is not enough. The first pattern that matches counts. */
const SPECIAL_CASES = [
  {
    stages: ["frame"],
    pattern: /^BOOKMARK/,
    chapter: 2,
    meaning:
      "Nothing changed. " +
      "The server only says which version it has reached, so that a broken watch can go on from there.",
  },
  {
    stages: ["frame"],
    pattern: /^a list/,
    chapter: 2,
    meaning:
      "An informer first gets a list of all the objects of one kind. " +
      "After that it watches: the server sends it each change as an event.",
  },
  {
    stages: ["fifo", "handler"],
    pattern: /^resync/,
    chapter: 4,
    meaning:
      "Nothing changed. In a resync, the handlers are shown each stored object again, in case a sync missed something.",
  },
  {
    stages: ["handler"],
    pattern: /^vanished/,
    chapter: 4,
    meaning: "The object was deleted while the watch was broken. The informer found out because a new list lacks it.",
  },
  {
    stages: ["write"],
    pattern: /^\S+ \S+\/namespaces\/[^/]+\/events\b/,
    meaning:
      "The controller leaves a message for people, which kubectl describe shows. " +
      "Kubernetes calls it an Event, but it is not one of the events of a watch.",
  },
  {
    stages: ["sharded", "shard"],
    pattern: /^/,
    meaning:
      "Several copies of the process share the keys, in groups called shards. " +
      "A copy syncs a key only while it holds the lease of that key's shard.",
  },
  {
    stages: ["held"],
    pattern: /^/,
    chapter: 5,
    meaning:
      "Two workers never have the same key at once. " +
      "The queue remembers the key, and hands it out again when this sync is done.",
  },
];

const STATUS_MEANINGS = {
  403: { meaning: "The process lacks the permission for this request." },
  404: { meaning: "The server has no such object, or does not know this kind of object." },
  409: {
    chapter: 7,
    meaning:
      "A conflict: the object on the server is not as the controller thought, " +
      "usually because someone else wrote first and the store was behind.",
  },
  410: { chapter: 2, meaning: "The server no longer has the changes since that version, so the informer lists again." },
  429: { chapter: 2, meaning: "The server is busy, and asks the client to wait." },
};

function meaningOfStep({ stage, label, detail }) {
  const special = SPECIAL_CASES.find(({ stages, pattern }) => stages.includes(stage) && pattern.test(detail));
  return special ?? WORDS[label];
}

/** A word with its symbol, in its colour. */
function wordTag(word) {
  const tag = element(`span.word.is-${word}`, element("i", WORDS[word].symbol), word);
  tag.title = WORDS[word].meaning;
  return tag;
}

/** A meaning, and a link to its chapter. The link works from a page in the top folder of kubeloop's source. */
function explanation({ meaning, chapter }) {
  if (!chapter) return element("p.meaning", meaning);
  const link = element("a", `Chapter\u00a0${chapter}`);
  link.href = link.title = `docs/guide/${CHAPTERS[chapter]}`;
  return element("p.meaning", meaning, " ", link);
}
