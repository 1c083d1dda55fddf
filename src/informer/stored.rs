//! How the cache holds an object. Readers always get an `Arc<K>` and never see the difference.

use std::sync::Arc;

use super::packed::Packed;
use crate::{Identity, Object};

pub(super) enum Stored<K> {
    Decoded(Arc<K>),
    Packed(Arc<Packed<K>>),
}

impl<K: Object> Stored<K> {
    pub fn get(&self) -> Arc<K> {
        match self {
            Self::Decoded(object) => object.clone(),
            Self::Packed(packed) => Arc::new(packed.unpack()),
        }
    }

    pub fn identity(&self) -> Identity<'_> {
        match self {
            Self::Decoded(object) => object.identity(),
            Self::Packed(packed) => packed.identity(),
        }
    }
}

impl<K> From<K> for Stored<K> {
    fn from(object: K) -> Self {
        Self::Decoded(Arc::new(object))
    }
}

impl<K> Clone for Stored<K> {
    fn clone(&self) -> Self {
        match self {
            Self::Decoded(object) => Self::Decoded(object.clone()),
            Self::Packed(packed) => Self::Packed(packed.clone()),
        }
    }
}
