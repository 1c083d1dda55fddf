//! Whole objects in a fraction of the memory: their bytes from the wire, compressed, and decoded on each read.
//!
//! One object alone compresses poorly, but objects of one resource share most of their bytes. So the first object
//! that an informer sees becomes the zstd dictionary for all of them.

use std::{
    any::{Any, type_name},
    io,
    sync::{Arc, OnceLock},
};

use parking_lot::{Mutex, RwLock};
use serde::{Serialize, de::DeserializeOwned};
use zstd::bulk::{Compressor, Decompressor};

use super::field_path::FieldPath;
use crate::{
    Identity, Meta, Object, ObjectKey,
    client::{
        Api, Undecodable,
        wire::{Form, Raw, SeenFields, without_values},
    },
    informer::{
        Index, IndexFn, InformerError, Intake, Lister, SharedInformer, StoredObject, TakenIn, Transform, decode,
    },
};

const LEVEL: i32 = 1;

/// The intake of an informer that keeps its objects packed.
pub struct KeepPacked<K> {
    /// The cache that the objects are for, which has the index functions.
    cache: Lister<K>,
    /// The indexes that can be read straight from an object's bytes, by their names.
    field_indexes: RwLock<Vec<(String, FieldPath)>>,
    seen: Mutex<SeenFields>,
    /// Replies to writes are JSON even while the watch is protobuf, and each form needs a dictionary of its own.
    json: OnceLock<Arc<Codec<K>>>,
    protobuf: OnceLock<Arc<Codec<K>>>,
}

struct Codec<K> {
    compressor: Mutex<Compressor<'static>>,
    decompressor: Mutex<Decompressor<'static>>,
    transform: Option<Transform<K>>,
}

/// Stands in for an object in the store.
struct Packed<K> {
    meta: Meta,
    /// The values of the indexes that existed when it was packed, so that filing it needs no decoding.
    index_values: Box<[Box<[String]>]>,
    form: Form,
    compressed: Box<[u8]>,
    length: usize,
    codec: Arc<Codec<K>>,
}

impl<K: Object> KeepPacked<K> {
    pub fn new(cache: Lister<K>) -> Self {
        let (json, protobuf) = (OnceLock::new(), OnceLock::new());
        Self { cache, field_indexes: RwLock::default(), seen: Mutex::default(), json, protobuf }
    }

    /// A read cannot fail, so whatever is stored must be known to decode.
    ///
    /// A type of k8s-openapi's requires no field and takes any value of a field's kind. So an object decodes if each of
    /// its fields has decoded before, in some other object. A type of the user's own may be choosier.
    fn surely_decodes(&self, form: Form, bytes: &[u8]) -> Result<bool, String> {
        Ok(form.is_familiar(bytes, &mut self.seen.lock())? && type_name::<K>().starts_with("k8s_openapi::"))
    }

    fn codec(&self, form: Form, first: &[u8], transform: Option<&Transform<K>>) -> io::Result<Arc<Codec<K>>> {
        let slot = if form == Form::Json { &self.json } else { &self.protobuf };
        if let Some(codec) = slot.get() {
            return Ok(codec.clone());
        }
        let compressor = Mutex::new(Compressor::with_dictionary(LEVEL, first)?);
        let decompressor = Mutex::new(Decompressor::with_dictionary(first)?);
        Ok(slot.get_or_init(|| Arc::new(Codec { compressor, decompressor, transform: transform.cloned() })).clone())
    }
}

impl<K: Object> Intake<K> for KeepPacked<K> {
    fn take_in(&self, api: &Api<K>, raw: &Raw, transform: Option<&Transform<K>>) -> TakenIn<K> {
        let cannot_read = |cause| api.cannot_read(raw, cause);
        let (form, bytes) = raw.content(api.collection().managed_fields).map_err(cannot_read)?;
        let surely_decodes = self.surely_decodes(form, &bytes).map_err(cannot_read)?;

        let mut decoded = None;
        let meta = match raw.header() {
            Some(meta) if surely_decodes && !meta.name.is_empty() => meta,
            _ => meta_of(decoded.insert(decode(api, raw, transform)?)),
        };
        let mut index_values = Vec::new();
        let field_indexes = self.field_indexes.read();
        for index in &self.cache.store.read().contents().indexes {
            let values = match (field_indexes.iter().find(|(name, _)| *name == index.name), &decoded) {
                (Some((_, path)), _) if transform.is_none() => path.values_in(form, &bytes).map_err(cannot_read)?,
                (_, Some(object)) => (index.function)(object),
                (_, None) => (index.function)(decoded.insert(decode(api, raw, transform)?)),
            };
            index_values.push(values.into());
        }

        let cannot_pack = |error| Undecodable::new(raw, format!("cannot pack it: {error}"));
        let codec = self.codec(form, &bytes, transform).map_err(cannot_pack)?;
        // Copied, because the compressor's buffer has room for the worst case.
        let compressed = codec.compressor.lock().compress(&bytes).map_err(cannot_pack)?.as_slice().into();
        let (key, index_values) = (meta.key(), index_values.into());
        Ok((key, Arc::new(Packed { meta, index_values, form, compressed, length: bytes.len(), codec })))
    }
}

fn meta_of(object: &impl Object) -> Meta {
    let identity = Object::identity(object);
    Meta {
        name: identity.name.to_owned(),
        namespace: identity.namespace.to_owned(),
        uid: identity.uid.to_owned(),
        resource_version: identity.resource_version.to_owned(),
    }
}

impl<K: Object> Packed<K> {
    fn decode<T: DeserializeOwned>(&self) -> Result<T, String> {
        let bytes = self.codec.decompressor.lock().decompress(&self.compressed, self.length);
        self.form.decode(&bytes.expect("it was compressed with this dictionary"))
    }

    fn unpack(&self) -> K {
        let mut object = self.decode().expect("only what surely decodes is packed");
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

impl<K: Object + Serialize> SharedInformer<K> {
    /// Adds an index of the strings, numbers or booleans at `path` in each object's JSON, such as `["spec", "nodeName"]`.
    /// A path through a list leads to each of its items. An object that lacks the field is not filed.
    /// `K` must hold the field, and serialize it as the server sent it.
    ///
    /// It is meant for a [packed](crate::informer::InformerOptions::packed) informer, which can then store an object
    /// without decoding it. For any other, [`add_index`](Self::add_index) is quicker.
    pub fn add_field_index(&self, name: &str, path: &[&str]) -> Result<Index<K>, InformerError> {
        let path = FieldPath::new(path);
        let index = self.add_index(name, {
            let path = path.clone();
            move |object| path.values_of(object)
        })?;
        let intake: &dyn Any = &*self.0.list_watch.intake;
        if let Some(packing) = intake.downcast_ref::<KeepPacked<K>>() {
            packing.field_indexes.write().push((name.to_owned(), path));
        }
        Ok(index)
    }
}

impl<K: Object + Serialize> Lister<K> {
    /// Like [`get`](Self::get), but reads only the fields that `P` has. It fails if they do not fit `P`.
    /// `K` must hold each of them, and serialize it as the server sent it.
    ///
    /// From a [packed](crate::informer::InformerOptions::packed) informer, that takes a fraction of the time of `get`.
    /// From any other it takes longer.
    pub fn get_as<P: DeserializeOwned>(&self, key: &ObjectKey) -> Result<Option<P>, Undecodable> {
        let Some(stored) = self.get_stored(key) else { return Ok(None) };
        let any: &dyn Any = &*stored;
        if let Some(packed) = any.downcast_ref::<Packed<K>>()
            && packed.codec.transform.is_none()
            && let Ok(projection) = packed.decode()
        {
            return Ok(Some(projection));
        }
        let json = serde_json::to_vec(&*stored.object()).unwrap_or_default();
        let projection = Form::Json.decode(&json);
        // A lister does not know whether it holds Secrets.
        projection.map(Some).map_err(|cause| Undecodable::new(&Raw::json(json.into()), without_values(cause)))
    }
}
