//! Reading the bytes of one object into any serde type, whichever form they are in.

use std::marker::PhantomData;

use serde::de::{DeserializeOwned, DeserializeSeed};

use super::table::{Message, Node, SeenFields, unless_swallowed};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Form {
    Json,
    /// `with_type` says whether its JSON would have had `apiVersion` and `kind`.
    Protobuf {
        message: &'static Message,
        with_type: bool,
    },
}

impl Form {
    pub fn decode<T: DeserializeOwned>(self, bytes: &[u8]) -> Result<T, String> {
        self.read(bytes, PhantomData)
    }

    pub fn read<'a, S: DeserializeSeed<'a>>(self, bytes: &'a [u8], seed: S) -> Result<S::Value, String> {
        match self {
            Self::Json => {
                // Checking the whole text once is quicker than serde checking string by string.
                let text = str::from_utf8(bytes).map_err(|error| error.to_string())?;
                let mut json = serde_json::Deserializer::from_str(text);
                let value = seed.deserialize(&mut json).map_err(|error| without_position(&error))?;
                json.end().map_err(|error| without_position(&error))?;
                Ok(value)
            }
            Self::Protobuf { message, with_type } => {
                unless_swallowed(|| seed.deserialize(Node::Message { message, bytes, with_type }))
                    .map_err(|error| error.to_string())
            }
        }
    }

    /// Whether these are protobuf, all of which can be read, and have only fields that are in `seen`. Adds the others.
    pub fn is_familiar(self, bytes: &[u8], seen: &mut SeenFields) -> Result<bool, String> {
        let Self::Protobuf { message, with_type } = self else { return Ok(false) };
        let is_new =
            seen.note_object(Node::Message { message, bytes, with_type }).map_err(|error| error.to_string())?;
        Ok(!is_new)
    }
}

/// A column counts into a text that nobody sees. It differs in a replay, where the same object is spelt another way.
fn without_position(error: &serde_json::Error) -> String {
    let position = format!(" at line {} column {}", error.line(), error.column());
    error.to_string().trim_end_matches(&position).to_owned()
}

/// Why an object does not decode, without the value that serde quotes. For what may be a Secret.
pub fn without_values(cause: String) -> String {
    if cause.starts_with("missing field") {
        return cause;
    }
    // These put the value first. A message of the type's own may have it anywhere.
    let is_serdes = ["invalid type:", "invalid value:", "unknown variant"].iter().any(|start| cause.starts_with(start));
    match cause.rsplit_once(", expected ").filter(|_| is_serdes) {
        Some((_, wanted)) => format!("a value does not fit its type: expected {wanted}"),
        None => "a value does not fit its type".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cause_is_the_same_however_the_object_is_spelt() {
        for text in [r#"["\u0026",1]"#, r#"["&", 1]"#] {
            let cause = Form::Json.decode::<[String; 2]>(text.as_bytes()).unwrap_err();
            assert_eq!(cause, "invalid type: integer `1`, expected a string");
        }
    }

    #[test]
    fn a_cause_is_told_without_the_value() {
        for (cause, told) in [
            (r#"invalid type: string "hunter2", expected u8"#, "a value does not fit its type: expected u8"),
            (r#"bad key, expected 32 hex digits, got "hunter2""#, "a value does not fit its type"),
        ] {
            assert_eq!(without_values(cause.into()), told);
        }
    }

    /// A type may take the items of a list, and refuse the `apiVersion` that a watch event has.
    #[test]
    fn the_first_object_that_names_its_type_is_not_familiar() {
        let (message, mut seen) = (Message::of_kind("v1", "Node").unwrap(), SeenFields::default());
        let empty_metadata = [0x0a, 0];
        let is_familiar =
            |with_type| Form::Protobuf { message, with_type }.is_familiar(&empty_metadata, &mut seen).unwrap();
        assert_eq!([false, false, true, true].map(is_familiar)[1..], [true, false, true]);
    }
}
