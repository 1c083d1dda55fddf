//! Strikes where bugs live, one place at a time.
//!
//! A *tale* is a few changes to the cluster, each of which the controllers may answer in peace. It shows which writes
//! they make. Then it is told again and again, with one thing going wrong each time: around each write, and around each
//! event. These are the patterns with which Sieve (OSDI 2022) found bugs: a state that is left half done, an event that
//! is never seen, and a view that is stale.

use std::time::Duration;

use fastrand::Rng;

use super::{
    plan::{Cue, Plan, Setting, Spot, Strikes},
    run::Settings,
    scenario::Dice,
    trouble::{Mishap, Upset},
};
use crate::server::Fault;

/// How many ways of going on are tried while a process is down, or while a write is under way.
const SEQUELS: usize = 3;
/// Long enough for the changes that it is to cover.
const BLIND: Duration = Duration::from_secs(6);
const LONGER_THAN_A_LEASE: Duration = Duration::from_secs(30);

pub struct Tale {
    seed: u64,
    changes: Vec<Dice>,
    first_wait: Duration,
    /// The time that passes after each of the first changes.
    waits: Vec<Duration>,
    pause: Duration,
    may_elect: bool,
}

impl Tale {
    pub fn new(seed: u64, length: usize, settings: &Settings) -> Self {
        let mut random = Rng::with_seed(seed ^ 0x7a1e);
        let first = Dice::roll(&mut random);
        let changes = std::iter::successors(Some(first), |dice| Some(dice.next(&mut random))).take(length).collect();
        Self {
            seed,
            changes,
            first_wait: settings.first_wait,
            waits: settings.waits.clone(),
            pause: settings.pause,
            may_elect: settings.elected,
        }
    }

    pub fn len(&self) -> usize {
        self.changes.len()
    }

    /// Its first `length` changes, with nothing going wrong. The run ends there, and so must converge there.
    pub fn peaceful(&self, length: usize) -> Plan {
        let mut cues = vec![Cue::Rest];
        if !self.first_wait.is_zero() {
            cues.push(Cue::Pause(self.first_wait));
        }
        for (number, &dice) in self.changes[..length].iter().enumerate() {
            cues.push(Cue::Churn(dice));
            cues.extend(self.waits.get(number).filter(|time| !time.is_zero()).map(|&time| Cue::Pause(time)));
            cues.push(Cue::Rest);
        }
        Plan { seed: self.seed, setting: Setting::SIMPLEST, cues, strikes: Strikes::Listed([].into()) }
    }

    /// Each way to spoil the last of its first `length` changes. `writes` are the controllers' answer to that change,
    /// and `watches` is how many they have.
    pub fn spoilt(&self, length: usize, writes: &[Spot], watches: usize) -> Vec<Plan> {
        let mut random = Rng::with_seed(self.seed.wrapping_mul(31).wrapping_add(length as u64));
        let last = length.checked_sub(1).map(|last| self.changes[last]);
        let mut sequel = || match last {
            Some(last) => last.again(&mut random),
            None => Dice::roll(&mut random),
        };
        let mut plans = Vec::new();
        for write in writes {
            let mut mishaps = vec![Mishap::Fault(Fault::LoseReply), Mishap::Fault(Fault::LoseRequest)];
            for lands in [false, true] {
                mishaps.push(Mishap::Crash { lands, meanwhile: None });
                for _ in 0..SEQUELS {
                    mishaps.push(Mishap::Crash { lands, meanwhile: Some(sequel()) });
                }
                mishaps.push(Mishap::Race { lands, change: sequel() });
            }
            let strike =
                |mishap| Plan { strikes: Strikes::Listed([(write.clone(), mishap)].into()), ..self.peaceful(length) };
            plans.extend(mishaps.into_iter().map(strike));
        }
        if let Some(last) = last {
            let sequels = [None, Some(sequel()), Some(sequel())];
            plans.extend(sequels.into_iter().flat_map(|sequel| self.unseen(length - 1, last, sequel, watches)));
        }
        plans
    }

    /// Like [`peaceful`](Self::peaceful), beside a standby. Generated names differ then, and so do the writes' spots.
    pub fn with_a_standby(&self, length: usize) -> Plan {
        Plan { setting: Setting { candidates: 2, ..Setting::SIMPLEST }, ..self.peaceful(length) }
    }

    /// The leader wakes with this write in its hand, after the standby has taken over.
    pub fn frozen(&self, length: usize, write: Spot) -> Plan {
        let freeze = Mishap::Freeze { lands: false, time: LONGER_THAN_A_LEASE };
        Plan { strikes: Strikes::Listed([(write, freeze)].into()), ..self.with_a_standby(length) }
    }

    /// After `length` changes in peace, `change` and its `sequel` happen while the controllers cannot see them.
    fn unseen(&self, length: usize, change: Dice, sequel: Option<Dice>, watches: usize) -> Vec<Plan> {
        let upset = |upset| Cue::Upset(upset, 0);
        let changes = Vec::from_iter([Some(change), sequel].into_iter().flatten().map(Cue::Churn));
        let mut patterns = vec![
            // The events are lost, and a relist shows only their sum.
            (Setting::SIMPLEST, [&[upset(Upset::Gap(BLIND))], &changes[..]].concat()),
            // They happen while no process runs, and the next one is first offered a list from before them.
            (
                Setting { is_old_server: true, ..Setting::SIMPLEST },
                [&[upset(Upset::StaleLists), upset(Upset::Crash)], &changes[..]].concat(),
            ),
        ];
        // The events of one watch come late, while those of the others do not.
        let time = BLIND.max(2 * self.pause);
        for watch in 0..watches {
            patterns.push((Setting::SIMPLEST, [&[upset(Upset::Hold { watch, time })], &changes[..]].concat()));
        }
        if self.may_elect {
            // A standby has not seen the change, nor the leader's answer, when it takes over.
            let mut cues = vec![upset(Upset::BlindStandby(4 * BLIND + 2 * self.pause)), Cue::Churn(change), Cue::Rest];
            cues.extend(sequel.map(Cue::Churn));
            cues.insert(3, upset(Upset::TerminateLeader));
            patterns.push((Setting { candidates: 2, ..Setting::SIMPLEST }, cues));
        }
        let plan = |(setting, cues): (Setting, Vec<Cue>)| {
            let peaceful = self.peaceful(length);
            Plan { setting, cues: [peaceful.cues, cues, vec![Cue::Rest]].concat(), ..peaceful }
        };
        patterns.into_iter().map(plan).collect()
    }
}
