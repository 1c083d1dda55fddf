//! Makes the code in the manual part of `cargo test`.

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {
        $(#[doc = include_str!(concat!("../", $path))] mod $name {})*
    };
}

pages! {
    readme: "README.md",
    list_and_watch: "docs/guide/2-list-and-watch.md",
    store_and_indexes: "docs/guide/3-store-and-indexes.md",
    tombstones_and_resync: "docs/guide/4-tombstones-and-resync.md",
    the_queue: "docs/guide/5-the-queue.md",
    stale_caches: "docs/guide/7-stale-caches.md",
    leadership: "docs/guide/8-leadership.md",
}
