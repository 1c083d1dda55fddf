//! The text form of a label selector. There is no quoting, no escaping and no "or".

use std::{collections::BTreeSet, iter::Peekable, str::FromStr};

use super::{
    LabelSelector, SelectorError,
    label::{Requirement, Test},
};

/// Longer ones first, so that `!=` is not read as `!`.
const SYMBOLS: [&str; 9] = ["==", "!=", "=", "!", ">", "<", "(", ")", ","];
const BLANKS: [char; 4] = [' ', '\t', '\r', '\n'];

#[derive(Clone, Copy, PartialEq)]
enum Token<'a> {
    Symbol(&'static str),
    Word(&'a str),
}

use Token::{Symbol, Word};

impl FromStr for LabelSelector {
    type Err = SelectorError;

    fn from_str(text: &str) -> Result<Self, SelectorError> {
        parse(text).map(Self::of)
    }
}

fn tokens(mut text: &str) -> impl Iterator<Item = Token<'_>> {
    std::iter::from_fn(move || {
        text = text.trim_start_matches(BLANKS);
        if let Some(symbol) = SYMBOLS.into_iter().find(|symbol| text.starts_with(symbol)) {
            text = &text[symbol.len()..];
            return Some(Symbol(symbol));
        }
        let word;
        (word, text) = text.split_at(text.find(|c| BLANKS.contains(&c) || "=!<>(),".contains(c)).unwrap_or(text.len()));
        (!word.is_empty()).then_some(Word(word))
    })
}

fn parse(text: &str) -> Result<Vec<Requirement>, SelectorError> {
    let (mut tokens, mut requirements) = (tokens(text).peekable(), Vec::new());
    if tokens.peek().is_none() {
        return Ok(requirements);
    }
    loop {
        requirements.push(requirement(&mut tokens)?);
        match tokens.next() {
            None => return Ok(requirements),
            Some(Symbol(",")) => {}
            other => return Err(expected("a comma", other)),
        }
    }
}

fn requirement<'a>(tokens: &mut Peekable<impl Iterator<Item = Token<'a>>>) -> Result<Requirement, SelectorError> {
    let negated = tokens.next_if_eq(&Symbol("!")).is_some();
    let key = match tokens.next() {
        Some(Word(key)) => key,
        other => return Err(expected("a label key", other)),
    };
    if negated {
        return Requirement::new(key, Test::Absent);
    }
    let test = match tokens.next_if(|&token| token != Symbol(",")) {
        None => Test::Exists,
        Some(Word("in")) => Test::In(values(tokens)?),
        Some(Word("notin")) => Test::NotIn(values(tokens)?),
        Some(Symbol(operator @ ("=" | "==" | "!=" | ">" | "<"))) => Test::Compare(operator, value(tokens)),
        other => return Err(expected("an operator", other)),
    };
    Requirement::new(key, test)
}

/// The next word. No word at all is the empty value.
fn value<'a>(tokens: &mut Peekable<impl Iterator<Item = Token<'a>>>) -> String {
    match tokens.next_if(|token| matches!(token, Word(_))) {
        Some(Word(word)) => word.to_owned(),
        _ => String::new(),
    }
}

fn values<'a>(tokens: &mut Peekable<impl Iterator<Item = Token<'a>>>) -> Result<BTreeSet<String>, SelectorError> {
    if tokens.next_if_eq(&Symbol("(")).is_none() {
        return Err(expected("`(`", tokens.next()));
    }
    let mut values = BTreeSet::new();
    loop {
        values.insert(value(tokens));
        match tokens.next() {
            Some(Symbol(")")) => return Ok(values),
            Some(Symbol(",")) => {}
            other => return Err(expected("a comma or `)`", other)),
        }
    }
}

fn expected(wanted: &str, found: Option<Token<'_>>) -> SelectorError {
    SelectorError(match found {
        Some(Word(text) | Symbol(text)) => format!("expected {wanted}, found {text:?}"),
        None => format!("expected {wanted}, found the end"),
    })
}
