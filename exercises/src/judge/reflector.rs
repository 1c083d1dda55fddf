//! The steps of the scripts for the reflector. Each is something that the server does.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc};

use super::{Subject, join_or_empty, task::Task};
use crate::{
    exercises::reflector::Reflector,
    given::{
        object::Object,
        server::{Error, Event, List, Message, Server, Store},
    },
};

/// A reflector at work, and the server that it talks to.
pub struct Reflecting {
    server: Server,
    reflector: Task,
}

impl Reflecting {
    pub fn new(store: Rc<dyn Store>) -> Self {
        let server = Server::default();
        Self { reflector: Task::new(Reflector::new(server.clone(), store).run()), server }
    }

    /// Has the server take one step. Returns the requests and pauses that follow.
    pub fn serve(&mut self, verb: &str, rest: &str) -> Vec<String> {
        if verb != "start" {
            self.server.outgoing.replace(Some(message(verb, rest)));
        }
        self.reflector.run();
        self.server.calls.take()
    }
}

fn message(verb: &str, rest: &str) -> Message {
    match verb {
        "listed" => {
            let (version, objects) = rest.split_once(' ').unwrap_or((rest, ""));
            Message::Listed(List { version: version.to_owned(), objects: Object::parse_all(objects) })
        }
        "refused" => Message::Refused(error(rest)),
        "opened" => Message::Opened,
        "added" => Message::Event(Event::Added(Object::parse(rest))),
        "modified" => Message::Event(Event::Modified(Object::parse(rest))),
        "deleted" => Message::Event(Event::Deleted(Object::parse(rest))),
        "bookmark" => Message::Event(Event::Bookmark { version: rest.to_owned() }),
        "error" => Message::Event(Event::Error(error(rest))),
        "closed" => Message::Closed,
        _ => panic!("unknown step {verb}"),
    }
}

fn error(code: &str) -> Error {
    match code {
        "410" => Error::Gone,
        "429" => Error::TooManyRequests,
        _ => Error::Internal,
    }
}

#[derive(Default)]
struct PlainStore(RefCell<BTreeMap<String, Object>>);

impl Store for PlainStore {
    fn add(&self, object: Object) {
        self.0.borrow_mut().insert(object.name.clone(), object);
    }

    fn update(&self, object: Object) {
        self.add(object);
    }

    fn delete(&self, object: Object) {
        self.0.borrow_mut().remove(&object.name);
    }

    fn replace(&self, objects: Vec<Object>) {
        self.0.borrow_mut().clear();
        objects.into_iter().for_each(|object| self.add(object));
    }
}

impl PlainStore {
    fn describe(&self) -> String {
        format!("store: {}", join_or_empty(self.0.borrow().values().map(Object::name_and_version)))
    }
}

struct ReflectorAndStore {
    reflecting: Reflecting,
    store: Rc<PlainStore>,
}

pub fn new() -> Box<dyn Subject> {
    let store = Rc::new(PlainStore::default());
    Box::new(ReflectorAndStore { reflecting: Reflecting::new(store.clone()), store })
}

impl Subject for ReflectorAndStore {
    fn step(&mut self, verb: &str, rest: &str) -> Vec<String> {
        let before = self.store.describe();
        let mut lines = self.reflecting.serve(verb, rest);
        let after = self.store.describe();
        if after != before {
            lines.insert(0, after);
        }
        lines
    }
}
