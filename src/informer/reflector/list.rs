//! Taking a snapshot with a plain list, page by page. Mirrors `tools/pager/pager.go`.

use super::{Reflector, is_unavailable};
use crate::{
    Object,
    client::{Error, ListOptions},
    informer::snapshot::Snapshot,
};

const PAGE_SIZE: u32 = 500;

impl<K: Object> Reflector<'_, K> {
    pub(super) async fn list(&mut self) -> Result<Snapshot<K>, Error> {
        // Version 0 accepts whatever the server has cached, which spares etcd when a thousand clients start at once.
        let version =
            if self.last_seen.is_empty() && !self.needs_latest { "0" } else { self.snapshot_version() }.to_owned();
        // Only etcd can page a given version, so asking for pages would take the list away from the server's cache.
        let from_cache = !matches!(&*version, "" | "0") && !self.server_pages;
        let limit = self.options.page_size.unwrap_or(if from_cache { 0 } else { PAGE_SIZE });
        let (snapshot, paged) = match self.list_pages(&version, limit).await {
            Err(error) if is_unavailable(&error) => {
                self.needs_latest = true;
                self.list_pages("", limit).await?
            }
            outcome => outcome?,
        };
        self.server_pages |= paged && version == "0";
        Ok(snapshot)
    }

    /// Also says whether the server answered in pages.
    async fn list_pages(&self, version: &str, limit: u32) -> Result<(Snapshot<K>, bool), Error> {
        let first = ListOptions::default().resource_version(version);
        let (mut snapshot, mut token) = (Snapshot::new(), String::new());
        let (mut page, mut started_over) = (first.clone().limit(limit), false);
        loop {
            let meta = match self.intake.api.list_raw(&page, |raw| snapshot.insert(self.intake, &raw)).await {
                // The snapshot was compacted away while we paged through it. All at once cannot meet that fate.
                Err(error) if error.is_resource_expired() && !token.is_empty() && !started_over => {
                    (snapshot, token, page, started_over) = (Snapshot::new(), String::new(), first.clone(), true);
                    continue;
                }
                outcome => outcome?,
            };
            if token.is_empty() {
                snapshot.resource_version = meta.resource_version;
            }
            if meta.continue_token.is_empty() {
                return Ok((snapshot, started_over || !token.is_empty()));
            }
            if meta.continue_token == token {
                let request = format!("list {}", self.intake.health.name);
                return Err(Error::Decode { request, cause: "a page leads to itself".into() });
            }
            token = meta.continue_token;
            page = page.continue_from(&token);
        }
    }
}
