//! Flag values as Kubernetes' Go programs take them.

use std::time::Duration;

use clap::{Arg, ArgAction, builder::BoolishValueParser};

/// Adds `#[arg(switch = DEFAULT)]`: a flag that is written `--flag`, `--flag=true` or `--flag=false`.
pub trait BoolFlag {
    /// Makes it such a flag.
    fn switch(self, default: bool) -> Self;
}

impl BoolFlag for Arg {
    fn switch(self, default: bool) -> Self {
        self.action(ArgAction::Set)
            .num_args(0..=1)
            .require_equals(true)
            .value_name("BOOL")
            .value_parser(BoolishValueParser::new())
            .hide_possible_values(true)
            .default_value(if default { "true" } else { "false" })
            .default_missing_value("true")
    }
}

/// For `#[arg(value_parser = …)]`: `1m30s`, `1.5s`, `200ms`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let text = if text == "0" { "0s" } else { text };
    let parsed = text.parse::<jiff::SignedDuration>().ok().and_then(|duration| duration.try_into().ok());
    parsed.ok_or_else(|| "write a duration with its unit, such as 15s, 1m30s or 500ms".into())
}

/// For `#[arg(value_parser = …)]`: the name of an object or a namespace.
pub fn parse_name(text: &str) -> Result<String, String> {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let valid = text.starts_with(plain) && text.ends_with(plain) && text.chars().all(|c| plain(c) || "-.".contains(c));
    (valid && text.len() <= 253)
        .then(|| text.to_owned())
        .ok_or_else(|| "a name has lower-case letters, digits, - and .".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_written_as_in_go() {
        let millis = |text| parse_duration(text).ok().map(|duration| duration.as_millis());
        assert_eq!(["1m30s", "1.5s", "200ms", "1h", "0"].map(millis), [90_000, 1500, 200, 3_600_000, 0].map(Some));
        assert_eq!(["15", "-1s", "soon", ""].map(millis), [None; 4]);
    }
}
