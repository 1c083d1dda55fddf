//! The reflector. Chapter 2 explains it. In client-go it is `tools/cache/reflector.go`.
//!
//! It keeps a store equal to the server: it lists, and then it watches. Read
//! `exercises/src/given/server.rs` first, for the calls that you can make on `self.server` and `self.store`.

use std::rc::Rc;

use crate::given::server::{Error, Event, Server, Store, Watch};

pub struct Reflector {
    server: Server,
    store: Rc<dyn Store>,
    /// The version of the last list, event or bookmark. It starts as "0", which means "any version will do".
    last_version: String,
}

impl Reflector {
    pub fn new(server: Server, store: Rc<dyn Store>) -> Self {
        Self { server, store, last_version: "0".to_owned() }
    }

    pub async fn run(mut self) {
        loop {
            if self.list().await.is_ok() {
                self.watch().await;
            }
            self.server.pause().await;
        }
    }

    /// Lists from `last_version`, replaces the store's content, and remembers the version of the list.
    ///
    /// If the server says `Gone`, that version is of no more use. Change it to "", which means "the latest", and ask
    /// once more, at once. Return any other error.
    async fn list(&mut self) -> Result<(), Error> {
        let list = match self.server.list(&self.last_version).await {
            Err(Error::Gone) => {
                self.last_version.clear();
                self.server.list(&self.last_version).await?
            }
            outcome => outcome?,
        };
        self.store.replace(list.objects);
        self.last_version = list.version;
        Ok(())
    }

    /// Opens one watch after another, each from `last_version`, and gives each to `handle_watch`.
    ///
    /// An error can come from opening a watch or from `handle_watch`, and means the same either way. After
    /// `TooManyRequests`, pause and go on. After any other, return, so that `run` lists again.
    async fn watch(&mut self) {
        loop {
            let outcome = match self.server.watch(&self.last_version).await {
                Ok(watch) => self.handle_watch(watch).await,
                Err(error) => Err(error),
            };
            match outcome {
                Ok(()) => {}
                Err(Error::TooManyRequests) => self.server.pause().await,
                Err(Error::Gone | Error::Internal) => return,
            }
        }
    }

    /// Passes the events of one watch on to the store, and keeps `last_version` up to date. Returns when it ends.
    async fn handle_watch(&mut self, mut watch: Watch) -> Result<(), Error> {
        while let Some(event) = watch.next().await {
            match event {
                Event::Added(object) => {
                    self.last_version.clone_from(&object.version);
                    self.store.add(object);
                }
                Event::Modified(object) => {
                    self.last_version.clone_from(&object.version);
                    self.store.update(object);
                }
                Event::Deleted(object) => {
                    self.last_version.clone_from(&object.version);
                    self.store.delete(object);
                }
                Event::Bookmark { version } => self.last_version = version,
                Event::Error(error) => return Err(error),
            }
        }
        Ok(())
    }
}
