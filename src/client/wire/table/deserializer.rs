//! A [`Node`] as serde sees it.
//!
//! There is a single `Deserializer` for values of every kind. Each further one would make the compiler build another
//! copy of the decoder of every Kubernetes type that a program uses.

use serde::{
    Deserializer,
    de::{Error as _, IntoDeserializer, Visitor},
};
use serde_json::Value;

use super::{
    Node, TableError,
    access::{Entries, Items},
    node::Scratch,
    schema::Kind,
};

impl Node<'_> {
    /// Hands over anything but a list or a map.
    fn visit_plain<'de, V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TableError> {
        match self.read(&mut Scratch::default())? {
            Node::Text(text) => visitor.visit_str(text),
            Node::Bool(value) => visitor.visit_bool(value),
            // As serde_json does.
            Node::Integer(number @ 0..) => visitor.visit_u64(number.cast_unsigned()),
            Node::Integer(number) => visitor.visit_i64(number),
            Node::Null => visitor.visit_unit(),
            Node::Json(Value::Number(number)) => number.deserialize_any(visitor).map_err(TableError::custom),
            _ => Err(TableError::custom("expected a plain value")),
        }
    }
}

macro_rules! plain_values {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TableError> {
            self.visit_plain(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for Node<'_> {
    type Error = TableError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TableError> {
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
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TableError> {
        match self.read(&mut Scratch::default())? {
            Node::Text(text) => visitor.visit_str(text),
            _ => Err(TableError::custom("expected a string")),
        }
    }

    #[inline]
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TableError> {
        self.deserialize_str(visitor)
    }

    #[inline]
    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TableError> {
        self.deserialize_str(visitor)
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TableError> {
        match self.read(&mut Scratch::default())? {
            Node::Text(text) => visitor.visit_bytes(text.as_bytes()),
            _ => Err(TableError::custom("expected a string")),
        }
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TableError> {
        self.deserialize_bytes(visitor)
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TableError> {
        let mut scratch = Scratch::default();
        // Only these can still turn out to be null.
        let may_be_null = matches!(self, Self::Unread(Kind::Json | Kind::Strings, _));
        match if may_be_null { self.read(&mut scratch)? } else { self } {
            Node::Null => visitor.visit_none(),
            node => visitor.visit_some(node),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TableError> {
        let mut scratch = Scratch::default();
        let mut items = Items::of(self.read(&mut scratch)?)?;
        let value = visitor.visit_seq(&mut items)?;
        items.expect_end()?;
        Ok(value)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, TableError> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(self, _: &str, _: usize, visitor: V) -> Result<V::Value, TableError> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TableError> {
        let mut scratch = Scratch::default();
        visitor.visit_map(&mut Entries::of(self.read(&mut scratch)?, None)?)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, TableError> {
        let mut scratch = Scratch::default();
        visitor.visit_map(&mut Entries::of(self.read(&mut scratch)?, Some(keys))?)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, TableError> {
        match self.read(&mut Scratch::default())? {
            Node::Text(text) => visitor.visit_enum(text.into_deserializer()),
            // JSON may have a variant with fields here, so not even a lenient field may pass over this.
            Node::Message { .. } | Node::Map { .. } | Node::Json(Value::Object(_)) => {
                Err(TableError::new("a variant with fields can only be read from JSON"))
            }
            _ => Err(TableError::custom("expected the name of a variant")),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, TableError> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, TableError> {
        self.visit_plain(visitor)
    }

    #[inline]
    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TableError> {
        visitor.visit_unit()
    }
}
