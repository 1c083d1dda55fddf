//! The steps of the scripts for DeltaFIFO. Each is answered with all the deltas that wait.

use std::collections::BTreeMap;

use super::{Subject, join_or_empty};
use crate::{
    exercises::delta_fifo::{Delta, DeltaFifo},
    given::object::Object,
};

#[derive(Default)]
struct FifoAndStore {
    fifo: DeltaFifo,
    store: BTreeMap<String, Object>,
}

pub fn new() -> Box<dyn Subject> {
    Box::new(FifoAndStore::default())
}

impl Subject for FifoAndStore {
    fn step(&mut self, verb: &str, rest: &str) -> Vec<String> {
        let mut lines = Vec::new();
        match verb {
            "add" => self.fifo.add(Object::parse(rest)),
            "update" => self.fifo.update(Object::parse(rest)),
            "delete" => self.fifo.delete(Object::parse(rest), &self.store),
            "replace" => self.fifo.replace(Object::parse_all(rest), &self.store),
            "resync" => self.fifo.resync(&self.store),
            "pop" => lines.push(format!("popped {}", self.pop())),
            "has_synced" => return vec![self.fifo.has_synced().to_string()],
            _ => panic!("unknown step {verb}"),
        }
        let waiting = self.fifo.order.iter().map(|name| match self.fifo.deltas.get(name) {
            Some(deltas) => describe(deltas),
            None => format!("[{name} is in `order`, but not in `deltas`]"),
        });
        lines.push(format!("fifo: {}", join_or_empty(waiting)));
        lines
    }
}

impl FifoAndStore {
    fn pop(&mut self) -> String {
        let Some(deltas) = self.fifo.pop() else { return "nothing".to_owned() };
        for Delta { kind, object } in &deltas {
            if kind.is_deletion() {
                self.store.remove(&object.name);
            } else {
                self.store.insert(object.name.clone(), object.clone());
            }
        }
        describe(&deltas)
    }
}

fn describe(deltas: &[Delta]) -> String {
    let words = deltas.iter().map(|delta| format!("{:?} {}", delta.kind, delta.object.name_and_version()));
    format!("[{}]", Vec::from_iter(words).join(", "))
}
