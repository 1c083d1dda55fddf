//! What a reflector reads from, and what it writes to.

use std::{cell::RefCell, future::poll_fn, rc::Rc, task::Poll};

use super::object::Object;

/// Where a reflector puts what it hears.
pub trait Store {
    fn add(&self, object: Object);
    fn update(&self, object: Object);
    fn delete(&self, object: Object);
    /// Makes `objects` the whole content.
    fn replace(&self, objects: Vec<Object>);
}

/// Every object, as of one version.
pub struct List {
    pub version: String,
    pub objects: Vec<Object>,
}

pub enum Event {
    Added(Object),
    Modified(Object),
    Deleted(Object),
    /// Nothing has changed, up to this version.
    Bookmark {
        version: String,
    },
    /// The watch has failed, and is over.
    Error(Error),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Error {
    /// 410: the server has forgotten the version that was asked for.
    Gone,
    /// 429: the server is busy.
    TooManyRequests,
    /// 500: something else went wrong.
    Internal,
}

/// An API server that does what a script says.
#[derive(Clone, Default)]
pub struct Server {
    /// For the judge: each request and pause.
    pub calls: Rc<RefCell<Vec<String>>>,
    /// For the judge: what the server sends next.
    pub outgoing: Rc<RefCell<Option<Message>>>,
}

impl Server {
    /// Asks for every object, in a state that is no older than `version`.
    pub async fn list(&self, version: &str) -> Result<List, Error> {
        self.calls.borrow_mut().push(format!("list({version:?})"));
        match self.receive().await {
            Message::Listed(list) => Ok(list),
            Message::Refused(error) => Err(error),
            _ => panic!("the reflector asked for a list, but the script answers a watch"),
        }
    }

    /// Asks for every change after `version`.
    pub async fn watch(&self, version: &str) -> Result<Watch, Error> {
        self.calls.borrow_mut().push(format!("watch({version:?})"));
        match self.receive().await {
            Message::Opened => Ok(Watch(self.clone())),
            Message::Refused(error) => Err(error),
            _ => panic!("the reflector asked for a new watch, but the script does not answer that"),
        }
    }

    /// Leaves the server in peace for a moment.
    pub async fn pause(&self) {
        self.calls.borrow_mut().push("pause".to_owned());
        let mut is_over = false;
        poll_fn(|_| if std::mem::replace(&mut is_over, true) { Poll::Ready(()) } else { Poll::Pending }).await;
    }

    async fn receive(&self) -> Message {
        poll_fn(|_| self.outgoing.take().map_or(Poll::Pending, Poll::Ready)).await
    }
}

/// An open watch.
pub struct Watch(Server);

impl Watch {
    /// Waits for the next event. Returns `None` when the server closes the watch, which is normal.
    pub async fn next(&mut self) -> Option<Event> {
        match self.0.receive().await {
            Message::Event(event) => Some(event),
            Message::Closed => None,
            _ => panic!("the reflector reads from a watch that is over"),
        }
    }
}

/// For the judge: one thing that the server sends.
pub enum Message {
    Listed(List),
    Refused(Error),
    Opened,
    Event(Event),
    Closed,
}
