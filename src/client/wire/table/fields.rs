//! Goes through a message, and gives the fields that its JSON would have.

use super::{
    Message, Node, TableError,
    records::{Payload, Records},
    schema::{Field, Kind, Plurality, WhenEmpty},
};

pub struct Fields<'a> {
    whole: &'static Message,
    /// The keys that the reader can hold. `None` if it takes any.
    wanted: Option<&'static [&'static str]>,
    current: Cursor<'a>,
    /// The messages that `current` is inlined in.
    outer: Vec<Cursor<'a>>,
}

/// The records and the table are both in the order of the numbers, so they are walked side by side.
#[derive(Clone, Copy)]
struct Cursor<'a> {
    message: &'static Message,
    fields: &'static [Field],
    records: Records<'a>,
}

impl<'a> Cursor<'a> {
    #[inline]
    fn new(message: &'static Message, bytes: &'a [u8]) -> Self {
        Self { message, fields: &message.fields, records: Records(bytes) }
    }
}

impl<'a> Fields<'a> {
    #[inline]
    pub fn new(message: &'static Message, bytes: &'a [u8], wanted: Option<&'static [&'static str]>) -> Self {
        Self { whole: message, wanted, current: Cursor::new(message, bytes), outer: Vec::new() }
    }

    #[inline(always)]
    pub fn next(&mut self) -> Result<Option<(&'static Field, Node<'a>)>, TableError> {
        loop {
            let cursor = &mut self.current;
            let mut after = cursor.records;
            let record = after.next()?;
            let number = record.map_or(u64::MAX, |(number, _)| number);

            while let Some(absent) = cursor.fields.first().filter(|field| field.number < number) {
                cursor.fields = &cursor.fields[1..];
                if absent.when_empty == WhenEmpty::Null {
                    return Ok(Some((absent, Node::Null)));
                }
            }
            let Some((_, payload)) = record else {
                let Some(outer) = self.outer.pop() else { return Ok(None) };
                self.current = outer;
                continue;
            };
            let Some(field) = cursor.fields.first().filter(|field| field.number == number) else {
                cursor.records = after;
                self.pass_over_unknown(number)?;
                continue;
            };
            cursor.fields = &cursor.fields[1..];

            if let Plurality::List | Plurality::Map = field.plurality {
                let (run, count) = cursor.records.take_run(number)?;
                let is_list = field.plurality == Plurality::List;
                let node = if is_list { Node::List(field.kind, run, count) } else { Node::Map(field.kind, run) };
                return Ok(Some((field, node)));
            }
            cursor.records = after;
            if let (Plurality::Inline, Kind::Message(inner)) = (field.plurality, field.kind) {
                self.outer.push(self.current);
                self.current = Cursor::new(inner.get(), payload.bytes()?);
            } else if !(field.when_empty == WhenEmpty::Omit && is_zero(field.kind, payload)?) {
                return Ok(Some((field, Node::of(field.kind, payload)?)));
            }
        }
    }

    /// A number that the table lacks comes from a newer server. We cannot know its name. But if the table has every key
    /// that the reader can hold, it is none of those, and the reader would have ignored it in JSON too.
    #[cold]
    fn pass_over_unknown(&self, number: u64) -> Result<(), TableError> {
        let message = self.current.message;
        if message.fields.iter().any(|field| field.number == number) {
            return Err(TableError::new(format_args!("field {number} of {} is out of order", message.name)));
        }
        match self.wanted {
            Some(keys) if keys.iter().all(|key| self.whole.has(key)) => Ok(()),
            _ => Err(TableError::new(format_args!(
                "{} has a field {number} that this program does not know",
                message.name
            ))),
        }
    }
}

#[inline]
fn is_zero(kind: Kind, payload: Payload) -> Result<bool, TableError> {
    match kind {
        Kind::String | Kind::Bool | Kind::Int32 | Kind::Int64 | Kind::Bytes | Kind::Time | Kind::MicroTime => {
            Ok(payload.is_zero())
        }
        // Kubernetes leaves out no other kind today. A test says when a new table does.
        _ => Err(TableError::new("a struct that is left out when it is zero")),
    }
}
