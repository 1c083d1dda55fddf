// Reads the data that `packing.rs` put into the page.

/** The JSON text in the element `packed-ID`. */
async function unpack(id) {
  const binary = atob($(`#packed-${id}`).textContent);
  const bytes = new Uint8Array(binary.length);
  for (let place = 0; place < binary.length; place++) bytes[place] = binary.charCodeAt(place);
  const inflated = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Response(inflated).text();
}

/** Undoes `Deltas` of `steps.rs`. */
function addUp(distances) {
  const numbers = new Float64Array(distances.length);
  let sum = 0;
  for (let place = 0; place < distances.length; place++) {
    sum += distances[place];
    numbers[place] = sum;
  }
  return numbers;
}

/** Like `JSON.parse`, but it does not round a 64-bit integer, if the browser has a way to keep one. */
function parseExactly(json) {
  return JSON.parse(json, (_name, value, context) => {
    const isRounded = Number.isInteger(value) && !Number.isSafeInteger(value);
    return isRounded && context ? JSON.rawJSON(context.source) : value;
  });
}
