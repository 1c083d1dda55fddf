//! How an informer behaves. What it covers is set on its [`Api`](crate::client::Api).

use std::{collections::BTreeSet, time::Duration};

use crate::{Object, client::Api};

/// The least time for which a watch is asked to stay open.
const MIN_WATCH_TIMEOUT: Duration = Duration::from_secs(300);

/// Options of a [`SharedInformer`](crate::informer::SharedInformer). The defaults are client-go's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InformerOptions {
    pub(crate) resync: Duration,
    pub(super) streaming: bool,
    pub(super) page_size: Option<u32>,
    pub(super) min_watch_timeout: Duration,
    pub(super) packed: bool,
    namespaces: BTreeSet<String>,
}

impl Default for InformerOptions {
    fn default() -> Self {
        Self {
            resync: Duration::ZERO,
            streaming: true,
            page_size: None,
            min_watch_timeout: MIN_WATCH_TIMEOUT,
            packed: false,
            namespaces: BTreeSet::new(),
        }
    }
}

impl InformerOptions {
    /// How often handlers are reminded of every cached object, unless they choose a period of their own.
    /// A resync reads only the cache. Zero, the default, turns it off for all handlers.
    pub fn resync(self, period: Duration) -> Self {
        Self { resync: period, ..self }
    }

    /// Whether to try a streaming list before a plain one. On by default; it spares the server's memory.
    pub fn streaming(self, streaming: bool) -> Self {
        Self { streaming, ..self }
    }

    /// Asks for plain lists in pages of this size, or unpaged if it is 0. The server may answer the very first one
    /// from its cache, in one piece. By default, pages hold 500 objects, and no list from that cache is paged.
    pub fn page_size(self, size: u32) -> Self {
        Self { page_size: Some(size), ..self }
    }

    /// Each watch lasts between this and twice this. Less than the default of five minutes is ignored.
    pub fn min_watch_timeout(self, timeout: Duration) -> Self {
        Self { min_watch_timeout: timeout.max(MIN_WATCH_TIMEOUT), ..self }
    }

    /// Keeps objects compressed, and decodes one each time it is read. For whole objects that are many and are
    /// seldom read. A type with its own [`PROTOBUF`](crate::Object::PROTOBUF) decoder is never packed.
    ///
    /// Each event is decoded for each handler and index function. [`add_field_index`] and [`get_as`] decode less.
    ///
    /// [`add_field_index`]: crate::informer::SharedInformer::add_field_index
    /// [`get_as`]: crate::informer::Lister::get_as
    pub fn packed(self, packed: bool) -> Self {
        Self { packed, ..self }
    }

    /// Covers only these namespaces, with a watch for each, and so needs no right to list across the cluster.
    /// None, the default, means all. It does not apply where the `Api` names a namespace, or the resource has none.
    ///
    /// They are one cache, which is either whole or not updated. While one of them is forbidden, as it is once its
    /// RoleBinding was deleted with it, the informer hears of no change in any, and `/readyz` fails with that cause.
    /// Their snapshots are paged lists in JSON, never streaming lists or protobuf. A page may have 1 GiB.
    /// Each namespace takes a request under the client's QPS limit, and all must be listed within five minutes, or within
    /// one if the resource changes all the time. The server has forgotten the changes since their start otherwise.
    /// The watches are opened together. A server that turns some away must admit more each second, and all in a minute.
    pub fn namespaces(self, namespaces: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { namespaces: namespaces.into_iter().map(Into::into).collect(), ..self }
    }

    /// Those that apply to an informer on `api`.
    pub(super) fn namespaces_of<K: Object>(&self, api: &Api<K>) -> BTreeSet<String> {
        let applies = api.resource().is_namespaced() && api.collection().namespace.is_none();
        if applies { self.namespaces.clone() } else { BTreeSet::new() }
    }
}
