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

use super::intake::Transform;
use crate::{Identity, Meta, Object};

const LEVEL: i32 = 1;

/// Packs the objects of one informer.
pub(super) struct Packer<K>(OnceLock<Arc<Codec<K>>>);

struct Codec<K> {
    compressor: Mutex<Compressor<'static>>,
    decompressor: Mutex<Decompressor<'static>>,
    transform: Option<Transform<K>>,
}

pub(super) struct Packed<K> {
    meta: Meta,
    /// The values of the indexes that existed when it was packed, so that filing it needs no second decoding.
    pub index_values: Box<[Box<[String]>]>,
    compressed: Box<[u8]>,
    length: usize,
    codec: Arc<Codec<K>>,
}

impl<K: Object> Packer<K> {
    pub fn new() -> Self {
        Self(OnceLock::new())
    }

    /// `object` must be what `json` decodes to, after `transform`.
    pub fn pack(
        &self,
        json: &[u8],
        object: &K,
        transform: Option<&Transform<K>>,
        index_values: Box<[Box<[String]>]>,
    ) -> io::Result<Packed<K>> {
        let codec = if let Some(codec) = self.0.get() {
            codec
        } else {
            let compressor = Mutex::new(Compressor::with_dictionary(LEVEL, json)?);
            let decompressor = Mutex::new(Decompressor::with_dictionary(json)?);
            self.0.get_or_init(|| Arc::new(Codec { compressor, decompressor, transform: transform.cloned() }))
        };
        // Copied, because the compressor's buffer has room for the worst case.
        let compressed = codec.compressor.lock().compress(json)?.as_slice().into();
        let Identity { name, namespace, uid, resource_version } = object.identity();
        let [name, namespace, uid, resource_version] = [name, namespace, uid, resource_version].map(str::to_owned);
        let meta = Meta { name, namespace, uid, resource_version };
        Ok(Packed { meta, index_values, compressed, length: json.len(), codec: codec.clone() })
    }
}

impl<K: Object> Packed<K> {
    pub fn identity(&self) -> Identity<'_> {
        (&self.meta).into()
    }

    pub fn unpack(&self) -> K {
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
