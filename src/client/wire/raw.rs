//! One object, still as the server sent it.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use prost::Message;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use super::{Form, scan, table};
use crate::{Meta, Object, client::Status, object::null_as_default};

/// An object that has not been decoded. It may share its memory with a whole network chunk, so do not keep it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Raw {
    bytes: Bytes,
    /// Set if the bytes are protobuf, which keeps the kind outside the object. Empty for the items of a list.
    protobuf_kind: Option<Bytes>,
    /// Set if it is protobuf that was asked for.
    reading: Option<Arc<ProtobufReading>>,
}

/// One list or watch in protobuf.
#[derive(Debug, PartialEq)]
pub(crate) struct ProtobufReading {
    /// The table's entry for its objects. `None` if their type has a decoder of its own.
    pub message: Option<&'static table::Message>,
    /// Is cancelled when one of its objects could not be read. That object and the rest must then come as JSON.
    pub given_up: CancellationToken,
}

/// What the reply to a write says of the object: which it is, and whether it is on its way out.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Fate {
    #[serde(deserialize_with = "null_as_default")]
    pub name: String,
    #[serde(deserialize_with = "null_as_default")]
    pub namespace: String,
    #[serde(deserialize_with = "null_as_default")]
    pub uid: String,
    #[serde(deserialize_with = "null_as_default")]
    pub resource_version: String,
    pub deletion_timestamp: Option<String>,
    pub deletion_grace_period_seconds: Option<i64>,
    #[serde(deserialize_with = "null_as_default")]
    pub finalizers: Vec<String>,
}

#[derive(Deserialize, Message)]
#[serde(default)]
struct Tags {
    #[prost(btree_map = "string, string", tag = "11")]
    #[serde(deserialize_with = "null_as_default")]
    labels: BTreeMap<String, String>,
    #[prost(btree_map = "string, string", tag = "12")]
    #[serde(deserialize_with = "null_as_default")]
    annotations: BTreeMap<String, String>,
}

#[derive(Message)]
struct WithMetadata {
    #[prost(bytes = "bytes", tag = "1")]
    metadata: Bytes,
}

impl Raw {
    pub fn json(bytes: Bytes) -> Self {
        Self { bytes, protobuf_kind: None, reading: None }
    }

    pub(super) fn protobuf(kind: Bytes, bytes: Bytes) -> Self {
        Self { bytes, protobuf_kind: Some(kind), reading: None }
    }

    pub fn part_of(self, reading: Option<&Arc<ProtobufReading>>) -> Self {
        Self { reading: reading.filter(|_| self.protobuf_kind.is_some()).cloned(), ..self }
    }

    pub fn reading(&self) -> Option<&ProtobufReading> {
        self.reading.as_deref()
    }

    /// Whether decoding it leaves spare capacity. The table's reader knows the length of each list beforehand.
    pub fn leaves_spare_capacity(&self) -> bool {
        self.message().is_none()
    }

    fn message(&self) -> Option<&'static table::Message> {
        self.reading()?.message
    }

    pub fn decode<K: Object>(&self, managed_fields: bool) -> Result<K, String> {
        if let (Some(_), None, Some(own_decoder)) = (&self.protobuf_kind, self.message(), K::PROTOBUF) {
            return own_decoder.0(&self.bytes).map_err(|error| error.to_string());
        }
        let (form, bytes) = self.content(managed_fields)?;
        form.decode(&bytes)
    }

    /// Its form and its bytes, with or without its `managedFields`.
    pub fn content(&self, managed_fields: bool) -> Result<(Form, Cow<'_, [u8]>), String> {
        let Some(kind) = &self.protobuf_kind else { return Ok((Form::Json, self.json_text(managed_fields))) };
        let message = self.message().ok_or("the server sent protobuf, which was not asked for")?;
        let [_, expected] = message.type_meta.unwrap_or_default();
        if !kind.is_empty() && kind != expected {
            return Err(format!("it is not a {expected}"));
        }
        // In JSON, bare metadata says what it is even within a list.
        let with_type = !kind.is_empty() || expected == "PartialObjectMetadata";
        let trimmed = if managed_fields { None } else { table::without_managed_fields(&self.bytes) };
        Ok((Form::Protobuf { message, with_type }, trimmed.map_or(Cow::Borrowed(&*self.bytes), Cow::Owned)))
    }

    /// The bytes of a JSON object, with or without its `managedFields`.
    pub fn json_text(&self, managed_fields: bool) -> Cow<'_, [u8]> {
        let unwanted = || scan::member(&self.bytes, scan::member_start(&self.bytes, 0, "metadata")?.1, "managedFields");
        match (!managed_fields).then(unwanted).flatten() {
            Some(member) => scan::without(&self.bytes, &member).into(),
            None => Cow::Borrowed(&self.bytes),
        }
    }

    /// Its `kind`, if it says.
    pub fn kind(&self) -> Option<&[u8]> {
        match &self.protobuf_kind {
            Some(kind) => Some(&**kind).filter(|kind| !kind.is_empty()),
            None => self.bytes[scan::member(&self.bytes, 0, "kind")?.value].strip_prefix(b"\"")?.strip_suffix(b"\""),
        }
    }

    /// Reads it as a Status, if it is one.
    pub fn status(&self) -> Option<Status> {
        match (self.kind()?, &self.protobuf_kind) {
            (b"Status", Some(_)) => Status::decode(&*self.bytes).ok(),
            // A custom resource may have that kind too.
            (b"Status", None) if !self.is_of_a_custom_group() => serde_json::from_slice(&self.bytes).ok(),
            _ => None,
        }
    }

    fn is_of_a_custom_group(&self) -> bool {
        let api_version = scan::member(&self.bytes, 0, "apiVersion").map(|member| &self.bytes[member.value]);
        api_version.is_some_and(|text| text.contains(&b'/') && !text.starts_with(b"\"meta.k8s.io/"))
    }

    /// What is read before an object is decoded, or in place of that.
    pub fn header(&self) -> Option<Meta> {
        self.metadata()
    }

    /// All of its metadata but `managedFields`. If that does not decode, or is protobuf, only the main fields.
    pub fn object_meta(&self) -> ObjectMeta {
        if self.protobuf_kind.is_none()
            && let Some(whole) = self.json_metadata::<ObjectMeta>()
        {
            return ObjectMeta { managed_fields: None, ..whole };
        }
        let (header, tags) = (self.header().unwrap_or_default(), self.metadata::<Tags>().unwrap_or_default());
        let given = |text: String| Some(text).filter(|text| !text.is_empty());
        ObjectMeta {
            name: given(header.name),
            namespace: given(header.namespace),
            uid: given(header.uid),
            resource_version: given(header.resource_version),
            labels: Some(tags.labels),
            annotations: Some(tags.annotations),
            ..ObjectMeta::default()
        }
    }

    pub fn fate(&self) -> Option<Fate> {
        self.json_metadata()
    }

    pub fn labels(&self) -> BTreeMap<String, String> {
        self.metadata::<Tags>().unwrap_or_default().labels
    }

    /// Whether it is the bookmark that ends the snapshot of a streaming list.
    pub fn ends_initial_events(&self) -> bool {
        let annotations = self.metadata::<Tags>().unwrap_or_default().annotations;
        annotations.get("k8s.io/initial-events-end").is_some_and(|value| value == "true")
    }

    fn metadata<M: Message + Default + for<'a> Deserialize<'a>>(&self) -> Option<M> {
        match self.protobuf_kind {
            Some(_) => M::decode(WithMetadata::decode(self.bytes.clone()).ok()?.metadata).ok(),
            None => self.json_metadata(),
        }
    }

    fn json_metadata<M: for<'a> Deserialize<'a>>(&self) -> Option<M> {
        let (_, start) = scan::member_start(&self.bytes, 0, "metadata")?;
        // Not `from_slice`, which would object to the rest of the object behind it.
        M::deserialize(&mut serde_json::Deserializer::from_slice(&self.bytes[start..])).ok()
    }
}
