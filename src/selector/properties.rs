//! Generated selectors, from fixed seeds.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::{FieldSelector, LabelSelector};

fn soup(rng: &mut Rng, pieces: &[&str]) -> String {
    (0..rng.usize(..8)).map(|_| *rng.choice(pieces).unwrap()).collect()
}

#[test]
fn a_label_selector_means_what_its_parts_mean() {
    const WORDS: [&str; 5] = ["a", "in", "notin", "7", "10"];
    for seed in 0..2000 {
        let mut rng = Rng::with_seed(seed);
        let mut word = || rng.choice(WORDS).unwrap();
        let labels: BTreeMap<String, String> = (0..4).map(|_| (word().into(), word().into())).collect();
        let parts: Vec<_> = (0..=seed % 3).map(|_| (word(), word(), word())).collect();
        let requirement = |(key, one, other): (&str, &str, &str)| {
            let label = labels.get(key).map(String::as_str);
            let (number, listed) =
                (label.and_then(|label| label.parse::<i64>().ok()), label == Some(one) || label == Some(other));
            let forms = [
                (key.to_owned(), label.is_some()),
                (format!("! {key}"), label.is_none()),
                (format!("{key}={one}"), label == Some(one)),
                (format!("{key} == {one}"), label == Some(one)),
                (format!("{key}!=\t{one}"), label != Some(one)),
                (format!("{key} in({one},{other})"), listed),
                (format!("{key} notin ( {one} , {other} )"), !listed),
                (format!("{key}>8"), number.is_some_and(|number| number > 8)),
                (format!("{key} <8"), number.is_some_and(|number| number < 8)),
            ];
            rng.choice(forms).unwrap()
        };
        let (texts, verdicts): (Vec<_>, Vec<_>) = parts.into_iter().map(requirement).unzip();
        let selector: LabelSelector = texts.join(",").parse().unwrap();
        assert_eq!(selector.matches(Some(&labels)), !verdicts.contains(&false), "{texts:?} on {labels:?}");
    }
}

#[test]
fn any_text_is_refused_or_prints_as_the_same_label_selector() {
    let pieces =
        ["a", "a", "x.io/b", "1", " in ", " notin ", "(", ")", "(a,b)", ",", "=", "!", "<", " ", "-", "é", "\0"];
    let parsed = (0..20_000).filter_map(|seed| soup(&mut Rng::with_seed(seed), &pieces).parse::<LabelSelector>().ok());
    let checked = parsed.filter(|selector| !selector.is_everything());
    assert!(checked.inspect(|selector| assert_eq!(selector.to_string().parse().as_ref(), Ok(selector))).count() > 1000);
}

#[test]
fn any_value_survives_in_a_field_selector() {
    for seed in 0..2000 {
        let mut rng = Rng::with_seed(seed);
        let [one, other] = [(); 2].map(|()| soup(&mut rng, &["a", "\\", ",", "=", "!", " ", "é"]));
        let selector = FieldSelector::everything().and_equals("f", &one).and_not_equals("g", &other);
        assert_eq!(selector.to_string().parse().as_ref(), Ok(&selector));
    }
}

#[test]
fn any_text_is_refused_or_prints_as_a_field_selector_with_the_same_terms() {
    let pieces = ["a", "b", "=", "=", "==", "!=", "!", ",", "\\", "\\,", " ", "é"];
    let parsed = (0..20_000).filter_map(|seed| soup(&mut Rng::with_seed(seed), &pieces).parse::<FieldSelector>().ok());
    let terms = |selector: &FieldSelector| {
        let mut fields: Vec<_> = selector.fields().map(str::to_owned).collect();
        fields.sort();
        (fields, ["", "a", "b"].map(|value| selector.matches(|_| Some(value))))
    };
    let checked = parsed.filter(|selector| !selector.is_everything());
    let same = |selector: &FieldSelector| assert_eq!(terms(&selector.to_string().parse().unwrap()), terms(selector));
    assert!(checked.inspect(same).count() > 1000);
}
