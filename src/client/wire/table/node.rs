//! One value of an object, as serde sees it.
//!
//! There is a single `Deserializer` for values of every kind. Each further one would make the compiler build another
//! copy of the decoder of every Kubernetes type that a program uses.

use serde::{
    Deserializer,
    de::{IntoDeserializer, Visitor},
};
use serde_json::Value;

use super::{
    Error, Message,
    access::{Entries, Items},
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
    #[inline]
    pub(super) fn of(kind: Kind, payload: Payload<'a>) -> Result<Self, Error> {
        Ok(match kind {
            Kind::Bool => Self::Bool(payload.number()? != 0),
            Kind::Int32 => special::int32(payload)?,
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
    pub(super) fn read<'b>(self, scratch: &'b mut Scratch) -> Result<Node<'b>, Error>
    where
        'a: 'b,
    {
        match self {
            Self::Unread(Kind::String, payload) => Ok(Node::Text(payload.text()?)),
            Self::Unread(kind, payload) => read_special(kind, payload, scratch),
            _ => Ok(self),
        }
    }

    /// Hands over anything but a list or a map.
    fn visit_plain<'de, V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.read(&mut Scratch::default())? {
            Node::Text(text) => visitor.visit_str(text),
            Node::Bool(value) => visitor.visit_bool(value),
            // As serde_json does.
            Node::Integer(number @ 0..) => visitor.visit_u64(number.cast_unsigned()),
            Node::Integer(number) => visitor.visit_i64(number),
            Node::Null => visitor.visit_unit(),
            Node::Json(Value::Number(number)) => number.deserialize_any(visitor).map_err(Error::new),
            _ => Err(Error::new("expected a plain value")),
        }
    }
}

fn read_special<'a>(kind: Kind, payload: Payload<'a>, scratch: &'a mut Scratch) -> Result<Node<'a>, Error> {
    let made = match kind {
        Kind::Quantity => return special::quantity(payload),
        Kind::IntOrString => return special::int_or_string(payload),
        Kind::Strings => {
            let mut records = Records(payload.bytes()?);
            return match (records.take_run(1)?, records.0) {
                ((_, 0), []) => Ok(Node::Null),
                ((run, count), []) => Ok(Node::List(Kind::String, run, count)),
                _ => Err(Error::new("a list of strings holds something else")),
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

macro_rules! plain_values {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            self.visit_plain(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for Node<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let mut scratch = Scratch::default();
        match self.read(&mut scratch)? {
            node @ (Node::List(..) | Node::Json(Value::Array(_))) => node.deserialize_seq(visitor),
            node @ (Node::Map(..) | Node::Message { .. } | Node::Json(Value::Object(_))) => {
                node.deserialize_map(visitor)
            }
            node => node.visit_plain(visitor),
        }
    }

    plain_values! {
        deserialize_bool deserialize_char deserialize_unit deserialize_f32 deserialize_f64
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64
    }

    #[inline]
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.read(&mut Scratch::default())? {
            Node::Text(text) => visitor.visit_str(text),
            _ => Err(Error::new("expected a string")),
        }
    }

    #[inline]
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    #[inline]
    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.read(&mut Scratch::default())? {
            Node::Text(text) => visitor.visit_bytes(text.as_bytes()),
            _ => Err(Error::new("expected a string")),
        }
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_bytes(visitor)
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let mut scratch = Scratch::default();
        // Only these can still turn out to be null.
        let may_be_null = matches!(self, Self::Unread(Kind::Json | Kind::Strings, _));
        match if may_be_null { self.read(&mut scratch)? } else { self } {
            Node::Null => visitor.visit_none(),
            node => visitor.visit_some(node),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let mut scratch = Scratch::default();
        let mut items = Items::of(self.read(&mut scratch)?)?;
        let value = visitor.visit_seq(&mut items)?;
        items.expect_end()?;
        Ok(value)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(self, _: &str, _: usize, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let mut scratch = Scratch::default();
        visitor.visit_map(&mut Entries::of(self.read(&mut scratch)?, None)?)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let mut scratch = Scratch::default();
        visitor.visit_map(&mut Entries::of(self.read(&mut scratch)?, Some(keys))?)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        match self.read(&mut Scratch::default())? {
            Node::Text(text) => visitor.visit_enum(text.into_deserializer()),
            _ => Err(Error::new("expected the name of a variant")),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        self.visit_plain(visitor)
    }

    #[inline]
    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }
}
