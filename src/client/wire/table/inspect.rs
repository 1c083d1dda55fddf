//! What can be done with an object's protobuf without decoding it into a type.

use prost::encoding::{WireType, encode_key, encode_varint};

use super::{
    Node, TableError,
    access::{Entries, Items},
    fields::Fields,
    node::Scratch,
    records::{Payload, Records},
};

const METADATA: u32 = 1;
const MANAGED_FIELDS: u64 = 17;

/// The object without `metadata.managedFields`. `None` if it has none, or cannot be read that far.
pub fn without_managed_fields(object: &[u8]) -> Option<Vec<u8>> {
    let mut rest_of_object = Records(object);
    let (1, Payload::Bytes(metadata)) = rest_of_object.next().ok()?? else { return None };
    let mut rest_of_metadata = Records(metadata);
    let before = loop {
        let before = &metadata[..metadata.len() - rest_of_metadata.0.len()];
        if let (_, 1..) = rest_of_metadata.take_run(MANAGED_FIELDS).ok()? {
            break before;
        }
        rest_of_metadata.next().ok()??;
    };

    let length = before.len() + rest_of_metadata.0.len();
    let mut trimmed = Vec::with_capacity(object.len() - metadata.len() + length);
    encode_key(METADATA, WireType::LengthDelimited, &mut trimmed);
    encode_varint(length as u64, &mut trimmed);
    for part in [before, rest_of_metadata.0, rest_of_object.0] {
        trimmed.extend_from_slice(part);
    }
    Some(trimmed)
}

/// The fields of the table that some objects have had, by their lines.
#[derive(Default)]
pub struct SeenFields {
    by_line: Vec<bool>,
    /// `apiVersion` and `kind`, which the items of a list lack.
    type_meta: bool,
}

impl SeenFields {
    /// Reads every value in `node`, so it fails where any reader could. True if it met something for the first time.
    pub fn note_object(&mut self, node: Node) -> Result<bool, TableError> {
        let names_its_type = matches!(node, Node::Message { with_type: true, .. });
        let is_new = self.note(node)?;
        Ok((names_its_type && !std::mem::replace(&mut self.type_meta, true)) || is_new)
    }

    fn note(&mut self, node: Node) -> Result<bool, TableError> {
        let mut is_new = false;
        match node.read(&mut Scratch::default())? {
            Node::Message { message, bytes, .. } => {
                let mut fields = Fields::new(message, bytes, None);
                while let Some((field, value)) = fields.next()? {
                    // A field that is null says nothing of what a type makes of its values.
                    is_new |= self.insert(2 * field.line + usize::from(matches!(value, Node::Null)));
                    is_new |= self.note(value)?;
                }
            }
            list @ Node::List(..) => {
                let mut items = Items::of(list)?;
                while let Some(item) = items.next()? {
                    is_new |= self.note_element(item)?;
                }
            }
            map @ Node::Map(..) => {
                let mut entries = Entries::of(map, None)?;
                while entries.next_key()?.is_some() {
                    is_new |= self.note_element(entries.value())?;
                }
            }
            _ => {}
        }
        Ok(is_new)
    }

    /// A null within a list or a map is rare, and counts as new each time.
    fn note_element(&mut self, node: Node) -> Result<bool, TableError> {
        let mut scratch = Scratch::default();
        match node.read(&mut scratch)? {
            Node::Null => Ok(true),
            node => self.note(node),
        }
    }

    fn insert(&mut self, place: usize) -> bool {
        if self.by_line.len() <= place {
            self.by_line.resize(place + 1, false);
        }
        !std::mem::replace(&mut self.by_line[place], true)
    }
}
