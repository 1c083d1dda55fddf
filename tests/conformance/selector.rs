//! Label and field selectors.

use std::{collections::BTreeMap, fmt::Display};

use fastrand::Rng;
use kubeloop::selector::{FieldSelector, LabelSelector, SelectorError};
use serde_json::{Value, from_str, json};

use crate::script::{Run, Subject, pick};

type Object = BTreeMap<String, String>;

const KEYS: &[&str] = &["a", "a", "b", "x.io/c", "in", "notin"];
const VALUES: &[&str] = &["", "a", "in", "5", "10", "010", "A_b.c"];
const ODD: &[&str] =
    &["-1", "a-", "é", "X.io/c", "a/b/c", "/", "9223372036854775808", " ", "\t", ",", "(", ")", "!", "=", "<", "\\"];

/// Objects, given by their labels or fields, to try selectors on.
pub struct Selector(Vec<Object>);

impl Selector {
    fn try_out<S: Display>(&self, parsed: Result<S, SelectorError>, matches: impl Fn(&S, &Object) -> bool) -> String {
        let Ok(selector) = parsed else { return "refused".into() };
        let verdicts: String = self.0.iter().map(|object| if matches(&selector, object) { '1' } else { '0' }).collect();
        format!("matches {verdicts}, prints `{selector}`")
    }
}

impl Subject for Selector {
    const KIND: &str = "selector";

    fn new() -> Self {
        Self(Vec::new())
    }

    async fn step(&mut self, verb: &str, rest: &str) -> Vec<String> {
        let by_labels = |selector: &LabelSelector, object: &Object| selector.matches(Some(object));
        let by_fields = |selector: &FieldSelector, object: &Object| selector.matches(|field| Some(object.get(field)?));
        let text = || from_str::<String>(rest).unwrap();
        vec![match verb {
            "objects" => {
                self.0 = from_str(rest).unwrap();
                return Vec::new();
            }
            "labels" => self.try_out(text().parse(), by_labels),
            "spec" => self.try_out(LabelSelector::from_spec(from_str::<Option<_>>(rest).unwrap().as_ref()), by_labels),
            "fields" => self.try_out(text().parse(), by_fields),
            _ => panic!("unknown step {verb}"),
        }]
    }

    async fn generate(run: &mut Run<Self>, rng: &mut Rng) {
        let mut object = || (0..rng.u8(..5)).map(|_| (pick(rng, KEYS), pick(rng, VALUES))).collect::<BTreeMap<_, _>>();
        run.step(format!("objects {}", json!([(); 6].map(|()| object())))).await;
        for _ in 0..10 {
            let labels = text(rng, label_requirement);
            // That is a listed difference.
            if !labels.as_str().unwrap().replace([' ', '\t'], "").contains(",,)") {
                run.step(format!("labels {labels}")).await;
            }
            run.step(format!("fields {}", text(rng, field_term))).await;
            run.step(format!("spec {}", spec(rng))).await;
        }
    }
}

/// A selector, put together from pieces of which one in twenty is wrong.
fn text(rng: &mut Rng, part: fn(&mut Rng) -> Vec<&'static str>) -> Value {
    let parts: Vec<_> = (0..rng.u8(1..4)).map(|_| part(rng)).collect();
    let spoil = |piece: &str| match rng.u8(..60) {
        0 => String::new(),
        1 => pick(rng, ODD).into(),
        2 => [piece, pick(rng, ODD)].concat(),
        _ => piece.into(),
    };
    parts.join(&",").into_iter().map(spoil).collect::<String>().into()
}

fn label_requirement(rng: &mut Rng) -> Vec<&'static str> {
    let key = pick(rng, KEYS);
    match rng.u8(..6) {
        0 => vec![pick(rng, &["", "!", "! "]), key],
        1 => vec![key, pick(rng, &[">", " < "]), pick(rng, &["5", "7", "010"])],
        2 | 3 => vec![key, pick(rng, &["=", "==", "!=", " = "]), pick(rng, VALUES)],
        _ => {
            let values: Vec<_> = (0..rng.u8(..4)).map(|_| [pick(rng, VALUES)]).collect();
            [vec![key, pick(rng, &[" in ", " notin"]), "("], values.join(&","), vec![")"]].concat()
        }
    }
}

fn field_term(rng: &mut Rng) -> Vec<&'static str> {
    let escaped = pick(rng, &["", "", "", r"\,", r"\=", r"\\"]);
    vec![pick(rng, KEYS), pick(rng, &["=", "==", "!="]), pick(rng, VALUES), escaped]
}

fn spec(rng: &mut Rng) -> Value {
    let word = |rng: &mut Rng, usual| if rng.u8(..30) == 0 { pick(rng, ODD) } else { pick(rng, usual) };
    let labels: BTreeMap<_, _> = (0..rng.u8(..3)).map(|_| (word(rng, KEYS), word(rng, VALUES))).collect();
    let expression = |_| {
        let operator = word(rng, &["In", "NotIn", "Exists", "DoesNotExist"]);
        let count = if operator.ends_with("In") == (rng.u8(..10) > 0) { rng.u8(1..4) } else { 0 };
        let values: std::collections::BTreeSet<_> = (0..count).map(|_| word(rng, VALUES)).collect();
        json!({"key": word(rng, KEYS), "operator": operator, "values": values})
    };
    json!({"matchLabels": labels, "matchExpressions": (0..2).map(expression).collect::<Vec<_>>()})
}
