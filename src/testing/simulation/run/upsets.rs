//! The trouble that strikes a whole process or the server, rather than one request.

use std::time::Duration;

use tokio::time::Instant;

use super::Run;
use crate::testing::simulation::{Scenario, trouble::Upset};

/// A standby tries the Lease within 4.4 s. The old leader's next process would try at once, and often be first.
const HEAD_START: Duration = Duration::from_secs(5);

impl<S: Scenario> Run<S> {
    pub(super) fn upset(&self, upset: Upset, number: usize) {
        let (processes, now) = (Vec::from_iter(self.state.lock().processes.values().cloned()), Instant::now());
        let Some(process) = processes.get(number % processes.len().max(1)) else { return };
        self.note(format_args!("{process} meets {upset:?}"));
        self.tell(match upset {
            Upset::Compact => "the server forgets its history".into(),
            Upset::CloseWatches => "the server closes all watches".into(),
            Upset::Gap(time) => format!("no watch is open for {time:?}, and what happens meanwhile is forgotten"),
            Upset::Partition(time) => format!("{process} is cut off for {time:?}"),
            Upset::Freeze(time) => format!("{process} freezes for {time:?}"),
            Upset::Crash => format!("{process} crashes"),
            Upset::Terminate => format!("{process} is told to stop"),
            Upset::TerminateLeader => "the leader is told to stop".into(),
            Upset::Hold { watch, time } => {
                format!("{process} hears nothing on {} for {time:?}", process.hold(Some(watch), now + time).concat())
            }
            Upset::BlindStandby(time) => format!("a standby hears nothing for {time:?}"),
            Upset::StaleLists => "a list that accepts any version will get the present one".into(),
        });
        let leader = self.holder(None);
        match upset {
            Upset::Compact => self.world.compact(),
            Upset::CloseWatches => self.world.close_watches(),
            Upset::Gap(time) => {
                self.troubled_until(now + time);
                self.state.lock().gap_until = now + time;
                self.world.close_watches();
            }
            Upset::Partition(time) => {
                self.troubled_until(now + time);
                *process.cut_off_until.lock() = now + time;
                process.hold(None, now + time);
            }
            Upset::Freeze(time) => self.freeze(process, time),
            Upset::Crash => process.crash(),
            Upset::Terminate => process.terminate(),
            Upset::TerminateLeader => {
                for process in processes.iter().filter(|it| leader == it.name) {
                    *process.extra_downtime.lock() = HEAD_START;
                    process.terminate();
                }
            }
            Upset::Hold { time, .. } => self.troubled_until(now + time),
            Upset::BlindStandby(time) => {
                // With shards, a standby has work of its own.
                self.settings.shards.iter().for_each(|_| self.troubled_until(now + time));
                let standbys = processes.iter().filter(|it| self.setting.candidates > 0 && leader != it.name);
                standbys.for_each(|standby| _ = standby.hold(None, now + time));
            }
            Upset::StaleLists => self.state.lock().stale_version = Some(self.world.version()),
        }
    }
}
