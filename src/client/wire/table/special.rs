//! The types whose JSON has nothing in common with their protobuf.

use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::{Timestamp, fmt::temporal::DateTimePrinter};
use serde_json::Value;

use super::{TableError, records::Payload};

/// From the year 1 to 9999. Go writes other years in ways of its own.
const SECONDS: std::ops::RangeInclusive<i64> = -62_135_596_800..=253_402_207_200;

/// A time, which is `{1: seconds, 2: nanoseconds}`, with this many digits after the point.
pub fn time(payload: Payload, digits: u8) -> Result<String, TableError> {
    let [seconds, nanoseconds] = payload.parts()?.map(|part| part.map_or(Ok(0), Payload::number));
    let (seconds, nanoseconds) = (seconds?, nanoseconds?);
    let (true, Ok(nanoseconds @ 0..1_000_000_000)) = (SECONDS.contains(&seconds), i32::try_from(nanoseconds)) else {
        return Err(TableError::new("a time is out of range"));
    };
    let time = Timestamp::new(seconds, nanoseconds).map_err(TableError::new)?;
    Ok(DateTimePrinter::new().precision(Some(digits)).timestamp_to_string(&time))
}

pub fn base64(payload: Payload) -> Result<String, TableError> {
    Ok(STANDARD.encode(payload.bytes()?))
}

/// `{1: its text}`.
pub fn quantity(payload: Payload<'_>) -> Result<&str, TableError> {
    let [text] = payload.parts()?;
    text.ok_or_else(|| TableError::new("a quantity has no text"))?.text()
}

/// `{1: which of the two it is, 2: the number, 3: the text}`.
pub fn int_or_string(payload: Payload<'_>) -> Result<Payload<'_>, TableError> {
    match payload.parts()? {
        [Some(Payload::Number(0)), Some(number @ Payload::Number(_)), _] => Ok(number),
        [Some(Payload::Number(1)), _, Some(text @ Payload::Bytes(_))] => Ok(text),
        _ => Err(TableError::new("an IntOrString is neither")),
    }
}

/// `{1: JSON text}`.
pub fn json(payload: Payload) -> Result<Value, TableError> {
    let [text] = payload.parts()?;
    text.map_or(Ok(Value::Null), |text| serde_json::from_str(text.text()?).map_err(TableError::new))
}
