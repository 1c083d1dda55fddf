//! The steps of the scripts for the indexer. Each is answered with all that the indexer holds.

use super::{Subject, join_or_empty};
use crate::{exercises::indexer::Indexer, given::object::Object};

pub fn new() -> Box<dyn Subject> {
    Box::new(Indexer::default())
}

impl Subject for Indexer {
    fn step(&mut self, verb: &str, rest: &str) -> Vec<String> {
        let name = Object::parse(rest).name;
        let stored = self.objects.get(&name).cloned();
        let returned = match verb {
            "insert" => self.insert(Object::parse(rest)),
            "delete" => self.delete(rest),
            "replace" => {
                self.replace(Object::parse_all(rest));
                stored.clone()
            }
            _ => panic!("unknown step {verb}"),
        };
        let objects = self.objects.values().map(|object| format!("{}={}", object.name, object.colors.join(",")));
        let index = self.by_color.iter().map(|(color, names)| {
            let names = Vec::from_iter(names.iter().map(String::as_str));
            format!("{color}[{}]", names.join(" "))
        });
        let mut lines = vec![format!("objects: {}; index: {}", join_or_empty(objects), join_or_empty(index))];
        // client-go's methods return nothing to compare with, but the whole controller will rely on this.
        if returned != stored {
            lines.push(format!("and `{verb}` did not return the copy that was stored before"));
        }
        lines
    }
}
