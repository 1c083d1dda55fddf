//! Doing again what *others* did to a cluster, while your controllers run freely against it.
//!
//! A [replay](crate::replay) asks what exactly happened, and needs the code that made the recording. A [`Drive`] asks
//! whether today's code is right, so its files go on working when the controllers change.
//!
//! Files (`files.rs`, `recorded.rs`) show objects in one state after another. The differences between those
//! (`history.rs`, `doubts.rs`) are the steps of a script (`script.rs`). The others play them on an in-memory server (`others.rs`,
//! `run.rs`, `spins.rs`), and what the controllers make of each step is told as a story (`story.rs`, `telling.rs`, `syncs.rs`).

mod combine;
mod documents;
mod doubts;
mod files;
mod history;
mod others;
mod plurals;
mod recorded;
mod run;
mod script;
mod spins;
mod story;
mod syncs;
mod telling;
mod walk;

use std::{fmt, path::Path, sync::Arc, time::Duration};

use bytes::Bytes;
use script::{Invariant, Prepare, Script, USUAL_PAUSE};
#[cfg(feature = "testing")]
pub(crate) use {
    others::Others,
    spins::{SpinLimit, minding_spins},
    telling::{Teller, in_cluster},
};

pub use crate::server::{LoggedRequest, MemoryServer};
use crate::{
    client::Client,
    manager::Manager,
    recording::{FileText, Header, RecordingError},
};

/// Plays files to controllers, step by step, on a [`MemoryServer`] and in virtual time.
///
/// A file may be a recording, the output of `kubectl get --watch`, a list, manifests, or steps written by hand.
/// `docs/testing.md` describes them.
///
/// ```
/// use kubeloop::{controllers::node_ipam, drive::Drive, manager::Manager};
///
/// let drive = Drive::parse("example", "create: {apiVersion: v1, kind: Node, metadata: {name: a}}")?;
/// let config = node_ipam::Config::new("10.0.0.0/16".parse()?);
/// let outcome = drive.run(|client| Manager::new(client).controller("ipam", |context| node_ipam::run(context, config)));
/// assert!(outcome.to_string().contains(r#"~ Node a: spec.podCIDR = "10.0.0.0/24""#));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
#[must_use = "a drive does nothing until it is run"]
pub struct Drive {
    pub(crate) script: Arc<Script>,
    pub(crate) prepare: Vec<Prepare>,
    pub(crate) invariants: Vec<Invariant>,
    pub(crate) pause: Duration,
}

/// What came of a [`Drive`].
///
/// It prints as a story: each step, and what the controllers changed in answer. Versions, UIDs, times and the order of
/// writes are left out, so the text is fit for a snapshot test.
#[derive(Debug)]
#[must_use = "a drive proves nothing until its outcome is checked"]
pub struct Outcome {
    server: MemoryServer,
    story: String,
    failure: Option<String>,
    #[cfg_attr(not(feature = "testing"), expect(dead_code, reason = "only a hunt reads it"))]
    pub(crate) waited: Vec<Duration>,
}

impl Drive {
    /// Reads files of at most 1 GiB each. Changes that were captured from one cluster are merged in their true order.
    pub fn open<P: AsRef<Path>>(paths: impl IntoIterator<Item = P>) -> Result<Self, RecordingError> {
        let read = |path: P| Ok((path.as_ref().display().to_string(), RecordingError::read(path.as_ref())?));
        Self::from_files(&paths.into_iter().map(read).collect::<Result<Vec<_>, RecordingError>>()?)
    }

    /// Reads one file that is at hand; `name` is for errors.
    pub fn parse(name: &str, content: impl AsRef<[u8]>) -> Result<Self, RecordingError> {
        Self::from_files(&[(name.to_owned(), Bytes::copy_from_slice(content.as_ref()))])
    }

    fn from_files(contents: &[(String, Bytes)]) -> Result<Self, RecordingError> {
        if contents.is_empty() {
            return Err(RecordingError::new("the drive", None, "it was given no file"));
        }
        let mut reading = files::Reading::default();
        for (name, content) in contents {
            reading.add(name, &FileText::new(content))?;
        }
        let script = Arc::new(reading.finish());
        Ok(Self { script, prepare: Vec::new(), invariants: Vec::new(), pause: USUAL_PAUSE })
    }

    /// The header of the earliest recording among the files.
    pub fn header(&self) -> Option<&Header> {
        self.script.header.as_ref()
    }

    /// Sets the server up before anything else: to [serve](MemoryServer::serve) a resource, say, or a back end.
    ///
    /// A custom resource that is in the files needs none of that. But it gets a plural by the rules of English, and a
    /// `status` subresource. If either is wrong, put its definition into a file.
    pub fn prepare(mut self, prepare: impl Fn(&MemoryServer) + Send + Sync + 'static) -> Self {
        self.prepare.push(Arc::new(prepare));
        self
    }

    /// Adds something that must hold after every step, once the controllers have come to rest.
    pub fn invariant(mut self, holds: impl Fn(&MemoryServer) -> Result<(), String> + Send + Sync + 'static) -> Self {
        self.invariants.push(Arc::new(holds));
        self
    }

    /// For how long the controllers must change nothing to count as at rest. The default is 1 s.
    /// The drive fails if they change an object in more than 10 pauses of one step, and have not come to rest
    /// 60 pauses later. It also fails if, within a minute, they sync one key 10,000 times, and twice more for each object.
    /// And so it does if they answer one step with over 10,000 changes, and over 100 for each object that there was.
    pub fn pause(self, pause: Duration) -> Self {
        Self { pause: pause.max(Duration::from_millis(1)), ..self }
    }

    /// Runs the manager that `build` makes from the server's client, on a paused runtime of its own.
    ///
    /// # Panics
    ///
    /// If `build` or an invariant panics, or if the system cannot start a thread.
    pub fn run(&self, build: impl FnOnce(Client) -> Manager + Send) -> Outcome {
        let drive = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
            let run::Played { server, story, failure, waited } = runtime
                .expect("a runtime without I/O needs no resources")
                .block_on(run::run(&self.script, &self.prepare, &self.invariants, self.pause, build));
            Outcome { server, story, failure, waited }
        };
        // On its own thread, so that it can be called from an async test too.
        std::thread::scope(|scope| scope.spawn(drive).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl Outcome {
    /// The cluster as it is in the end, and the log of the controllers' requests.
    pub fn server(&self) -> &MemoryServer {
        &self.server
    }

    /// The controllers' writes, oldest first, without those of Events.
    pub fn writes(&self) -> Vec<LoggedRequest> {
        self.server
            .requests()
            .into_iter()
            .filter(|request| request.method != "GET" && !request.is_about_events())
            .collect()
    }

    /// Why the drive ended early: an invariant or something written by hand failed, the manager stopped, or the
    /// controllers never came to rest.
    pub fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }

    /// # Panics
    ///
    /// With the story, if there was a [`failure`](Self::failure).
    #[track_caller]
    pub fn assert_ok(&self) {
        assert!(self.failure.is_none(), "{self}");
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.story)?;
        self.failure.iter().try_for_each(|failure| writeln!(f, "FAILED: {failure}"))
    }
}

crate::runtime::opaque_debug!(Drive);
