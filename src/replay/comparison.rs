//! Whether two writes are the same, apart from their times and what the masks on Secrets hide.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde_json::{Value, json};

use crate::recording::{Call, Header, JsonText, Masks, Secrecy, Spelling};

/// Query parameters that differ from run to run.
const VOLATILE: [&str; 2] = ["timeout", "requestId"];
/// `redacted` in base64. Format 1 has it for every value.
const ONE_MASK: &str = "cmVkYWN0ZWQ=";

pub(super) struct Comparison {
    has_one_mask: bool,
    /// For values that are not masked yet, as in a file that was written by hand.
    masks: Masks,
    /// A controller may write values of its own into a Secret. The recording has masks for those, and this is what
    /// each mask turned out to stand for.
    learnt: BTreeMap<Vec<u8>, Vec<u8>>,
}

impl Comparison {
    pub fn new(header: &Header) -> Self {
        Self { has_one_mask: header.version() == 1, masks: Masks::with_random_key(), learnt: BTreeMap::new() }
    }

    /// The body of `call`, fit to be shown. Where `recorded` has a mask that may stand for its value, it gets that one.
    pub fn masked_body(&mut self, call: &Call, recorded: Option<&Call>) -> Value {
        let secrecy = Secrecy::of(&call.path);
        let parsed = |call: &Call| call.body.as_ref().map(JsonText::parse);
        let Some(mut body) = parsed(call) else {
            return call.text.as_ref().map(|text| secrecy.text(text.clone()).lines().collect()).unwrap_or_default();
        };
        let mut counterparts = Vec::new();
        let mut then = recorded.and_then(parsed).unwrap_or_default();
        secrecy.visit(&mut then, &mut |value, spelling| counterparts.push(spelling.read(value)));
        let mut counterparts = counterparts.into_iter();
        secrecy.visit(&mut body, &mut |value, spelling| self.mask(value, spelling, counterparts.next()));
        body
    }

    fn mask(&mut self, value: &mut Value, spelling: Spelling, counterpart: Option<Vec<u8>>) {
        let bytes = spelling.read(value);
        if self.has_one_mask {
            *value = ONE_MASK.into();
            return;
        } else if Masks::is_mask(&bytes) {
            return;
        }
        let known = self.learnt.iter().find(|(_, meaning)| **meaning == bytes).map(|(mask, _)| mask.clone());
        match known.or(counterpart.filter(|mask| Masks::is_mask(mask) && !self.learnt.contains_key(mask))) {
            Some(mask) => {
                *value = spelling.write(&mask).into();
                self.learnt.insert(mask, bytes);
            }
            None => self.masks.apply(value, spelling),
        }
    }

    /// How many values the controllers wrote that were taken on trust for the recorded ones.
    pub fn unchecked_values(&self) -> usize {
        self.learnt.len()
    }

    /// A reply or a frame, with the values that the controllers have written in place of their masks.
    pub fn unmasked(&self, secrecy: Secrecy, json: Bytes) -> Bytes {
        if self.learnt.is_empty() {
            return json;
        }
        let Ok(mut parsed) = serde_json::from_slice(&json) else { return json };
        secrecy.visit(&mut parsed, &mut |value, spelling| {
            if let Some(meaning) = self.learnt.get(&spelling.read(value)) {
                *value = spelling.write(meaning).into();
            }
        });
        parsed.to_string().into()
    }
}

/// Everything about a write that must be the same in each run. `body` is its masked body.
pub(super) fn content(call: &Call, mut body: Value) -> String {
    mask_times(&mut body);
    if let Some(name) = body.pointer_mut("/metadata/name").filter(|_| call.is_about_an_event()) {
        *name = "(generated)".into();
    }
    let mut content = json!({"body": body, "contentType": call.content_type});
    for (name, value) in call.parameters().filter(|(name, _)| !VOLATILE.contains(&&**name)) {
        let slot = &mut content["query"][&*name];
        *slot = if slot.is_null() { value.into() } else { json!([slot, value]) };
    }
    format!("{content:#}\n")
}

/// Whether a mask, in either spelling, stands in `text`.
pub(super) fn shows_a_mask(text: &str) -> bool {
    ["masked-", "bWFza2Vk", ONE_MASK, "redacted"].iter().any(|start| text.contains(start))
}

fn mask_times(value: &mut Value) {
    match value {
        Value::String(text) if text.parse::<jiff::Timestamp>().is_ok() => *text = "(time)".into(),
        Value::Array(items) => items.iter_mut().for_each(mask_times),
        Value::Object(fields) => fields.values_mut().for_each(mask_times),
        _ => {}
    }
}
