//! Lists and watches in JSON: `{"metadata": …, "items": […]}`, and one `{"type": …, "object": …}` after another.

use bytes::Bytes;

use super::{
    EventType, ListMeta, Raw, WireError,
    frame::{event, excerpt, refusal},
    reader::Reader,
    scan::ValueEnd,
};
use crate::client::{Body, Failure, TransportError};

/// Of the members that neither a list nor a frame has, this many bytes are kept, in case they make up a Status.
const OTHERS_KEPT: usize = 64 << 10;

pub(super) async fn list(reader: &mut Reader, mut each: impl FnMut(Raw)) -> Result<ListMeta, WireError> {
    let (mut object, mut meta, mut has_items) = (Members::open(reader).await?, ListMeta::default(), false);
    while let Some(name) = object.next_name(reader).await? {
        match &*name {
            b"\"metadata\"" => {
                let parsed: Option<_> = serde_json::from_slice(&value(reader).await?)
                    .map_err(|error| WireError::Malformed(format!("the list's metadata: {error}")))?;
                meta = parsed.unwrap_or_default();
            }
            b"\"items\"" => {
                has_items = true;
                items(reader, &mut each).await?;
            }
            _ => object.keep(&name, &value(reader).await?),
        }
    }
    // Taking just any JSON for an empty list would look as if every object had been deleted.
    let others = object.others();
    let is_a_list = has_items || others.kind().is_some_and(|kind| kind.ends_with(b"List"));
    if is_a_list { Ok(meta) } else { Err(refusal(&others, "it is not a list: it has no `items`")) }
}

async fn items(reader: &mut Reader, each: &mut impl FnMut(Raw)) -> Result<(), WireError> {
    if !accept(reader, b'[').await? {
        let is_null = &*value(reader).await? == b"null";
        return if is_null { Ok(()) } else { Err(WireError::Malformed("`items` is not a list".into())) };
    }
    let mut first = true;
    while !accept(reader, b']').await? {
        if !std::mem::take(&mut first) {
            expect(reader, b',').await?;
        }
        each(Raw::json(value(reader).await?));
    }
    Ok(())
}

pub(super) async fn frame(reader: &mut Reader) -> Result<Option<(EventType, Raw)>, WireError> {
    if next_symbol(reader).await?.is_none() {
        return Ok(None);
    }
    let (mut frame, mut kind, mut object) = (Members::open(reader).await?, None, None);
    while let Some(name) = frame.next_name(reader).await? {
        let value = value(reader).await?;
        match &*name {
            b"\"type\"" => kind = Some(value),
            b"\"object\"" => object = Some(Raw::json(value)),
            _ => frame.keep(&name, &value),
        }
    }
    let Some((kind, object)) = kind.zip(object) else {
        return Err(refusal(&frame.others(), "a watch event lacks its `type` or its `object`"));
    };
    let unquoted = kind.strip_prefix(b"\"").and_then(|kind| kind.strip_suffix(b"\""));
    event(unquoted.unwrap_or(&kind), object).map(Some)
}

/// Cuts a body into JSON values, whatever they hold.
pub(crate) struct JsonValues(Reader);

impl JsonValues {
    pub fn new(body: Body) -> Self {
        Self(Reader::new(body))
    }

    /// `None` at the end, even if that comes in the middle of a value.
    pub async fn next(&mut self) -> Result<Option<Bytes>, TransportError> {
        match value(&mut self.0).await {
            Ok(value) => Ok(Some(value)),
            Err(WireError::Truncated) => Ok(None),
            Err(WireError::Transport(error)) => Err(error),
            Err(other) => Err(TransportError::new(Failure::Other, format!("cannot decode the reply: {other}"))),
        }
    }
}

/// Walks the members of an object.
struct Members {
    first: bool,
    others: Vec<u8>,
}

impl Members {
    async fn open(reader: &mut Reader) -> Result<Self, WireError> {
        expect(reader, b'{').await?;
        Ok(Self { first: true, others: Vec::new() })
    }

    /// The next member's name, in its quotes. Its value comes next in `reader`.
    async fn next_name(&mut self, reader: &mut Reader) -> Result<Option<Bytes>, WireError> {
        if accept(reader, b'}').await? {
            return Ok(None);
        }
        if !std::mem::take(&mut self.first) {
            expect(reader, b',').await?;
        }
        let name = value(reader).await?;
        expect(reader, b':').await?;
        Ok(Some(name))
    }

    fn keep(&mut self, name: &[u8], value: &[u8]) {
        if self.others.len() + name.len() + value.len() < OTHERS_KEPT {
            self.others.extend([b",", name, b":", value].concat());
        }
    }

    fn others(&self) -> Raw {
        Raw::json([b"{", self.others.get(1..).unwrap_or_default(), b"}"].concat().into())
    }
}

/// Skips blanks, and shows the byte after them.
async fn next_symbol(reader: &mut Reader) -> Result<Option<u8>, WireError> {
    loop {
        let chunk = reader.peek().await?;
        let rest = chunk.trim_ascii_start();
        let (blanks, symbol) = (chunk.len() - rest.len(), rest.first().copied());
        reader.advance(blanks);
        if symbol.is_some() || blanks == 0 {
            return Ok(symbol);
        }
    }
}

async fn accept(reader: &mut Reader, symbol: u8) -> Result<bool, WireError> {
    let found = next_symbol(reader).await?.ok_or(WireError::Truncated)? == symbol;
    reader.advance(found.into());
    Ok(found)
}

async fn expect(reader: &mut Reader, symbol: u8) -> Result<(), WireError> {
    if accept(reader, symbol).await? {
        return Ok(());
    }
    let found = excerpt(reader.peek().await?);
    Err(WireError::Malformed(format!("it is not JSON: expected `{}`, found {found}", char::from(symbol))))
}

async fn value(reader: &mut Reader) -> Result<Bytes, WireError> {
    next_symbol(reader).await?;
    let mut end = ValueEnd::default();
    let value = reader.take_until(|chunk| end.find(chunk)).await?;
    if value.is_empty() { Err(WireError::Malformed("it is not JSON: a value is missing".into())) } else { Ok(value) }
}
