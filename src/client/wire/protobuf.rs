//! Lists and watches in protobuf.
//!
//! Kubernetes wraps each message in an *envelope*: the bytes `k8s\0`, then `{1: {2: kind}, 2: the message}`.
//! A list is one envelope around `{1: metadata, 2: each item}`. A watch is a series of frames, each a four-byte
//! length and then `{1: type, 2: {1: an envelope}}`.

use bytes::Bytes;
use prost::Message;

use super::{
    EventType, ListMeta, Raw, WireError,
    frame::{event, refusal},
    reader::Reader,
};

const MAGIC: &[u8] = b"k8s\0";

#[derive(Message)]
struct Envelope {
    #[prost(message, optional, tag = "1")]
    type_meta: Option<TypeMeta>,
    #[prost(bytes = "bytes", tag = "2")]
    message: Bytes,
}

#[derive(Message)]
struct TypeMeta {
    #[prost(bytes = "bytes", tag = "2")]
    kind: Bytes,
}

#[derive(Message)]
struct Frame {
    #[prost(bytes = "bytes", tag = "1")]
    kind: Bytes,
    #[prost(message, optional, tag = "2")]
    object: Option<Extension>,
}

#[derive(Message)]
struct Extension {
    #[prost(bytes = "bytes", tag = "1")]
    envelope: Bytes,
}

/// Takes an object out of its envelope.
pub(super) fn unwrap(envelope: &Bytes) -> Result<Raw, WireError> {
    if !envelope.starts_with(MAGIC) {
        return Err(no_magic());
    }
    let Envelope { type_meta, message } = decode(envelope.slice(MAGIC.len()..))?;
    Ok(Raw::protobuf(type_meta.unwrap_or_default().kind, message))
}

pub(super) async fn frame(reader: &mut Reader) -> Result<Option<(EventType, Raw)>, WireError> {
    if reader.peek().await?.is_empty() {
        return Ok(None);
    }
    let length = reader.take(4).await?.iter().fold(0, |length, &byte| length << 8 | u64::from(byte));
    let Frame { kind, object } = decode(reader.take(length).await?)?;
    event(&kind, unwrap(&object.unwrap_or_default().envelope)?).map(Some)
}

pub(super) async fn list(reader: &mut Reader, mut each: impl FnMut(Raw)) -> Result<ListMeta, WireError> {
    if reader.take(4).await? != MAGIC {
        return Err(no_magic());
    }
    let mut kind = Bytes::new();
    let mut left = loop {
        match field(reader).await? {
            (1, length, _) => kind = decode::<TypeMeta>(reader.take(length).await?)?.kind,
            (2, length, _) => break length,
            (_, length, _) => drop(reader.take(length).await?),
        }
    };
    if !kind.ends_with(b"List") {
        return Err(refusal(&Raw::protobuf(kind, reader.take(left).await?), "it is not a list"));
    }
    let mut meta = ListMeta::default();
    while left > 0 {
        let (number, length, prefix) = field(reader).await?;
        let overrun = || WireError::Malformed("an item runs past the end of its list".into());
        left = left.checked_sub(length.saturating_add(prefix)).ok_or_else(overrun)?;
        let bytes = reader.take(length).await?;
        match number {
            1 => meta = decode(bytes)?,
            2 => each(Raw::protobuf(Bytes::new(), bytes)),
            _ => {}
        }
    }
    // Reading to the end lets the connection be used again.
    while let Ok(rest @ 1..) = reader.peek().await.map(<[u8]>::len) {
        reader.advance(rest);
    }
    Ok(meta)
}

/// Reads the start of a field: its number, the length of its content, and how many bytes that start took.
async fn field(reader: &mut Reader) -> Result<(u64, u64, u64), WireError> {
    const LENGTH_DELIMITED: u64 = 2;
    let (tag, tag_bytes) = varint(reader).await?;
    if tag & 7 != LENGTH_DELIMITED {
        return Err(WireError::Malformed(format!("field {} of a list is not a message", tag >> 3)));
    }
    let (length, length_bytes) = varint(reader).await?;
    Ok((tag >> 3, length, tag_bytes + length_bytes))
}

/// A number and how many bytes it took.
async fn varint(reader: &mut Reader) -> Result<(u64, u64), WireError> {
    let mut number = 0;
    for place in 0..10 {
        let byte = *reader.peek().await?.first().ok_or(WireError::Truncated)?;
        reader.advance(1);
        number |= u64::from(byte & 0x7f) << (7 * place);
        if byte < 0x80 {
            return Ok((number, place + 1));
        }
    }
    Err(WireError::Malformed("a protobuf number never ends".into()))
}

fn decode<M: Message + Default>(bytes: Bytes) -> Result<M, WireError> {
    M::decode(bytes).map_err(|error| WireError::Malformed(error.to_string()))
}

fn no_magic() -> WireError {
    WireError::Malformed("it lacks the prefix of Kubernetes' protobuf".into())
}
