//! Chooses between protobuf and JSON for a list or a watch, and goes back to JSON when protobuf will not do.
//!
//! JSON has the last word. An object that cannot be read from its protobuf is never reported as undecodable: its list
//! or watch is given up, and from then on this client asks for that resource and type in JSON. The usual cause is a
//! server that is newer than our table of types.

use std::{any::TypeId, sync::Arc};

use tokio_util::sync::CancellationToken;

use super::{
    Api, Resource,
    api::{JSON, METADATA},
    wire::{Message, ProtobufReading},
};
use crate::{DynamicObject, Object};

const PROTOBUF: &str = "application/vnd.kubernetes.protobuf,application/json";
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
const METADATA_LIST_IN_PROTOBUF: &str = "application/vnd.kubernetes.protobuf;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,\
    application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
const METADATA_IN_PROTOBUF: &str = "application/vnd.kubernetes.protobuf;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,\
    application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";

#[derive(Clone, Copy)]
pub(super) enum Verb {
    List,
    Watch,
}

pub(super) struct Offer {
    /// The `Accept` header.
    pub accept: &'static str,
    /// The same without protobuf.
    pub json: &'static str,
    /// Set if protobuf is asked for.
    pub reading: Option<Arc<ProtobufReading>>,
}

impl Offer {
    pub fn is_given_up(&self) -> bool {
        self.reading.as_ref().is_some_and(|reading| reading.given_up.is_cancelled())
    }
}

impl<K: Object> Api<K> {
    pub(super) fn offer(&self, verb: Verb) -> Offer {
        let (json, protobuf) = match verb {
            _ if !K::METADATA_ONLY => (JSON, PROTOBUF),
            Verb::List => (METADATA_LIST, METADATA_LIST_IN_PROTOBUF),
            Verb::Watch => (METADATA, METADATA_IN_PROTOBUF),
        };
        let only_json = Offer { accept: json, json, reading: None };
        // A `DynamicObject` promises the server's JSON as it is, down to each `null`.
        if self.client().json_only()
            || TypeId::of::<K>() == TypeId::of::<DynamicObject>()
            || self.client().back_to_json.lock().contains(&self.subject())
        {
            return only_json;
        }
        let message = if K::METADATA_ONLY {
            Message::of_kind("meta.k8s.io/v1", "PartialObjectMetadata")
        } else if K::PROTOBUF.is_some() {
            None
        } else {
            Message::of_kind(self.resource().api_version(), self.resource().kind())
        };
        if message.is_none() && K::PROTOBUF.is_none() {
            return only_json;
        }
        Offer {
            accept: protobuf,
            json,
            reading: Some(Arc::new(ProtobufReading { message, given_up: CancellationToken::new() })),
        }
    }

    /// Gives up a list or a watch, and has all later ones ask for JSON.
    pub(super) fn go_back_to_json(&self, reading: &ProtobufReading, cause: &str) {
        reading.given_up.cancel();
        if self.client().back_to_json.lock().insert(self.subject()) {
            let resource = self.resource();
            tracing::info!(%resource, cause, "protobuf will not do for this resource; using JSON, which is slower");
        }
    }

    fn subject(&self) -> (Option<&'static str>, Resource, TypeId) {
        (self.collection().cluster, self.resource().clone(), TypeId::of::<K>())
    }
}
