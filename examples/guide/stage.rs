//! What a scene is played on: an API server in memory, the processes that run against it, and other people's changes.

use std::{io, sync::Arc, time::Duration};

use kubeloop::{
    client::Request,
    informer::InformerOptions,
    k8s_openapi::api::core::v1::Node,
    prelude::*,
    recording::{Header, Origin, Recorder},
    testing::{Fault, MemoryServer},
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    task::JoinHandle,
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;

/// Requests and events take a little time, so that a cause and its effect do not fall into the same millisecond.
const REQUEST_TIME: Duration = Duration::from_millis(10);
const EVENT_TIME: Duration = Duration::from_millis(20);

/// Adds a process's controllers to its manager. It is called for the run, and again for the replay.
pub type Program = Arc<dyn Fn(Manager) -> Manager + Send + Sync>;

pub struct Stage {
    pub server: MemoryServer,
    /// The kinds of line that the scene is about.
    shown: &'static [&'static str],
    began: Instant,
    remarks: Vec<(Duration, String)>,
    running: Vec<(Process, Tape, JoinHandle<()>)>,
    stop: CancellationToken,
}

/// A scene that is over.
pub struct Run {
    pub shown: &'static [&'static str],
    /// What the scene itself did, and when.
    pub remarks: Vec<(Duration, String)>,
    pub processes: Vec<Process>,
}

pub struct Process {
    pub name: &'static str,
    pub program: Program,
    pub started: Duration,
    pub recording: String,
}

/// Plain lists are easier to follow than streaming ones.
pub fn new_manager(client: Client) -> Manager {
    Manager::new(client).informer_options(InformerOptions::default().streaming(false))
}

impl Stage {
    pub fn new() -> Self {
        let stage = Self {
            server: MemoryServer::new(),
            shown: &[],
            began: Instant::now(),
            remarks: Vec::new(),
            running: Vec::new(),
            stop: CancellationToken::new(),
        };
        stage.server.delay_watches(EVENT_TIME);
        stage.refuse(|_| false);
        stage
    }

    /// Chooses the kinds of line to print, by the word in their second column.
    pub fn show(&mut self, kinds: &'static [&'static str]) {
        self.shown = kinds;
    }

    /// Starts a process with one controller.
    pub fn start<F>(&mut self, name: &'static str, set_up: impl Fn(Context) -> F + Copy + Send + Sync + 'static)
    where
        F: Future<Output = Result<(), SyncError>> + Send + 'static,
    {
        self.start_program(name, Arc::new(move |manager| manager.controller(name, set_up)));
    }

    pub fn start_program(&mut self, name: &'static str, program: Program) {
        let tape = Tape::default();
        let client = Recorder::new(tape.clone(), Header::new(Origin::Generated)).record(self.server.client());
        let manager = program(new_manager(client));
        let stop = self.stop.clone();
        // If it fails, the recording says so, and the telling shows that.
        let task = tokio::spawn(async move { _ = manager.run(stop.cancelled()).await });
        let process = Process { name, program, started: self.began.elapsed(), recording: String::new() };
        self.running.push((process, tape, task));
    }

    /// Lets the processes run until this many seconds after the scene began.
    pub async fn until(&self, seconds: u64) {
        sleep_until(self.began + Duration::from_secs(seconds)).await;
    }

    pub fn say(&mut self, remark: impl Into<String>) {
        self.remarks.push((self.began.elapsed(), remark.into()));
    }

    pub fn create(&mut self, name: &str) {
        self.say(format!("someone creates Node {name}"));
        self.server.create(&Resource::of::<Node>(), json!({"metadata": {"name": name}}));
    }

    pub fn create_with_label(&mut self, name: &str, label: &str, value: &str) {
        self.say(format!("someone creates Node {name} with {label}={value}"));
        self.server.create(&Resource::of::<Node>(), json!({"metadata": {"name": name, "labels": {label: value}}}));
    }

    pub fn set_label(&mut self, name: &str, label: &str, value: &str) {
        self.say(format!("someone sets {label}={value} on Node {name}"));
        self.server.patch(&Resource::of::<Node>(), name, json!({"metadata": {"labels": {label: value}}}));
    }

    pub fn delete(&mut self, name: &str) {
        self.say(format!("someone deletes Node {name}"));
        self.server.delete(&Resource::of::<Node>(), name);
    }

    pub fn break_watches(&mut self) {
        self.say("the watch breaks");
        self.server.close_watches();
    }

    pub fn forget_history(&mut self) {
        self.say("the server forgets its history");
        self.server.compact();
    }

    /// From now on, the server answers these requests with 500, and all others as usual.
    pub fn refuse(&self, is_refused: fn(&Request) -> bool) {
        self.server.inject(move |request| {
            Some(if is_refused(request) { Fault::Status(500) } else { Fault::Delay(REQUEST_TIME) })
        });
    }

    /// Says what the server holds now.
    pub fn look_at(&mut self, name: &str) {
        let node = self.server.get(&Resource::of::<Node>(), name).unwrap_or_default();
        self.say(format!("on the server, Node {name} has the labels {}", node["metadata"]["labels"]));
    }

    pub async fn finish(mut self) -> Run {
        self.say("the scene ends");
        self.stop.cancel();
        let mut processes = Vec::new();
        for (mut process, tape, task) in self.running {
            task.await.expect("a manager catches the panics of its tasks");
            process.recording = String::from_utf8_lossy(&tape.0.lock()).into_owned();
            processes.push(process);
        }
        Run { shown: self.shown, remarks: self.remarks, processes }
    }
}

/// A file in memory, for a recorder to write to.
#[derive(Clone, Default)]
struct Tape(Arc<Mutex<Vec<u8>>>);

impl io::Write for Tape {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
