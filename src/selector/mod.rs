//! Label and field selectors. Mirrors apimachinery's `pkg/labels` and `pkg/fields`.
//!
//! A selector is parsed or built from checked parts, never pasted together from text, so a value from a user cannot
//! turn into a second requirement.

mod field;
mod label;
mod label_parser;
#[cfg(test)]
mod properties;

pub use field::FieldSelector;
pub use label::LabelSelector;
pub(crate) use label::is_dns_subdomain;

/// Text or parts that do not make a selector.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid selector: {0}")]
pub struct SelectorError(String);
