//! Who should have which shard. Every replica works this out for itself, and from the same Leases gets the same answer.

/// For each shard, the member who should have it. `holders` says who has each now.
///
/// No member gets more than one shard more than another, and as few shards move as that allows.
pub fn deal<'a>(members: &[&'a str], holders: &[Option<&str>]) -> Vec<Option<&'a str>> {
    let mut dealt = vec![None; holders.len()];
    if members.is_empty() {
        return dealt;
    }
    let (share, left_over) = (holders.len() / members.len(), holders.len() % members.len());
    let shards_of = |member| (0..holders.len()).filter(move |&shard| holders[shard] == Some(member));

    // A shard that is left over stays with a member who has more than its share already.
    let mut members = members.to_vec();
    members.sort_by_key(|&member| shards_of(member).count() <= share);

    let mut vacancies = Vec::new();
    for (rank, &member) in members.iter().enumerate() {
        let quota = share + usize::from(rank < left_over);
        let kept = Vec::from_iter(shards_of(member).take(quota));
        kept.iter().for_each(|&shard| dealt[shard] = Some(member));
        vacancies.extend(std::iter::repeat_n(member, quota - kept.len()));
    }
    for (shard, member) in dealt.iter_mut().filter(|shard| shard.is_none()).zip(vacancies) {
        *shard = Some(member);
    }
    dealt
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAMES: [&str; 6] = ["a", "b", "c", "d", "e", "f"];

    fn count(member: &str, holders: &[Option<&str>]) -> usize {
        holders.iter().filter(|holder| **holder == Some(member)).count()
    }

    #[test]
    fn any_state_is_dealt_evenly_with_the_fewest_moves_and_then_stays() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let members = &NAMES[..random.usize(1..=5)];
            let holders = Vec::from_iter((0..random.usize(1..20)).map(|_| NAMES.get(random.usize(..8)).copied()));
            let dealt = deal(members, &holders);

            let (share, left_over) = (holders.len() / members.len(), holders.len() % members.len());
            assert!(dealt.iter().all(Option::is_some));
            assert!(members.iter().all(|member| (share..=share + 1).contains(&count(member, &dealt))));

            let held = || members.iter().map(|member| count(member, &holders));
            let can_stay = held().map(|held| held.min(share)).sum::<usize>()
                + held().filter(|&held| held > share).count().min(left_over);
            assert_eq!(dealt.iter().zip(&holders).filter(|(after, before)| after == before).count(), can_stay);
            assert_eq!(deal(members, &dealt), dealt);
        }
    }

    #[test]
    fn a_member_who_joins_takes_from_the_others_and_nothing_else_moves() {
        let letters = |dealt: Vec<Option<&str>>| String::from_iter(dealt.into_iter().flatten());
        let two = deal(&["a", "b"], &[Some("a"); 8]);
        assert_eq!(letters(deal(&["a", "b", "c"], &two)), "aaacbbbc");
        assert_eq!((letters(two), letters(deal(&[], &[Some("a")]))), ("aaaabbbb".into(), String::new()));
    }
}
