//! The items of a list and the entries of a map or a message, as serde asks for them.

use serde::de::{DeserializeSeed, MapAccess, SeqAccess};
use serde_json::Value;

use super::{Node, TableError, fields::Fields, records::Records, schema::Kind};

pub enum Items<'a> {
    Records { kind: Kind, records: Records<'a>, left: usize },
    Json(std::slice::Iter<'a, Value>),
}

impl<'a> Items<'a> {
    pub fn of(node: Node<'a>) -> Result<Self, TableError> {
        match node {
            Node::List(kind, records, left) => Ok(Self::Records { kind, records, left }),
            Node::Json(Value::Array(items)) => Ok(Self::Json(items.iter())),
            _ => Err(serde::de::Error::custom("expected a list")),
        }
    }

    pub fn next(&mut self) -> Result<Option<Node<'a>>, TableError> {
        match self {
            Self::Records { kind, records, left } => {
                let Some((_, payload)) = records.next()? else { return Ok(None) };
                *left -= 1;
                Node::of(*kind, payload).map(Some)
            }
            Self::Json(items) => Ok(items.next().map(Node::of_json)),
        }
    }

    pub fn expect_end(&self) -> Result<(), TableError> {
        if self.size_hint() == Some(0) { Ok(()) } else { Err(TableError::new("a list is longer than its type allows")) }
    }
}

impl<'de> SeqAccess<'de> for Items<'_> {
    type Error = TableError;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, TableError> {
        match self.next()? {
            Some(node) => seed.deserialize(node).map(Some),
            None => Ok(None),
        }
    }

    /// With this, a `Vec` gets just the room that it needs.
    fn size_hint(&self) -> Option<usize> {
        Some(match self {
            Self::Records { left, .. } => *left,
            Self::Json(items) => items.len(),
        })
    }
}

pub struct Entries<'a> {
    source: EntrySource<'a>,
    /// That of the key which was handed over last.
    value: Node<'a>,
}

enum EntrySource<'a> {
    /// The values of `apiVersion` and `kind` that are still to come, and then the fields.
    Message(&'static [&'static str], Fields<'a>),
    /// Each record is a message `{1: key, 2: value}`.
    Map(Kind, Records<'a>),
    Json(serde_json::map::Iter<'a>),
}

impl<'a> Entries<'a> {
    /// `wanted` are the keys that the reader can hold, if it says.
    #[inline]
    pub fn of(node: Node<'a>, wanted: Option<&'static [&'static str]>) -> Result<Self, TableError> {
        let source = match node {
            Node::Message { message, bytes, with_type } => {
                let type_meta = match &message.type_meta {
                    Some(type_meta) if with_type => &type_meta[..],
                    _ => &[],
                };
                EntrySource::Message(type_meta, Fields::new(message, bytes, wanted))
            }
            Node::Map(kind, records) => EntrySource::Map(kind, records),
            Node::Json(Value::Object(entries)) => EntrySource::Json(entries.iter()),
            // From JSON, a struct can be read from a list.
            Node::List(..) | Node::Json(Value::Array(_)) => return Err(TableError::new("expected a map")),
            _ => return Err(serde::de::Error::custom("expected a map")),
        };
        Ok(Self { source, value: Node::Null })
    }

    pub fn next_key(&mut self) -> Result<Option<&'a str>, TableError> {
        let entry = match &mut self.source {
            EntrySource::Message([], fields) => fields.next()?.map(|(field, value)| (field.name, value)),
            EntrySource::Message(type_meta, _) => {
                let key = if type_meta.len() == 2 { "apiVersion" } else { "kind" };
                type_meta.split_off_first().map(|value| (key, Node::Text(value)))
            }
            EntrySource::Map(kind, records) => match records.next()? {
                Some((_, entry)) => match entry.parts()? {
                    [Some(key), Some(value)] => Some((key.text()?, Node::of(*kind, value)?)),
                    // Bytes that are nil in Go.
                    [Some(key), None] if *kind == Kind::Bytes => Some((key.text()?, Node::Null)),
                    _ => return Err(TableError::new("an entry of a map lacks its key or its value")),
                },
                None => None,
            },
            EntrySource::Json(entries) => entries.next().map(|(key, value)| (key.as_str(), Node::of_json(value))),
        };
        let Some((key, value)) = entry else { return Ok(None) };
        self.value = value;
        Ok(Some(key))
    }

    pub fn value(&self) -> Node<'a> {
        self.value
    }
}

impl<'de> MapAccess<'de> for Entries<'_> {
    type Error = TableError;

    #[inline]
    fn next_key_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, TableError> {
        match Entries::next_key(self)? {
            Some(key) => seed.deserialize(Node::Text(key)).map(Some),
            None => Ok(None),
        }
    }

    #[inline]
    fn next_value_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<T::Value, TableError> {
        seed.deserialize(self.value)
    }
}
