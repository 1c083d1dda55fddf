//! The text of an outcome: each step, and below it what the controllers changed.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Write,
};

use serde_json::Value;

use super::{script::Deed, telling::Teller};
use crate::{
    runtime::printable::{Printable, shortened},
    server::{Alteration, LoggedRequest},
    telemetry::probe::Check,
};

/// What others did is only the context.
const STEP_SHOWN: usize = 160;

#[derive(Default)]
pub(super) struct Story {
    pub text: String,
    teller: Teller,
}

impl Story {
    pub fn start(&mut self, objects: usize, refusals: &[String]) {
        let plural = if objects == 1 { "" } else { "s" };
        _ = writeln!(self.text, "the controllers start, with {objects} object{plural}");
        refusals.iter().for_each(|refusal| self.refused(refusal));
    }

    /// Lets the story name the objects that others have made.
    pub fn meet(&mut self, alterations: &[Alteration]) {
        for alteration in alterations {
            alteration.states()[1].inspect(|object| _ = self.teller.name(&alteration.cluster, object));
        }
    }

    pub fn step(&mut self, cluster: &str, step: &Deed) {
        let name = step.object().map(|object| self.teller.name(cluster, object)).unwrap_or_default();
        let line = match step {
            Deed::Create(_) => format!("others create {name}"),
            Deed::Change { before, after, .. } => {
                format!("others change {name}: {}", self.teller.differences(Some(before), after).join(", "))
            }
            Deed::Patch(patch) => format!("others patch {name}: {}", self.teller.differences(None, patch).join(", ")),
            Deed::Delete { .. } => format!("others delete {name}"),
            Deed::Finish(_) => format!("others finish deleting {name}"),
            Deed::Wait(time) => format!("{time:?} pass"),
        };
        _ = writeln!(self.text, "{}", shortened(line.trim_end_matches([':', ' ']), STEP_SHOWN));
    }

    pub fn refused(&mut self, why: &str) {
        _ = writeln!(self.text, "  (not done: {})", Printable(&self.teller.steady(why)));
    }

    /// Tells the net effect on each object, in the order of their names. So the order of the writes does not show.
    pub fn answer(&mut self, alterations: &[Alteration], requests: &[LoggedRequest]) {
        let (mut objects, mut remarks) = (BTreeMap::new(), BTreeSet::new());
        for alteration in alterations {
            match alteration.states() {
                // It names the candidate, whose identity is new in each run.
                [_, Some(event)] if alteration.resource.is_of_events() && event["reason"] == "LeaderElection" => {}
                [_, Some(event)] if alteration.resource.is_of_events() => _ = remarks.insert(self.event(event)),
                _ if alteration.is_of_an_event_or_lease() => {}
                [before, after] => {
                    let name = self.teller.name(&alteration.cluster, after.or(before).unwrap_or(&Value::Null));
                    objects.entry((name, alteration.resource.group())).or_insert([before, after])[1] = after;
                }
            }
        }
        for ((name, _), states) in objects {
            self.net_change(&name, states);
        }
        remarks.extend(requests.iter().filter(|it| it.method != "GET").filter_map(|write| self.remark_on(write)));
        remarks.iter().for_each(|remark| _ = writeln!(self.text, "  {}", Printable(remark)));
    }

    pub fn failing(&mut self, queue: &str, key: &str, error: &str) {
        let line = self.teller.steady(&format!("the sync of {key} in {queue} fails: {error}"));
        _ = writeln!(self.text, "  x {}", Printable(&line));
    }

    /// Without this, a controller that does nothing at all would look like one that had nothing to change.
    pub fn end(&mut self, checks: impl Iterator<Item = Check>, is_busy: bool) {
        if is_busy {
            _ = writeln!(self.text, "in the end, work is still under way");
        }
        for Check { name, verdict, remark } in checks.filter(|check| check.name.starts_with("controller ")) {
            if let Some(state) = verdict.err().map(|cause| format!("not ready: {cause}")).or(remark) {
                _ = writeln!(
                    self.text,
                    "in the end, {}",
                    Printable(&self.teller.steady(&format!("{name} is {state}")))
                );
            }
        }
    }

    pub fn standby(&mut self) {
        _ = writeln!(self.text, "in the end, the manager still lacks a Lease");
    }

    /// Its name may be misspelt in a file.
    pub fn unused(&mut self, cluster: &str) {
        _ = writeln!(self.text, "in the end, the controllers have not used the cluster {}", Printable(cluster));
    }

    pub fn unasked(&mut self, resource: &crate::client::Resource) {
        let (kind, api_version) = (resource.kind(), Printable(resource.api_version()));
        _ = writeln!(self.text, "in the end, the controllers have not asked for {kind} in {api_version}");
    }

    fn net_change(&mut self, name: &str, states: [Option<&Value>; 2]) {
        let uid = |object: &Value| object["metadata"]["uid"].clone();
        let (sign, phrases) = match states {
            [None, None] => return,
            [Some(before), Some(after)] if uid(before) == uid(after) => {
                ('~', self.teller.differences(Some(before), after))
            }
            [before, after] => {
                before.inspect(|_| _ = writeln!(self.text, "  - {name}"));
                let Some(after) = after else { return };
                _ = writeln!(self.text, "  + {name}");
                ('+', self.teller.differences(None, after))
            }
        };
        // Each line names its object, so that a diff of any one line does.
        phrases.iter().for_each(|phrase| _ = writeln!(self.text, "  {sign} {name}: {phrase}"));
    }

    fn event(&mut self, event: &Value) -> String {
        let [about, text] =
            if event["apiVersion"] == "v1" { ["involvedObject", "message"] } else { ["regarding", "note"] };
        let about = &event[about];
        let metadata = serde_json::json!({"namespace": about["namespace"], "name": about["name"]});
        let name = self.teller.name("", &serde_json::json!({"kind": about["kind"], "metadata": metadata}));
        let [kind, reason, message] = ["type", "reason", text].map(|field| event[field].as_str().unwrap_or_default());
        format!("! {}: {kind} {reason}: {}", self.teller.steady(&name), self.teller.steady(message))
    }

    fn remark_on(&self, write: &LoggedRequest) -> Option<String> {
        let request = self.teller.steady(&format!("{} {}", write.method, write.path.split('?').next()?));
        match (write.backend.filter(|_| !write.goes_to_a_cluster), write.status?) {
            (Some(backend), _) if write.body.is_null() => Some(format!("> {backend}: {request}")),
            (Some(backend), _) => {
                Some(format!("> {backend}: {request} {}", self.teller.steady(&write.body.to_string())))
            }
            // A cache that is behind brings these about, and the next sync mends that.
            (None, ..400 | 404 | 409) => None,
            (None, status) => Some(format!("x {request} is refused with {status}")),
        }
    }
}
