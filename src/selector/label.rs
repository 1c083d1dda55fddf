//! What a label selector means. Mirrors `Requirement` in apimachinery's `pkg/labels/selector.go`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;

use super::SelectorError;

/// Requirements on labels, all of which must hold. The default has none, and matches everything.
///
/// ```
/// use kubeloop::selector::LabelSelector;
///
/// let selector: LabelSelector = "tier in (web, api), !canary".parse()?;
/// assert!(selector.matches(Some(&[("tier".into(), "web".into())].into())));
/// assert_eq!(selector.to_string(), "!canary,tier in (api,web)");
/// # Ok::<(), kubeloop::selector::SelectorError>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LabelSelector(Vec<Requirement>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Requirement {
    key: String,
    test: Test,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Test {
    Exists,
    Absent,
    /// An operator as it was written (`=`, `==`, `!=`, `>` or `<`) and its operand.
    Compare(&'static str, String),
    In(BTreeSet<String>),
    NotIn(BTreeSet<String>),
}

impl LabelSelector {
    /// Matches every object.
    pub fn everything() -> Self {
        Self::default()
    }

    /// Matches no object. It prints as a contradiction, so a server reads it the same way.
    pub fn nothing() -> Self {
        Self([Test::Exists, Test::Absent].map(|test| Requirement { key: "nothing".into(), test }).into())
    }

    /// Also requires the label `key` to have exactly this value.
    pub fn and_equals(mut self, key: &str, value: &str) -> Result<Self, SelectorError> {
        self.0.push(Requirement::new(key, Test::Compare("=", value.to_owned()))?);
        Ok(Self::of(self.0))
    }

    /// Converts the selector in an object's spec. An absent one matches nothing, and an empty one everything.
    pub fn from_spec(spec: Option<&meta::LabelSelector>) -> Result<Self, SelectorError> {
        let Some(spec) = spec else { return Ok(Self::nothing()) };
        let equalities = spec
            .match_labels
            .iter()
            .flatten()
            .map(|(key, value)| Requirement::new(key, Test::Compare("=", value.clone())));
        let expressions = spec.match_expressions.iter().flatten().map(|expression| {
            let values: BTreeSet<_> = expression.values.iter().flatten().cloned().collect();
            let test = match (expression.operator.as_str(), values.is_empty()) {
                ("In", false) => Test::In(values),
                ("NotIn", false) => Test::NotIn(values),
                ("Exists", true) => Test::Exists,
                ("DoesNotExist", true) => Test::Absent,
                (operator @ ("In" | "NotIn"), _) => return Err(SelectorError(format!("{operator} needs a value"))),
                (operator @ ("Exists" | "DoesNotExist"), _) => {
                    return Err(SelectorError(format!("{operator} takes no values")));
                }
                (operator, _) => return Err(SelectorError(format!("{operator:?} is not an operator"))),
            };
            Requirement::new(&expression.key, test)
        });
        equalities.chain(expressions).collect::<Result<_, _>>().map(Self::of)
    }

    /// Whether an object with these labels is selected.
    pub fn matches(&self, labels: Option<&BTreeMap<String, String>>) -> bool {
        self.0.iter().all(|requirement| requirement.test.passes(labels.and_then(|all| all.get(&requirement.key))))
    }

    /// Whether it has no requirements.
    pub fn is_everything(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn of(mut requirements: Vec<Requirement>) -> Self {
        requirements.sort_by(|a, b| a.key.cmp(&b.key));
        Self(requirements)
    }
}

impl Requirement {
    pub(super) fn new(key: &str, test: Test) -> Result<Self, SelectorError> {
        let (prefix, name) = key.split_once('/').map_or((None, key), |(prefix, name)| (Some(prefix), name));
        if !is_name(name) || prefix.is_some_and(|prefix| !is_dns_subdomain(prefix)) {
            return Err(SelectorError(format!("{key:?} is not a label key")));
        }
        let values: Vec<&String> = match &test {
            Test::Exists | Test::Absent => Vec::new(),
            Test::Compare(operator @ (">" | "<"), operand) if operand.parse::<i64>().is_err() => {
                return Err(SelectorError(format!("`{operator}` needs an integer, not {operand:?}")));
            }
            Test::Compare(_, operand) => vec![operand],
            Test::In(values) | Test::NotIn(values) => values.iter().collect(),
        };
        match values.into_iter().find(|value| !value.is_empty() && !is_name(value)) {
            Some(value) => Err(SelectorError(format!("{value:?} is not a label value"))),
            None => Ok(Self { key: key.to_owned(), test }),
        }
    }
}

impl Test {
    fn passes(&self, label: Option<&String>) -> bool {
        let numbers = |operand: &str| Some((label?.parse::<i64>().ok()?, operand.parse::<i64>().ok()?));
        match self {
            Self::Exists => label.is_some(),
            Self::Absent => label.is_none(),
            Self::Compare(">", operand) => numbers(operand).is_some_and(|(label, operand)| label > operand),
            Self::Compare("<", operand) => numbers(operand).is_some_and(|(label, operand)| label < operand),
            Self::Compare("!=", operand) => label != Some(operand),
            Self::Compare(_, operand) => label == Some(operand),
            Self::In(values) => label.is_some_and(|label| values.contains(label)),
            Self::NotIn(values) => !label.is_some_and(|label| values.contains(label)),
        }
    }
}

/// Whether `text` starts and ends with a character that is `plain`, and has only those and `inner` ones between.
fn is_word(text: &str, plain: fn(char) -> bool, inner: &str) -> bool {
    text.starts_with(plain) && text.ends_with(plain) && text.chars().all(|c| plain(c) || inner.contains(c))
}

fn is_name(text: &str) -> bool {
    text.len() <= 63 && is_word(text, |c| c.is_ascii_alphanumeric(), "-_.")
}

pub(crate) fn is_dns_subdomain(text: &str) -> bool {
    text.len() <= 253
        && text.split('.').all(|part| is_word(part, |c| c.is_ascii_lowercase() || c.is_ascii_digit(), "-"))
}

impl fmt::Display for LabelSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |values: &BTreeSet<String>| Vec::from_iter(values.iter().map(String::as_str)).join(",");
        let shown = self.0.iter().map(|Requirement { key, test }| match test {
            Test::Exists => key.clone(),
            Test::Absent => format!("!{key}"),
            Test::Compare(operator, operand) => format!("{key}{operator}{operand}"),
            Test::In(values) => format!("{key} in ({})", list(values)),
            Test::NotIn(values) => format!("{key} notin ({})", list(values)),
        });
        f.write_str(&shown.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn matches(selector: &str, label: Option<&str>) -> bool {
        let labels = label.map(|value| [("k".to_owned(), value.to_owned())].into());
        selector.parse::<LabelSelector>().unwrap().matches(labels.as_ref())
    }

    #[test]
    fn each_operator_treats_absent_empty_and_numeric_labels_as_upstream_does() {
        let labels = [None, Some(""), Some("a"), Some("5")];
        for (selector, expected) in [
            ("", "1111"),
            ("k", "0111"),
            ("!k", "1000"),
            ("k=a", "0010"),
            (" k == a ", "0010"),
            ("k!=a", "1101"),
            ("k=", "0100"),
            ("k in (a,5)", "0011"),
            ("k notin (a,5)", "1100"),
            ("k in ()", "0100"),
            ("k in (a,)", "0110"),
            ("k>4", "0001"),
            ("k>5", "0000"),
            ("k<6", "0001"),
            ("k,k!=a", "0101"),
        ] {
            let got: String = labels.iter().map(|&label| if matches(selector, label) { '1' } else { '0' }).collect();
            assert_eq!(got, expected, "{selector}");
        }
    }

    #[test]
    fn malformed_selectors_keys_and_values_are_refused() {
        let long = "x".repeat(64);
        let syntax = ["a,", ",a", "!a=b", "a=b=c", "a in b", "a in (b", "a b", "a in (b c)", "k>-1", "k>x", "k>"];
        for text in
            syntax.into_iter().chain(["-a", "a/b/c", "A.com/b", "/a", "a=b_", "a=é", &long, &format!("a={long}")])
        {
            assert!(text.parse::<LabelSelector>().is_err(), "{text}");
        }
        let error = LabelSelector::everything().and_equals("app", "web,admin=true").unwrap_err();
        assert_eq!(error.to_string(), r#"invalid selector: "web,admin=true" is not a label value"#);
    }

    #[test]
    fn printing_is_canonical() {
        for (text, printed) in [
            ("z, a in (c,b,c)", "a in (b,c),z"),
            ("b==1,example.com/a=2", "b==1,example.com/a=2"),
            ("in in (notin), notin=in", "in in (notin),notin=in"),
        ] {
            assert_eq!(text.parse::<LabelSelector>().unwrap().to_string(), printed);
        }
    }

    #[test]
    fn an_absent_spec_matches_nothing_even_on_a_server_and_an_empty_one_everything() {
        let nothing = LabelSelector::from_spec(None).unwrap().to_string();
        assert_eq!(nothing, "nothing,!nothing");
        assert!(!matches(&nothing, None));
        assert!(LabelSelector::from_spec(Some(&meta::LabelSelector::default())).unwrap().is_everything());
    }

    #[test]
    fn a_spec_joins_labels_and_expressions_and_checks_their_values() {
        let convert = |operator: &str, values: &[&str]| {
            let spec = json!({"matchLabels": {"b": "1"}, "matchExpressions": [{"key": "a", "operator": operator, "values": values}]});
            LabelSelector::from_spec(Some(&serde_json::from_value(spec).unwrap())).map(|selector| selector.to_string())
        };
        assert_eq!(convert("In", &["x"]).unwrap(), "a in (x),b=1");
        assert_eq!(convert("NotIn", &["x"]).unwrap(), "a notin (x),b=1");
        assert_eq!(convert("Exists", &[]).unwrap(), "a,b=1");
        assert_eq!(convert("DoesNotExist", &[]).unwrap(), "!a,b=1");
        assert!(convert("In", &[]).is_err() && convert("Exists", &["x"]).is_err() && convert("Gt", &["1"]).is_err());
    }
}
