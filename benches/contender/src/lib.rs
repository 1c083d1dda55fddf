//! What the Rust contenders share: the driver's protocol, and the checksum.
//!
//! A contender's arguments are words that choose its set-up, such as `slim protobuf streaming`. The driver sends it
//! lines of the form `COMMAND COUNT`, reads one line in answer to each, and measures the process from outside.
//!
//! | Contender | Command | Answer |
//! |---|---|---|
//! | an informer | none: it starts at once | `synced`, when its handler has seen every Pod |
//! | | `checksum` | see [`Checksum`] |
//! | | `updates N` | `updated`, when its handler has seen N updates in all |
//! | | `relist N` (kubeloop only) | the same, after its watch has been broken, so that it lists again |
//! | a queue | `keys N` | `ready`, when it has made N keys |
//! | | `run` | how many keys its workers handled |
//! | a controller | none | none: it sets `data.done` to `data.job` in each ConfigMap of the namespace `default` |

use std::{fmt, io, thread};

use k8s_openapi::api::core::v1::Pod;
use tokio::{runtime, sync::mpsc};

/// How many workers a queue or a controller has.
pub const WORKERS: u16 = 4;

pub fn chosen(word: &str) -> bool {
    std::env::args().skip(1).any(|argument| argument == word)
}

/// Runs `main` on one thread if that was chosen, or else as `#[tokio::main]` would.
pub fn run(main: impl Future<Output = ()>) {
    let builder =
        if chosen("one-thread") { runtime::Builder::new_current_thread } else { runtime::Builder::new_multi_thread };
    builder().enable_all().build().unwrap().block_on(main);
}

/// Answers the driver's commands until its input ends.
pub async fn serve(mut answer: impl AsyncFnMut(&str, usize) -> String) {
    let (sender, mut lines) = mpsc::unbounded_channel();
    thread::spawn(move || io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
    while let Some(line) = lines.recv().await {
        let (command, count) = line.split_once(' ').unwrap();
        println!("{}", answer(command, count.parse().unwrap()).await);
    }
}

/// What a cache holds, in any order: the number of Pods, a sum over the nine fields that a projection keeps, and a
/// sum over fields deep inside a whole Pod.
#[derive(Default)]
pub struct Checksum {
    count: usize,
    nine: u64,
    deep: u64,
}

impl Checksum {
    /// Name, namespace, UID, resourceVersion; nodeName, hostNetwork; phase, podIP, hostIP.
    pub fn add_slim(&mut self, metadata: [&str; 4], (node, host_network): (&str, bool), status: [&str; 3]) {
        let spec = [node, if host_network { "true" } else { "false" }];
        self.count += 1;
        self.nine = self.nine.wrapping_add(hash(metadata.into_iter().chain(spec).chain(status)));
    }

    pub fn add_whole(&mut self, pod: &Pod) {
        let (meta, spec, status) = (&pod.metadata, pod.spec.as_ref().unwrap(), pod.status.as_ref().unwrap());
        self.add_slim(
            [&meta.name, &meta.namespace, &meta.uid, &meta.resource_version].map(text),
            (text(&spec.node_name), spec.host_network.unwrap_or_default()),
            [&status.phase, &status.pod_ip, &status.host_ip].map(text),
        );
        let labels = meta.labels.iter().flatten().map(|(key, value)| hash([&**key, value]));
        let variables = spec.containers.iter().flat_map(|container| {
            let variables = container.env.iter().flatten();
            variables.map(|variable| hash([text(&container.image), &variable.name, text(&variable.value)]))
        });
        let containers = status.container_statuses.iter().flatten().map(|status| hash([text(&status.container_id)]));
        self.deep = labels.chain(variables).chain(containers).fold(self.deep, u64::wrapping_add);
    }
}

impl fmt::Display for Checksum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:x} {:x}", self.count, self.nine, self.deep)
    }
}

pub fn text(field: &Option<String>) -> &str {
    field.as_deref().unwrap_or_default()
}

/// FNV-1a, with a zero byte after each field.
fn hash<'a>(fields: impl IntoIterator<Item = &'a str>) -> u64 {
    let bytes = fields.into_iter().flat_map(|field| field.bytes().chain([0]));
    bytes.fold(0xcbf2_9ce4_8422_2325, |sum, byte| (sum ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}
