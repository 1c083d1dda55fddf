//! Field selectors. Mirrors apimachinery's `pkg/fields/selector.go`.

use std::{fmt, str::FromStr};

use super::SelectorError;

/// In a value, these stand behind a backslash.
const ESCAPED: [char; 3] = ['\\', ',', '='];

/// Requirements on fields, all of which must hold. Which fields can be used is up to the server.
///
/// ```
/// let selector = kubeloop::selector::FieldSelector::everything().and_not_equals("spec.nodeName", "a,b");
/// assert_eq!(selector.to_string(), r"spec.nodeName!=a\,b");
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FieldSelector(Vec<FieldTerm>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct FieldTerm {
    field: String,
    equal: bool,
    value: String,
}

impl FieldSelector {
    /// Matches every object.
    pub fn everything() -> Self {
        Self::default()
    }

    /// Matches the object of this name.
    pub fn name(name: &str) -> Self {
        Self::everything().and_equals("metadata.name", name)
    }

    /// Also requires `field` to have this value.
    pub fn and_equals(self, field: &'static str, value: &str) -> Self {
        self.and(field, true, value)
    }

    /// Also requires `field` to have any other value.
    pub fn and_not_equals(self, field: &'static str, value: &str) -> Self {
        self.and(field, false, value)
    }

    /// Whether an object is selected whose fields `value_of` looks up. A missing field counts as empty.
    pub fn matches<'a>(&self, value_of: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.0.iter().all(|term| (value_of(&term.field).unwrap_or_default() == term.value) == term.equal)
    }

    /// Whether it has no requirements.
    pub fn is_everything(&self) -> bool {
        self.0.is_empty()
    }

    /// The fields that it looks at.
    pub(crate) fn fields(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|term| term.field.as_str())
    }

    fn and(mut self, field: &str, equal: bool, value: &str) -> Self {
        self.0.push(FieldTerm { field: field.to_owned(), equal, value: value.to_owned() });
        self
    }
}

impl FromStr for FieldSelector {
    type Err = SelectorError;

    fn from_str(text: &str) -> Result<Self, SelectorError> {
        let mut escaped = false;
        let ends_term = |c| {
            let ends = c == ',' && !escaped;
            escaped = c == '\\' && !escaped;
            ends
        };
        // The server also skips an operator that stands alone.
        let mut terms: Vec<_> = text.split(ends_term).filter(|&term| !matches!(term, "" | "=" | "==" | "!=")).collect();
        terms.sort_unstable();
        terms.into_iter().try_fold(Self::everything(), |selector, term| {
            let (field, value) =
                term.split_once('=').ok_or_else(|| SelectorError(format!("{term:?} has no operator")))?;
            Ok(match field.strip_suffix('!') {
                Some(field) => selector.and(field, false, &unescape(value)?),
                None => selector.and(field, true, &unescape(value.strip_prefix('=').unwrap_or(value))?),
            })
        })
    }
}

fn unescape(value: &str) -> Result<String, SelectorError> {
    let (mut chars, mut plain) = (value.chars(), String::new());
    while let Some(c) = chars.next() {
        let c = match c {
            '\\' => chars.next().filter(|c| ESCAPED.contains(c)),
            c => Some(c).filter(|c| !ESCAPED.contains(c)),
        };
        plain.push(c.ok_or_else(|| {
            SelectorError(format!(r"in {value:?}, `\`, `,` and `=` need a backslash, and nothing else may have one"))
        })?);
    }
    Ok(plain)
}

impl fmt::Display for FieldSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = self.0.iter().map(|FieldTerm { field, equal, value }| {
            let value = ESCAPED.iter().fold(value.clone(), |value, &c| value.replace(c, &format!("\\{c}")));
            format!("{field}{}{value}", if *equal { "=" } else { "!=" })
        });
        f.write_str(&shown.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> FieldSelector {
        text.parse().unwrap()
    }

    #[test]
    fn terms_are_sorted_and_empty_ones_skipped_but_blanks_kept() {
        assert_eq!(parse("z==1,,a!=2,!=, b = 3,").to_string(), " b = 3,a!=2,z=1");
    }

    #[test]
    fn a_value_stays_one_value() {
        let selector = FieldSelector::everything().and_equals("f", r"a,b=c\");
        assert_eq!(selector.to_string(), r"f=a\,b\=c\\");
        assert_eq!(parse(&selector.to_string()), selector);
    }

    #[test]
    fn a_missing_operator_or_a_bad_escape_is_refused() {
        for text in ["a", r"a=\b", r"a=b\", "a=b=c", "a===b", "a!==b"] {
            assert!(text.parse::<FieldSelector>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_missing_field_counts_as_empty() {
        let matches = |text| parse(text).matches(|field| (field == "a").then_some("1"));
        assert_eq!(["a=1,b=", "b!=x", "a!=1", "b!="].map(matches), [true, true, false, false]);
    }
}
