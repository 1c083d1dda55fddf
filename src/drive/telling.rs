//! Objects and their changes in words that are the same in every run.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{
    recording::Secrecy,
    runtime::printable::Printable,
    server::{has_a_generated_name, is_deleting, meta},
};

/// What says which object it is, or differs from run to run.
const UNTOLD: [&str; 10] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generateName",
    "generation",
    "managedFields",
    "name",
    "namespace",
    "resourceVersion",
    "uid",
];

/// Of a UID that a server made.
const UID_LENGTH: usize = 36;

/// What stands before the name of something in another cluster.
pub(crate) fn in_cluster(cluster: &str) -> String {
    if cluster.is_empty() { String::new() } else { format!("{cluster}:") }
}

/// Remembers the words that it has given to UIDs, generated names and secret values.
#[derive(Default)]
pub(crate) struct Teller {
    /// By UID, which object it is.
    uids: BTreeMap<String, String>,
    generated_names: BTreeMap<String, String>,
    /// The same for the last word of each, since a text is made steady word by word.
    generated_words: BTreeMap<String, String>,
    counts_by_prefix: BTreeMap<String, usize>,
    secrets: BTreeMap<Vec<u8>, usize>,
}

impl Teller {
    /// `ConfigMap shop/settings`. `cluster` is empty for the client's own.
    pub fn name(&mut self, cluster: &str, object: &Value) -> String {
        let (prefix, mut name) = (meta(object, "generateName"), meta(object, "name").to_owned());
        if has_a_generated_name(object) {
            if !self.generated_names.contains_key(&name) {
                self.number(&name, prefix);
            }
            name = self.generated_names[&name].clone();
        }
        let separator = if meta(object, "namespace").is_empty() { "" } else { "/" };
        let kind = object["kind"].as_str().unwrap_or_default();
        let told = Printable(&format!("{}{kind} {}{separator}{name}", in_cluster(cluster), meta(object, "namespace")))
            .to_string();
        // One written by hand, such as `1`, is the same in each run, and may be any word.
        if meta(object, "uid").len() == UID_LENGTH && cluster.is_empty() {
            self.uids.insert(meta(object, "uid").to_owned(), told.clone());
        }
        told
    }

    fn number(&mut self, generated_name: &str, prefix: &str) {
        let count = self.counts_by_prefix.entry(prefix.to_owned()).or_default();
        *count += 1;
        let told = format!("{prefix}({count})");
        let head = generated_name.trim_end_matches(is_in_a_word).len();
        self.generated_words.insert(generated_name[head..].to_owned(), told[head..].to_owned());
        self.generated_names.insert(generated_name.to_owned(), told);
    }

    /// A phrase for each field that differs: `data.size = "3"`, `data.size is removed`.
    pub fn differences(&mut self, before: Option<&Value>, after: &Value) -> Vec<String> {
        let (old, new) = (before.map(|before| self.fields(before)).unwrap_or_default(), self.fields(after));
        let set = new
            .iter()
            .filter(|(path, value)| old.get(*path) != Some(value))
            .map(|(path, value)| (self.steady(path), format!("= {value}")));
        let is_filled =
            |path: &str| new.keys().any(|inner| inner.strip_prefix(path).is_some_and(|it| it.starts_with('.')));
        let is_removed =
            |(path, value): &(&String, &String)| !(new.contains_key(*path) || (*value == "{}" && is_filled(path)));
        let removed = old.iter().filter(is_removed).map(|(path, _)| (self.steady(path), "is removed".to_owned()));
        let begins_to_end = is_deleting(after) && !before.is_some_and(is_deleting);
        // A map's key may be a UID. Two of those can be told alike, so the paths are made steady only now.
        let sorted = [Vec::from_iter(set), Vec::from_iter(removed)].into_iter().flat_map(|mut fields| {
            fields.sort();
            fields.into_iter().map(|(path, what)| format!("{path} {what}"))
        });
        let phrases = sorted.chain(begins_to_end.then(|| "is being deleted".to_owned()));
        phrases.map(|phrase| Printable(&phrase).to_string()).collect()
    }

    /// `text` with words in the place of what differs from run to run.
    pub fn steady(&self, text: &str) -> String {
        let tell = |piece: &str| {
            let word = piece.trim_end_matches(|c| !is_in_a_word(c));
            let uid = || self.uids.get(word).map(|object| format!("(UID of {object})"));
            let told = self.generated_words.get(word).cloned().or_else(uid);
            told.map_or_else(|| piece.to_owned(), |told| told + &piece[word.len()..])
        };
        text.split_inclusive(|c| !is_in_a_word(c)).map(tell).collect()
    }

    fn fields(&mut self, object: &Value) -> BTreeMap<String, String> {
        let (mut object, mut fields) = (object.clone(), BTreeMap::new());
        Secrecy::Ordinary.visit(&mut object, &mut |value, spelling| {
            let next = self.secrets.len() + 1;
            *value = format!("(secret {})", self.secrets.entry(spelling.read(value)).or_insert(next)).into();
        });
        if let Some(top) = object.as_object_mut() {
            top.retain(|name, _| name != "apiVersion" && name != "kind");
        }
        if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
            metadata.retain(|name, _| !UNTOLD.contains(&name.as_str()));
        }
        self.collect(&object, "", &mut fields);
        fields
    }

    fn collect(&self, value: &Value, path: &str, fields: &mut BTreeMap<String, String>) {
        match value {
            Value::Null => {}
            // It can mean a lot, as a rule that allows everything does. An empty `spec` or `status` means nothing.
            Value::Object(inner) if inner.is_empty() && path.contains(['.', '[']) => {
                _ = fields.insert(path.to_owned(), "{}".into());
            }
            Value::Object(inner) => {
                for (name, field) in inner.iter().filter(|(name, _)| *name != "resourceVersion") {
                    self.collect(field, format!("{path}.{name}").trim_start_matches('.'), fields);
                }
            }
            Value::Array(list) if list.iter().any(Value::is_object) => {
                for (place, item) in list.iter().enumerate() {
                    let is_unique = |key: &&str| {
                        item[key].is_string() && list.iter().filter(|it| it[key] == item[key]).count() == 1
                    };
                    let key = ["name", "type", "key"].into_iter().find(is_unique).and_then(|key| item[key].as_str());
                    let label = key.map_or_else(|| place.to_string(), |key| self.steady(key));
                    self.collect(item, &format!("{path}[{label}]"), fields);
                }
            }
            Value::String(text) if text.parse::<jiff::Timestamp>().is_ok() => {
                _ = fields.insert(path.to_owned(), "(time)".into());
            }
            leaf => _ = fields.insert(path.to_owned(), self.steady(&leaf.to_string())),
        }
    }
}

fn is_in_a_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '-'
}
