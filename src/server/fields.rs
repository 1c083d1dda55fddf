//! Reading parts of requests and of objects.

use http::HeaderName;
use serde_json::Value;

use super::Refusal;
use crate::client::Request;

pub fn body(request: &Request) -> Result<Value, Refusal> {
    serde_json::from_slice(&request.body)
        .map_err(|error| Refusal::bad_request(format_args!("the body is not JSON: {error}")))
}

pub fn header(request: &Request, name: HeaderName) -> &str {
    request.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// A parameter that is a number; 0 if it is missing.
pub fn number(request: &Request, name: &str) -> Result<u64, Refusal> {
    let Some(text) = request.query(name).filter(|text| !text.is_empty()) else { return Ok(0) };
    text.parse().map_err(|_| Refusal::bad_request(format_args!("{name} is {text:?}, which is not a number")))
}

/// A string of an object's metadata; empty if it is missing.
pub fn meta<'a>(object: &'a Value, field: &str) -> &'a str {
    object["metadata"][field].as_str().unwrap_or_default()
}

/// The items of a list; none if it is missing.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn finalizers(object: &Value) -> &[Value] {
    items(&object["metadata"]["finalizers"])
}

pub fn owner_uids(object: &Value) -> impl Iterator<Item = &str> {
    items(&object["metadata"]["ownerReferences"]).iter().filter_map(|owner| owner["uid"].as_str())
}

pub fn is_deleting(object: &Value) -> bool {
    !meta(object, "deletionTimestamp").is_empty()
}
