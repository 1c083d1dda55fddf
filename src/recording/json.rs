//! JSON that is kept as text. Parsed, it would take ten times the memory, and a replay only passes most of it on.

use std::{borrow::Cow, fmt};

use bytes::Bytes;
use serde::{
    Deserializer, Serialize, Serializer,
    de::{Error, MapAccess, Visitor},
};
use serde_json::{Value, value::RawValue};

/// No line of a recording has nearly as many.
const MOST_MEMBERS: usize = 32;

/// One well-formed JSON value. Cheap to clone.
#[derive(Clone, Debug)]
pub(crate) struct JsonText(Bytes);

impl JsonText {
    pub fn bytes(&self) -> Bytes {
        self.0.clone()
    }

    /// `null` if it is nested too deeply to parse.
    pub fn parse(&self) -> Value {
        serde_json::from_slice(&self.0).unwrap_or_default()
    }
}

/// The content of a file, as UTF-8. Its parts share its memory.
pub(crate) struct FileText(Bytes);

impl FileText {
    pub fn new(content: &Bytes) -> Self {
        Self(match encoding_rs::UTF_8.decode(content).0 {
            Cow::Borrowed(text) => content.slice_ref(text.as_bytes()),
            Cow::Owned(text) => text.into(),
        })
    }

    pub fn as_str(&self) -> &str {
        std::str::from_utf8(&self.0).unwrap_or_default()
    }

    /// `raw` must have been parsed from this text.
    pub fn part(&self, raw: &RawValue) -> JsonText {
        JsonText(self.0.slice_ref(raw.get().as_bytes()))
    }
}

impl From<Value> for JsonText {
    fn from(value: Value) -> Self {
        Self(value.to_string().into())
    }
}

impl PartialEq for JsonText {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0 || self.parse() == other.parse()
    }
}

impl Serialize for JsonText {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        serde_json::from_slice::<&RawValue>(&self.0).map_err(serde::ser::Error::custom)?.serialize(to)
    }
}

/// The members of a JSON object, with their values unparsed.
pub(super) fn members(object: &RawValue) -> Result<Vec<(String, &RawValue)>, String> {
    struct EachMember;

    impl<'a> Visitor<'a> for EachMember {
        type Value = Vec<(String, &'a RawValue)>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            let mut members = Vec::new();
            while let Some(member) = map.next_entry()? {
                if members.len() == MOST_MEMBERS {
                    return Err(A::Error::custom(format!("it has more than {MOST_MEMBERS} fields")));
                }
                members.push(member);
            }
            Ok(members)
        }
    }

    if !object.get().starts_with('{') {
        return Err("it is not a JSON object".into());
    }
    object.deserialize_map(EachMember).map_err(|error| error.to_string())
}

/// Parses `raw`, which `what` names in an error, unless it is longer than `most_mebibytes`.
pub(crate) fn parse_within(raw: &RawValue, what: &str, most_mebibytes: usize) -> Result<Value, String> {
    check_length(raw, what, most_mebibytes)?;
    serde_json::from_str(raw.get()).map_err(|error| format!("{what}: {error}"))
}

pub(super) fn check_length(raw: &RawValue, what: &str, most_mebibytes: usize) -> Result<(), String> {
    if raw.get().len() > most_mebibytes << 20 {
        return Err(format!("{what} is longer than the limit of {most_mebibytes} MiB"));
    }
    Ok(())
}
