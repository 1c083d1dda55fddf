//! How data travels inside the page. `script/unpack.js` undoes it.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Serialize;

/// Higher levels take much longer, and save little on JSON that repeats itself this much.
const COMPRESSION_LEVEL: u8 = 3;

/// JSON, compressed with zlib, which every browser can undo, and then written in base64.
/// Base64 has no `<`, so nothing from a recording can end the element that holds it.
pub(super) fn pack(data: &impl Serialize) -> String {
    let json = serde_json::to_vec(data).expect("the page's data has only strings as keys");
    BASE64_STANDARD.encode(miniz_oxide::deflate::compress_to_vec_zlib(&json, COMPRESSION_LEVEL))
}
