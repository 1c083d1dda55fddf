//! The table of Kubernetes' built-in types.
//!
//! In `schema.txt`, a line `message NAME` is followed by one for each field: its number, its name in JSON, its
//! [`Plurality`], its [`Kind`] and its [`WhenEmpty`]. A line `kind API_VERSION KIND MESSAGE` names the message of a resource.

use std::sync::LazyLock;

use foldhash::HashMap;

static MESSAGES: LazyLock<Vec<Message>> = LazyLock::new(|| parse(include_str!("schema.txt")));

#[derive(Debug, PartialEq)]
pub struct Message {
    pub name: &'static str,
    /// Its `apiVersion` and `kind`, if it is a whole object. Protobuf keeps these outside the message.
    pub type_meta: Option<[&'static str; 2]>,
    /// In the order of their numbers, which is the order in which Kubernetes writes them.
    pub(super) fields: Vec<Field>,
}

#[derive(Debug, PartialEq)]
pub struct Field {
    pub number: u64,
    pub name: &'static str,
    pub plurality: Plurality,
    pub kind: Kind,
    pub when_empty: WhenEmpty,
    /// Its line in the table, which no other field has.
    pub line: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Plurality {
    One,
    List,
    /// From strings to its kind.
    Map,
    /// A message of its own in protobuf. JSON has its fields among those of the message around it.
    Inline,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    String,
    Bool,
    Int32,
    Int64,
    /// Base64 in JSON.
    Bytes,
    /// A list of strings, wrapped in a message because it is the value of a map.
    Strings,
    Time,
    MicroTime,
    Quantity,
    IntOrString,
    /// `RawExtension` and `FieldsV1`, which hold JSON text.
    Json,
    Message(MessageId),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MessageId(usize);

/// What JSON has for an empty field. Protobuf writes every value, zero too, and leaves out only what is nil in Go.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WhenEmpty {
    /// The zero itself: a value without `omitempty`, or any struct.
    Keep,
    /// Nothing, though protobuf has a zero: a value with `omitempty` or `omitzero`.
    Omit,
    /// Nothing, as in protobuf, and a zero that is there counts: a pointer, list or map with `omitempty`.
    Unset,
    /// `null` where protobuf has nothing: a pointer, list or map without `omitempty`.
    Null,
}

impl MessageId {
    #[inline]
    pub fn get(self) -> &'static Message {
        &MESSAGES[self.0]
    }
}

impl Message {
    /// `None` for a kind that the table lacks, such as that of a custom resource.
    pub fn of_kind(api_version: &str, kind: &str) -> Option<&'static Self> {
        MESSAGES.iter().find(|message| message.type_meta == Some([api_version, kind]))
    }

    /// Whether its JSON can have this key.
    pub(super) fn has(&self, name: &str) -> bool {
        let is_type_meta = self.type_meta.is_some() && matches!(name, "apiVersion" | "kind");
        is_type_meta
            || self.fields.iter().any(|field| match (field.plurality, field.kind) {
                (Plurality::Inline, Kind::Message(inner)) => inner.get().has(name),
                _ => field.name == name,
            })
    }

    #[cfg(test)]
    pub(super) fn all() -> &'static [Self] {
        &MESSAGES
    }
}

/// The table is part of the program, so a line that makes no sense is a bug, and any test shows it.
fn parse(table: &'static str) -> Vec<Message> {
    let names = table.lines().filter_map(|line| line.strip_prefix("message "));
    let ids: HashMap<&str, usize> = names.zip(0..).collect();
    let mut messages: Vec<Message> = Vec::new();
    for (line, text) in table.lines().enumerate() {
        match Vec::from_iter(text.split(' '))[..] {
            ["#", ..] => {}
            ["message", name] => messages.push(Message { name, type_meta: None, fields: Vec::new() }),
            ["kind", api_version, kind, message] => messages[ids[message]].type_meta = Some([api_version, kind]),
            [number, name, plurality, kind, when_empty] => {
                let field = Field {
                    number: number.parse().expect("a field's line starts with its number"),
                    name,
                    plurality: parse_plurality(plurality),
                    kind: ids.get(kind).map_or_else(|| parse_kind(kind), |&id| Kind::Message(MessageId(id))),
                    when_empty: parse_when_empty(when_empty),
                    line,
                };
                messages.last_mut().expect("a field follows its message").fields.push(field);
            }
            _ => unreachable!("{text:?} is no line of the table"),
        }
    }
    messages
}

fn parse_plurality(word: &str) -> Plurality {
    match word {
        "one" => Plurality::One,
        "list" => Plurality::List,
        "map" => Plurality::Map,
        "inline" => Plurality::Inline,
        _ => unreachable!("{word} is no plurality"),
    }
}

fn parse_kind(word: &str) -> Kind {
    match word {
        "string" => Kind::String,
        "bool" => Kind::Bool,
        "int32" => Kind::Int32,
        "int64" => Kind::Int64,
        "bytes" => Kind::Bytes,
        "strings" => Kind::Strings,
        "time" => Kind::Time,
        "microtime" => Kind::MicroTime,
        "quantity" => Kind::Quantity,
        "intorstring" => Kind::IntOrString,
        "json" => Kind::Json,
        _ => unreachable!("{word} is no kind"),
    }
}

fn parse_when_empty(word: &str) -> WhenEmpty {
    match word {
        "keep" => WhenEmpty::Keep,
        "omit" => WhenEmpty::Omit,
        "unset" => WhenEmpty::Unset,
        "null" => WhenEmpty::Null,
        _ => unreachable!("{word} is no rule for empty fields"),
    }
}
