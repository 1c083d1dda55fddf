//! Framing, with bodies cut into chunks at will.

pub(crate) mod encode;
mod json;
mod limits;
mod properties;
mod protobuf;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use http::{StatusCode, header::CONTENT_TYPE};

use super::{Decoder, EventType, ListMeta, Raw, WireError};
use crate::client::Response;

const JSON: &str = "application/json";

fn decoder(media_type: &str, chunks: impl IntoIterator<Item = Bytes, IntoIter: Send + 'static>) -> Decoder {
    let mut response = Response::new(StatusCode::OK, stream::iter(chunks).map(Ok).boxed());
    response.headers.insert(CONTENT_TYPE, media_type.parse().unwrap());
    Decoder::new(response)
}

/// `body`, cut at each of these rising positions.
fn cut(body: &[u8], cuts: impl IntoIterator<Item = usize>) -> Vec<Bytes> {
    let bounds: Vec<_> = [0].into_iter().chain(cuts).chain([body.len()]).collect();
    bounds.windows(2).map(|pair| Bytes::copy_from_slice(&body[pair[0]..pair[1]])).collect()
}

/// `body` cut in two at each byte, and then cut at all of them.
fn every_cut(body: &[u8]) -> impl Iterator<Item = Vec<Bytes>> {
    (0..=body.len()).map(|at| cut(body, [at])).chain([cut(body, 0..body.len())])
}

fn list(mut decoder: Decoder) -> Result<(Vec<Raw>, ListMeta), WireError> {
    let mut items = Vec::new();
    let meta = decoder.list(|raw| items.push(raw)).now_or_never().unwrap()?;
    Ok((items, meta))
}

/// The frames, and the error that ended them.
fn frames(mut decoder: Decoder) -> (Vec<(EventType, Raw)>, Option<WireError>) {
    let mut frames = Vec::new();
    loop {
        match decoder.frame().now_or_never().unwrap() {
            Ok(Some(frame)) => frames.push(frame),
            end => return (frames, end.err()),
        }
    }
}

fn text(raw: &Raw) -> String {
    String::from_utf8(raw.json_text(true).into()).unwrap()
}

fn name(raw: &Raw) -> String {
    raw.header().unwrap().key().to_string()
}
