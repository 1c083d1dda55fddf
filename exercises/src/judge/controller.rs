//! Connects all the exercises into one controller, and carries out the steps of its scripts.

use std::{cell::RefCell, rc::Rc};

use super::{Subject, millis, reflector::Reflecting, task::Task};
use crate::{
    exercises::{controller::ColorCounter, delta_fifo::DeltaFifo, worker::run_worker},
    given::{object::Object, server::Store},
};

/// The reflector writes to the FIFO, and the FIFO reads the controller's store.
#[derive(Default)]
struct Parts {
    fifo: RefCell<DeltaFifo>,
    controller: ColorCounter,
}

impl Store for Parts {
    fn add(&self, object: Object) {
        self.fifo.borrow_mut().add(object);
    }

    fn update(&self, object: Object) {
        self.fifo.borrow_mut().update(object);
    }

    fn delete(&self, object: Object) {
        self.fifo.borrow_mut().delete(object, &self.controller.store.borrow().objects);
    }

    fn replace(&self, objects: Vec<Object>) {
        self.fifo.borrow_mut().replace(objects, &self.controller.store.borrow().objects);
    }
}

struct Process {
    parts: Rc<Parts>,
    reflecting: Reflecting,
    worker: Task,
}

pub fn new() -> Box<dyn Subject> {
    let parts = Rc::new(Parts::default());
    let shared = parts.clone();
    let worker = Task::new(async move { run_worker(&shared.controller.queue, &shared.controller).await });
    Box::new(Process { reflecting: Reflecting::new(parts.clone()), parts, worker })
}

impl Subject for Process {
    fn step(&mut self, verb: &str, rest: &str) -> Vec<String> {
        let Parts { fifo, controller } = &*self.parts;
        match verb {
            "down" => controller.board.is_down.set(true),
            "up" => controller.board.is_down.set(false),
            "sleep" => controller.queue.pass(millis(rest)),
            _ => _ = self.reflecting.serve(verb, rest),
        }
        // The store catches up before the worker runs, so no sync sees half of a list.
        while let Some(deltas) = fifo.borrow_mut().pop() {
            controller.handle_deltas(deltas);
        }
        self.worker.run();
        // No order is promised among different keys.
        let mut writes = controller.board.writes.take();
        writes.sort();
        writes
    }
}
