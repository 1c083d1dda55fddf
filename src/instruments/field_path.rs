//! Picks the values of one field out of an object, and decodes nothing else of it.

use std::fmt;

use serde::{
    Deserializer, Serialize,
    de::{DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor},
};

use crate::client::wire::Form;

/// The keys that lead to a field.
#[derive(Clone)]
pub struct FieldPath(Vec<String>);

impl FieldPath {
    pub fn new(keys: &[&str]) -> Self {
        Self(keys.iter().map(|&key| key.to_owned()).collect())
    }

    pub fn values_in(&self, form: Form, bytes: &[u8]) -> Result<Vec<String>, String> {
        let mut found = Vec::new();
        form.read(bytes, Search { keys: &self.0, found: &mut found })?;
        Ok(found)
    }

    /// An object that cannot be written as JSON has no fields.
    pub fn values_of(&self, object: &impl Serialize) -> Vec<String> {
        self.values_in(Form::Json, &serde_json::to_vec(object).unwrap_or_default()).unwrap_or_default()
    }
}

struct Search<'a> {
    /// What is left of the path.
    keys: &'a [String],
    found: &'a mut Vec<String>,
}

impl Search<'_> {
    fn meet(self, value: &dyn fmt::Display) {
        if self.keys.is_empty() {
            self.found.push(value.to_string());
        }
    }
}

impl<'de> DeserializeSeed<'de> for Search<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<(), D::Error> {
        from.deserialize_any(self)
    }
}

macro_rules! plain_values {
    ($($method:ident $kind:ty),*) => {$(
        fn $method<E: Error>(self, value: $kind) -> Result<(), E> {
            self.meet(&value);
            Ok(())
        }
    )*};
}

impl<'de> Visitor<'de> for Search<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    plain_values!(visit_str &str, visit_bool bool, visit_i64 i64, visit_u64 u64, visit_f64 f64);

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(Search { keys: self.keys, found: self.found })?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        while let Some(is_on_path) = entries.next_key_seed(IsKey(self.keys.first()))? {
            if is_on_path {
                entries.next_value_seed(Search { keys: &self.keys[1..], found: self.found })?;
            } else {
                entries.next_value::<IgnoredAny>()?;
            }
        }
        Ok(())
    }
}

/// Compares a key without copying it.
struct IsKey<'a>(Option<&'a String>);

impl<'de> DeserializeSeed<'de> for IsKey<'_> {
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<bool, D::Error> {
        from.deserialize_str(self)
    }
}

impl Visitor<'_> for IsKey<'_> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E: Error>(self, key: &str) -> Result<bool, E> {
        Ok(self.0.is_some_and(|wanted| wanted == key))
    }
}
