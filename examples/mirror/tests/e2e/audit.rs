//! What the API server's audit log says of who held each shard, and who wrote for its keys.

use std::{collections::BTreeMap, path::Path, process::Command};

use kubeloop::jiff::{SignedDuration, Timestamp};
use serde_json::Value;

pub const POLICY: &str = r#"
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - {level: RequestResponse, verbs: [create, patch], resources: [{group: coordination.k8s.io}]}
  - {level: Metadata, verbs: [create, patch, update, delete], userGroups: ["system:serviceaccounts"]}
"#;

/// A write that succeeded.
#[derive(Debug)]
struct Write {
    by: String,
    received: Timestamp,
    answered: Timestamp,
    /// For a write to a Lease: whether it gave the Lease up.
    is_release: bool,
}

#[derive(Default)]
struct Shard {
    lease: Vec<Write>,
    work: Vec<Write>,
}

pub struct Audit(BTreeMap<u32, Shard>);

/// By the manual's recipe, and not by the code under test.
fn shard_of(key: &str, count: u32) -> u32 {
    let recipe = r#"echo $((0x$(printf %s "$0" | sha256sum | cut -c1-8) % $1))"#;
    let printed = Command::new("sh").args(["-c", recipe, key, &count.to_string()]).output().unwrap().stdout;
    String::from_utf8(printed).unwrap().trim().parse().unwrap()
}

impl Audit {
    /// Each Mirror must have the name of the objects that it copies.
    pub fn read(log: &Path, count: u32) -> Self {
        let (mut shards, mut known) = (BTreeMap::<u32, Shard>::new(), BTreeMap::new());
        let text = std::fs::read_to_string(log).unwrap();
        // The server may be in the middle of its last line.
        for entry in text.rsplit_once('\n').unwrap().0.lines().map(|line| line.parse::<Value>().unwrap()) {
            let text = |pointer| entry.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
            let write = Write {
                by: text("/user/username").into(),
                received: text("/requestReceivedTimestamp").parse().unwrap(),
                answered: text("/stageTimestamp").parse().unwrap(),
                is_release: text("/responseObject/spec/holderIdentity").is_empty(),
            };
            let name = text("/objectRef/name");
            match (text("/objectRef/resource"), name.strip_prefix("mirror-shard-")) {
                _ if entry["responseStatus"]["code"].as_u64() >= Some(300) => {}
                ("leases", Some(number)) => shards.entry(number.parse().unwrap()).or_default().lease.push(write),
                ("configmaps" | "mirrors", _) => {
                    let shard = *known.entry(name.to_owned()).or_insert_with(|| shard_of(name, count));
                    shards.entry(shard).or_default().work.push(write);
                }
                _ => {}
            }
        }
        // A write to a Lease names the version before it, so it was sent after that one had been stored.
        shards.values_mut().for_each(|shard| shard.lease.sort_by_key(|write| write.received));
        Self(shards)
    }

    /// Each write must lie wholly within a time in which its writer held the shard. Gives how many there were.
    pub fn assert_all_in_turn(&self) -> usize {
        for (number, Shard { lease, work }) in &self.0 {
            for write in work {
                let (before, after) = lease.split_at(lease.partition_point(|it| it.received < write.received));
                let meanwhile = after.iter().take_while(|it| it.received < write.answered);
                let mut holders = [before.last().unwrap()].into_iter().chain(meanwhile);
                assert!(holders.all(|it| it.by == write.by && !it.is_release), "in shard {number}: {write:?}");
            }
        }
        self.0.values().map(|shard| shard.work.len()).sum()
    }

    /// For each time that a shard was released and another replica took it: how long nobody wrote for its keys.
    pub fn idle_times(&self) -> Vec<SignedDuration> {
        let mut times = Vec::new();
        for Shard { lease, work } in self.0.values() {
            for pair in lease.windows(2).filter(|pair| pair[0].is_release && pair[0].by != pair[1].by) {
                let last = work.iter().rfind(|it| it.answered < pair[0].received).filter(|it| it.by == pair[0].by);
                let first = work.iter().find(|it| it.received > pair[1].received).filter(|it| it.by == pair[1].by);
                times.extend(last.zip(first).map(|(last, first)| first.received.duration_since(last.answered)));
            }
        }
        times.sort();
        times
    }
}
