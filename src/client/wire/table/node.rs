//! One value of an object.

use serde_json::Value;

use super::{
    Message, TableError,
    records::{Payload, Records},
    schema::Kind,
    special,
};

#[derive(Clone, Copy)]
pub enum Node<'a> {
    Null,
    Bool(bool),
    Integer(i64),
    Text(&'a str),
    /// A value that takes work to read, which is put off until someone wants it.
    Unread(Kind, Payload<'a>),
    /// The records of a list, and how many there are.
    List(Kind, Records<'a>, usize),
    Map(Kind, Records<'a>),
    /// `with_type` says whether JSON would have its `apiVersion` and `kind`. The items of a list come without.
    Message {
        message: &'static Message,
        bytes: &'a [u8],
        with_type: bool,
    },
    /// An array, an object or a number of embedded JSON.
    Json(&'a Value),
}

/// Where a value lives that had to be made, and is not among the bytes of the object.
#[derive(Default)]
pub(super) struct Scratch(Option<Value>);

impl<'a> Node<'a> {
    #[inline(always)]
    pub(super) fn of(kind: Kind, payload: Payload<'a>) -> Result<Self, TableError> {
        Ok(match kind {
            Kind::Bool => Self::Bool(payload.number()? != 0),
            Kind::Int32 => Self::Integer(i32::try_from(payload.number()?).map_err(TableError::new)?.into()),
            Kind::Int64 => Self::Integer(payload.number()?),
            Kind::Message(id) => Self::Message { message: id.get(), bytes: payload.bytes()?, with_type: true },
            // Go's zero time, and JSON that is not there.
            Kind::Time | Kind::MicroTime | Kind::Json if payload.bytes()?.is_empty() => Self::Null,
            _ => Self::Unread(kind, payload),
        })
    }

    pub(super) fn of_json(value: &'a Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(value) => Self::Bool(*value),
            Value::String(text) => Self::Text(text),
            _ => Self::Json(value),
        }
    }

    /// The same value, in any form but `Unread`.
    #[inline]
    pub(super) fn read<'b>(self, scratch: &'b mut Scratch) -> Result<Node<'b>, TableError>
    where
        'a: 'b,
    {
        match self {
            Self::Unread(Kind::String, payload) => Ok(Node::Text(payload.text()?)),
            Self::Unread(kind, payload) => read_special(kind, payload, scratch),
            _ => Ok(self),
        }
    }
}

fn read_special<'a>(kind: Kind, payload: Payload<'a>, scratch: &'a mut Scratch) -> Result<Node<'a>, TableError> {
    let made = match kind {
        Kind::Quantity => return special::quantity(payload).map(Node::Text),
        Kind::IntOrString => {
            return match special::int_or_string(payload)? {
                number @ Payload::Number(_) => Node::of(Kind::Int32, number),
                text @ Payload::Bytes(_) => text.text().map(Node::Text),
            };
        }
        Kind::Strings => {
            let mut records = Records(payload.bytes()?);
            return match (records.take_run(1)?, records.0) {
                ((_, 0), []) => Ok(Node::Null),
                ((run, count), []) => Ok(Node::List(Kind::String, run, count)),
                _ => Err(TableError::new("a list of strings holds something else")),
            };
        }
        Kind::Time => special::time(payload, 0)?.into(),
        Kind::MicroTime => special::time(payload, 6)?.into(),
        Kind::Bytes => special::base64(payload)?.into(),
        Kind::Json => special::json(payload)?,
        Kind::String | Kind::Bool | Kind::Int32 | Kind::Int64 | Kind::Message(_) => {
            unreachable!("`Node::of` and `Node::read` take these")
        }
    };
    Ok(Node::of_json(scratch.0.insert(made)))
}
