// The dialog that shows one version of an object, and what changed since the version before.

/** The blocks of `objects.rs` that have been asked for, each as the promise of a list of `[name, version, object]`. */
const objectBlocks = new Map();

/** All the versions of an object that the recording has, oldest first. */
async function versionsOf(resource, key) {
  const name = `${resource} ${key}`;
  const number = lastAtMost(run.objectBlocks, name);
  if (number < 0) return [];
  if (!objectBlocks.has(number)) objectBlocks.set(number, unpack(`objects-${number}`).then(parseExactly));
  const entries = (await objectBlocks.get(number)).filter(([entryName]) => entryName === name);
  const versions = entries.map(([, version, object]) => ({ version, object }));
  return versions.sort((a, b) => a.version.localeCompare(b.version, "en", { numeric: true }));
}

function objectLink(object, text = `${object.resource} ${object.key}, version ${object.version}`) {
  return action(text, () => openObject(object));
}

async function openObject({ resource, key, version }) {
  const versions = await versionsOf(resource, key);
  const place = versions.findIndex((entry) => entry.version === version);
  show("#object h2", `${resource} ${key}, version ${version}`);
  if (place < 0) {
    show("#object-body", element("p", "The recording does not hold this version."));
  } else {
    const [before, shown, after] = [versions[place - 1], versions[place], versions[place + 1]];
    const linkTo = (other, word) => objectLink({ resource, key, ...other }, `${word}: version ${other.version}`);
    show(
      "#object-body",
      element("p.links", before && linkTo(before, "Older"), after && linkTo(after, "Newer")),
      changesSince(before, shown),
      element("h3", "The whole object"),
      element("p.meaning", "As the server sent it, without managedFields. A controller may keep fewer fields."),
      element("pre", JSON.stringify(shown.object, null, 2)),
    );
  }
  if (!$("#object").open) $("#object").showModal();
}

function changesSince(before, shown) {
  if (!before) return element("p", "This is the first version of it in the recording.");
  return [
    element("h3", `What changed since version ${before.version}`),
    comparisonTable("before", fieldsOf(before.object), "after", fieldsOf(shown.object)),
  ];
}
