//! The steps of the scripts for the worker.

use std::{cell::RefCell, collections::HashMap, future::poll_fn, rc::Rc, task::Poll};

use super::{Subject, millis, task::Task};
use crate::{
    exercises::worker::{Controller, SyncError, run_worker},
    given::rate_limiting::RateLimitingQueue,
};

/// A controller whose syncs last until the script says how they end.
#[derive(Default)]
struct Scripted {
    queue: RateLimitingQueue,
    outcomes: RefCell<HashMap<String, Result<(), SyncError>>>,
    journal: RefCell<Vec<String>>,
}

impl Controller for Scripted {
    async fn sync(&self, key: &str) -> Result<(), SyncError> {
        self.journal.borrow_mut().push(format!("sync {key} begins"));
        poll_fn(|_| self.outcomes.borrow_mut().remove(key).map_or(Poll::Pending, Poll::Ready)).await
    }

    fn report_giving_up(&self, key: &str) {
        self.journal.borrow_mut().push(format!("gave up on {key}"));
    }
}

struct TwoWorkers {
    controller: Rc<Scripted>,
    workers: [Task; 2],
}

pub fn new() -> Box<dyn Subject> {
    let controller = Rc::new(Scripted::default());
    let workers = [controller.clone(), controller.clone()].map(|controller| {
        Task::new(async move {
            run_worker(&controller.queue, &*controller).await;
            controller.journal.borrow_mut().push("a worker stops".to_owned());
        })
    });
    Box::new(TwoWorkers { controller, workers })
}

impl Subject for TwoWorkers {
    fn step(&mut self, verb: &str, rest: &str) -> Vec<String> {
        let Scripted { queue, outcomes, journal } = &*self.controller;
        match verb {
            "add" => queue.add(rest),
            "succeed" => _ = outcomes.borrow_mut().insert(rest.to_owned(), Ok(())),
            "fail" => _ = outcomes.borrow_mut().insert(rest.to_owned(), Err(SyncError)),
            "sleep" => queue.pass(millis(rest)),
            "num_requeues" => return vec![queue.num_requeues(rest).to_string()],
            "shutdown" => queue.shut_down(),
            _ => panic!("unknown step {verb}"),
        }
        self.workers.iter_mut().for_each(Task::run);
        journal.take()
    }
}
