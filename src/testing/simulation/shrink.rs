//! Makes a plan that fails as small as it can be, while it still fails the same check.

use std::collections::BTreeMap;

use super::{
    plan::{Cue, Plan, Setting, Spot, Strikes},
    trouble::Mishap,
};

/// Shrinking stops after about this many runs.
const MOST_RUNS: usize = 1000;

#[derive(Clone)]
enum Piece {
    Cue(Cue),
    Strike(Spot, Mishap),
}

/// `first_that_fails` is given plans, and answers with the place of the first one that fails in the same way.
/// `plan` must list its strikes.
pub fn shrink(mut plan: Plan, first_that_fails: impl Fn(&[Plan]) -> Option<usize>) -> Plan {
    let mut runs = 0;
    let mut try_these = |plan: &mut Plan, candidates: Vec<Plan>| {
        let found = (runs < MOST_RUNS).then(|| first_that_fails(&candidates)).flatten();
        runs += found.map_or(candidates.len(), |place| place + 1);
        found.inspect(|&place| *plan = candidates[place].clone())
    };
    loop {
        let before = pieces_of(&plan).len();
        loop {
            let candidates = in_simpler_settings(&plan);
            if try_these(&mut plan, candidates).is_none() {
                break;
            }
        }
        let mut length = before.div_ceil(2);
        while length > 0 {
            // Parts before the one that was last dropped have been tried.
            let mut first = 0;
            loop {
                let candidates = without_each_part(&plan, length, first);
                let Some(place) = try_these(&mut plan, candidates) else { break };
                first += place;
            }
            length /= 2;
        }
        if pieces_of(&plan).len() == before {
            return plan;
        }
    }
}

fn in_simpler_settings(plan: &Plan) -> Vec<Plan> {
    let now = plan.setting;
    let simpler = [
        Setting::SIMPLEST,
        Setting { candidates: 0, ..now },
        Setting { candidates: now.candidates.min(1), ..now },
        Setting { candidates: now.candidates.min(2), ..now },
        Setting { latency: 1, ..now },
        Setting { is_old_server: false, ..now },
    ];
    simpler.into_iter().filter(|setting| *setting != now).map(|setting| Plan { setting, ..plan.clone() }).collect()
}

fn without_each_part(plan: &Plan, length: usize, first: usize) -> Vec<Plan> {
    let pieces = pieces_of(plan);
    let without = |start: usize| {
        let (mut cues, mut strikes) = (Vec::new(), BTreeMap::new());
        for piece in pieces[..start].iter().chain(pieces.iter().skip(start + length)).cloned() {
            match piece {
                Piece::Cue(cue) => cues.push(cue),
                Piece::Strike(spot, mishap) => _ = strikes.insert(spot, mishap),
            }
        }
        Plan { cues, strikes: Strikes::Listed(strikes), ..*plan }
    };
    (0..pieces.len()).step_by(length).skip(first).map(without).collect()
}

fn pieces_of(plan: &Plan) -> Vec<Piece> {
    let mut pieces = Vec::new();
    if let Strikes::Listed(strikes) = &plan.strikes {
        pieces.extend(strikes.iter().map(|(spot, mishap)| Piece::Strike(spot.clone(), *mishap)));
    }
    pieces.extend(plan.cues.iter().cloned().map(Piece::Cue));
    pieces
}
