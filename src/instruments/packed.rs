//! Whole objects in a fraction of the memory: their JSON, compressed, and decoded again on each read.
//!
//! One object alone compresses poorly, but objects of one resource share most of their text. So the first object
//! that an informer sees becomes the zstd dictionary for all of them.

use std::{
    io,
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;
use zstd::bulk::{Compressor, Decompressor};

use crate::{
    Identity, Meta, Object,
    client::{Api, Undecodable, wire::Raw},
    informer::{IndexFn, Intake, Lister, StoredObject, TakenIn, Transform, decode},
};

const LEVEL: i32 = 1;

/// The intake of an informer that keeps its objects packed.
pub struct KeepPacked<K> {
    /// The cache that the objects are for, which has the index functions.
    cache: Lister<K>,
    codec: OnceLock<Arc<Codec<K>>>,
}

struct Codec<K> {
    compressor: Mutex<Compressor<'static>>,
    decompressor: Mutex<Decompressor<'static>>,
    transform: Option<Transform<K>>,
}

/// Stands in for an object in the store.
struct Packed<K> {
    meta: Meta,
    /// The values of the indexes that existed when it was packed, so that filing it needs no second decoding.
    index_values: Box<[Box<[String]>]>,
    compressed: Box<[u8]>,
    length: usize,
    codec: Arc<Codec<K>>,
}

impl<K: Object> KeepPacked<K> {
    pub fn new(cache: Lister<K>) -> Self {
        Self { cache, codec: OnceLock::new() }
    }

    /// `object` must be what `json` decodes to, after `transform`.
    fn pack(&self, json: &[u8], object: &K, transform: Option<&Transform<K>>) -> io::Result<Packed<K>> {
        let codec = if let Some(codec) = self.codec.get() {
            codec
        } else {
            let compressor = Mutex::new(Compressor::with_dictionary(LEVEL, json)?);
            let decompressor = Mutex::new(Decompressor::with_dictionary(json)?);
            self.codec.get_or_init(|| Arc::new(Codec { compressor, decompressor, transform: transform.cloned() }))
        };
        // Copied, because the compressor's buffer has room for the worst case.
        let compressed = codec.compressor.lock().compress(json)?.as_slice().into();
        let identity = Object::identity(object);
        let meta = Meta {
            name: identity.name.to_owned(),
            namespace: identity.namespace.to_owned(),
            uid: identity.uid.to_owned(),
            resource_version: identity.resource_version.to_owned(),
        };
        let store = self.cache.store.read();
        let index_values = store.contents().indexes.iter().map(|index| (index.function)(object).into()).collect();
        Ok(Packed { meta, index_values, compressed, length: json.len(), codec: codec.clone() })
    }
}

impl<K: Object> Intake<K> for KeepPacked<K> {
    fn take_in(&self, api: &Api<K>, raw: &Raw, transform: Option<&Transform<K>>) -> TakenIn<K> {
        let object = decode(api, raw, transform)?;
        let json = raw.json_text(api.collection().managed_fields);
        match self.pack(&json, &object, transform) {
            Ok(packed) => Ok((object.key(), Arc::new(packed))),
            Err(error) => Err(Undecodable::new(raw, format!("cannot pack it: {error}"))),
        }
    }
}

impl<K: Object> Packed<K> {
    fn unpack(&self) -> K {
        let json = self.codec.decompressor.lock().decompress(&self.compressed, self.length);
        let json = String::from_utf8(json.expect("it was compressed with this dictionary"));
        let json = json.expect("it was text before it was packed");
        let mut object = serde_json::from_str(&json).expect("it decoded before it was packed");
        if let Some(transform) = &self.codec.transform {
            transform(&mut object);
        }
        object
    }
}

impl<K: Object> StoredObject<K> for Packed<K> {
    fn identity(&self) -> Identity<'_> {
        (&self.meta).into()
    }

    fn object(self: Arc<Self>) -> Arc<K> {
        Arc::new(self.unpack())
    }

    fn index_values(&self, position: usize, function: &IndexFn<K>) -> Vec<String> {
        match self.index_values.get(position) {
            Some(values) => values.to_vec(),
            None => function(&self.unpack()),
        }
    }
}
