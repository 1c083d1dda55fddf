//! An object that does not decode is never taken for one that is gone.

use kubeloop::{
    client::DeleteOptions,
    informer::{InformerFactory, InformerOptions},
    k8s_openapi::api::core::v1::ConfigMap,
    operator::CustomObject,
    prelude::*,
    selector::LabelSelector,
    testing::MemoryServer,
};
use serde::Deserialize;
use serde_json::json;

use crate::{harness::*, toy::*};

type Mirror = CustomObject<Spec, ()>;

#[derive(Deserialize)]
struct Spec {
    #[serde(rename = "mode")]
    _mode: Mode,
}

#[derive(Deserialize)]
enum Mode {
    Copy,
}

/// Whether the owner of a ConfigMap exists, asked in one of the obvious ways.
type Lookup = fn(&Lister<Mirror>, &ObjectKey) -> bool;

const LOOKUPS: [Lookup; 5] = [
    |mirrors, key| mirrors.get(key).is_some(),
    |mirrors, key| mirrors.list().iter().any(|mirror| mirror.key() == *key),
    |mirrors, key| mirrors.keys().contains(key),
    |mirrors, key| mirrors.select("default", &LabelSelector::everything()).iter().any(|mirror| mirror.key() == *key),
    |mirrors, key| !mirrors.index("name").unwrap().get(key.name()).is_empty(),
];

/// Deletes each ConfigMap that has no Mirror of its name.
struct Sweeper {
    api: Api<ConfigMap>,
    mirrors: Lister<Mirror>,
    has_owner: Lookup,
}

impl Controller for Sweeper {
    type Key = ObjectKey;

    async fn sync(&self, key: &ObjectKey) -> Result<(), SyncError> {
        if !(self.has_owner)(&self.mirrors, key) {
            self.api.delete_if_exists(key, &DeleteOptions::default()).await?;
        }
        Ok(())
    }
}

fn mirrors() -> Resource {
    Resource::namespaced("example.com/v1", "Mirror", "mirrors")
}

/// A Mirror that does not decode, and a ConfigMap of its name.
fn cluster() -> MemoryServer {
    let server = MemoryServer::new();
    server.serve(mirrors());
    server.create(&mirrors(), json!({"metadata": {"name": "a", "labels": {"team": "x"}}, "spec": {"mode": "Move"}}));
    server.create(&Resource::of::<ConfigMap>(), json!({"metadata": {"name": "a"}}));
    server
}

fn sweeper(server: &MemoryServer, has_owner: Lookup) -> Manager {
    Manager::new(server.client()).resync(std::time::Duration::ZERO).controller("sweeper", move |context| async move {
        let (api, queue) = (context.api::<ConfigMap>(), context.queue("sweeper", default_controller_rate_limiter()));
        let informer = context.informer(&context.client().api_at::<Mirror>(mirrors()));
        informer.add_index("name", |mirror| vec![mirror.name().to_owned()])?;
        context.enqueue(&context.informer(&api), &queue, |event| [event.key()])?;
        context.run(Sweeper { api, mirrors: informer.lister(), has_owner }, queue, 1).await
    })
}

#[tokio::test(start_paused = true)]
async fn what_it_owns_is_not_swept_however_it_is_looked_for_until_it_is_really_gone() {
    for (way, has_owner) in LOOKUPS.into_iter().enumerate() {
        let server = cluster();
        let _running = Running::start(sweeper(&server, has_owner)).await;
        pass(600).await;
        assert_eq!(writes(&server), [], "way {way}");
        assert_eq!(events(&server), ["Warning Undecodable"]);

        server.delete(&mirrors(), "a");
        settle().await;
        assert!(server.list(&Resource::of::<ConfigMap>()).is_empty(), "way {way}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_lookup_of_another_key_goes_on() {
    let server = cluster();
    server.create(&Resource::of::<ConfigMap>(), json!({"metadata": {"name": "orphan"}}));
    let _running = Running::start(sweeper(&server, LOOKUPS[0])).await;
    let left = |name| server.get(&Resource::of::<ConfigMap>(), name).is_some();
    assert_eq!([left("a"), left("orphan")], [true, false]);
}

#[tokio::test(start_paused = true)]
async fn a_sweep_in_the_set_up_cannot_write_either() {
    let server = cluster();
    let manager = Manager::new(server.client()).controller("sweeper", |context| async move {
        let mirrors = context.informer(&context.client().api_at::<Mirror>(mirrors())).lister();
        context.ready().await;
        if mirrors.list().is_empty() {
            context.api::<ConfigMap>().namespace("default").delete("a", &DeleteOptions::default()).await?;
        }
        Ok(())
    });
    let running = Running::start(manager).await;
    pass(30).await;
    assert_eq!(writes(&server), []);
    assert!(running.failure().await.to_string().contains("unknown variant `Move`"));
}

#[tokio::test(start_paused = true)]
async fn its_metadata_stays_readable_until_it_decodes_again() {
    let server = cluster();
    let factory = InformerFactory::new(InformerOptions::default());
    let lister = factory.informer(&server.client().api_at::<Mirror>(mirrors())).lister();
    factory.start();
    assert!(factory.wait_for_cache_sync().await);
    let [unreadable] = &lister.undecodable()[..] else { panic!("expected one") };
    assert_eq!(json!(unreadable.metadata.labels), json!({"team": "x"}));

    server.patch(&mirrors(), "a", json!({"spec": {"mode": "Copy"}}));
    settle().await;
    assert_eq!((lister.undecodable().len(), lister.list().len()), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn an_old_copy_is_not_selected_by_a_label_that_the_object_has_lost() {
    let server = cluster();
    server.patch(&mirrors(), "a", json!({"spec": {"mode": "Copy"}}));
    let factory = InformerFactory::new(InformerOptions::default());
    let lister = factory.informer(&server.client().api_at::<Mirror>(mirrors())).lister();
    factory.start();
    assert!(factory.wait_for_cache_sync().await);
    let selector: LabelSelector = "team=x".parse().unwrap();
    assert_eq!(lister.select("", &selector).len(), 1);

    server.patch(&mirrors(), "a", json!({"metadata": {"labels": {"team": "y"}}, "spec": {"mode": "Move"}}));
    settle().await;
    assert_eq!(lister.select("", &selector).len(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_is_stopped_by_a_second_object_runs_again_when_that_one_goes() {
    let server = cluster();
    // The ConfigMap's owner is `a` until there is a `switch`, and then `b`.
    let has_owner: Lookup = |mirrors, _| {
        let named = |name| mirrors.get(&ObjectKey::new("default", name)).is_some();
        named(if named("switch") { "b" } else { "a" })
    };
    let _running = Running::start(sweeper(&server, has_owner)).await;
    server.create(&mirrors(), json!({"metadata": {"name": "b"}, "spec": {"mode": "Move"}}));
    server.create(&mirrors(), json!({"metadata": {"name": "switch"}, "spec": {"mode": "Copy"}}));
    settle().await;
    server.patch(&Resource::of::<ConfigMap>(), "a", json!({"data": {"touched": "yes"}}));
    settle().await;
    assert_eq!(writes(&server), []);

    server.delete(&mirrors(), "b");
    settle().await;
    assert!(server.list(&Resource::of::<ConfigMap>()).is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_informer_for_some_namespaces_is_not_handed_to_one_who_asks_for_all() {
    let server = cluster();
    let (factory, api) = (InformerFactory::new(InformerOptions::default()), server.client().api::<ConfigMap>());
    let narrow = factory.configured(&api, |options| options.namespaces(["kube-system"])).lister();
    let wide = factory.informer(&api).lister();
    factory.start();
    assert!(factory.wait_for_cache_sync().await);
    assert_eq!([narrow.list().len(), wide.list().len()], [0, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_task_may_write_again_only_once_it_has_read_the_object_that_it_missed() {
    let server = cluster();
    let (tell, told) = tokio::sync::oneshot::channel();
    let manager = Manager::new(server.client()).controller("sweeper", |context| async move {
        let api = context.api::<ConfigMap>().namespace("default");
        let mirrors = context.informer(&context.client().api_at::<Mirror>(mirrors())).lister();
        let maps = context.informer(&api).lister();
        context.ready().await;
        let may_write = async || api.patch("a", &Patch::merge(json!({}))).await.is_ok();
        assert!(mirrors.list().is_empty());
        pass(10).await;

        _ = (maps.list(), mirrors.get(&ObjectKey::new("default", "another")));
        let after_other_reads = may_write().await;
        assert_eq!(mirrors.list().len(), 1);
        _ = tell.send([after_other_reads, may_write().await]);
        Ok(())
    });
    let _running = Running::start(manager).await;
    server.patch(&mirrors(), "a", json!({"spec": {"mode": "Copy"}}));
    assert_eq!(told.await.unwrap(), [false, true]);
}

#[tokio::test(start_paused = true)]
async fn one_that_we_write_ourselves_is_known_before_the_watch_brings_it() {
    let server = cluster();
    let api = server.client().api_at::<Mirror>(mirrors()).namespace("default");
    let factory = InformerFactory::new(InformerOptions::default());
    let lister = factory.informer(&api).lister();
    factory.start();
    assert!(factory.wait_for_cache_sync().await);
    server.delay_watches(std::time::Duration::from_secs(60));

    assert!(api.create(&json!({"metadata": {"name": "b"}, "spec": {"mode": "Move"}})).await.is_err());
    let names = Vec::from_iter(lister.undecodable().into_iter().filter_map(|object| object.metadata.name));
    assert_eq!(names, ["a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn an_event_that_does_not_decode_gets_no_event() {
    let server = MemoryServer::new();
    let resource = Resource::namespaced("v1", "Event", "events");
    server.create(&resource, json!({"metadata": {"name": "e"}, "type": "Normal", "reason": "First"}));
    let client = server.client().with_qps(5.0, 10);
    let _running = Running::start(Manager::new(client).controller("c", move |context| async move {
        context.informer(&context.client().api_at::<Mirror>(resource));
        context.ready().await;
        std::future::pending().await
    }))
    .await;
    pass(10).await;
    assert_eq!(events(&server), ["Normal First"]);
}

#[tokio::test(start_paused = true)]
async fn a_sync_that_was_misled_cannot_hand_its_write_to_a_task() {
    let server = cluster();
    crate::toy::add_node(&server, "n");
    let sweep = |turn: crate::toy::Turn| async move {
        let mirrors = turn.context.informer(&turn.context.client().api_at::<Mirror>(mirrors())).lister();
        turn.context.ready().await;
        if mirrors.list().is_empty() {
            let api = turn.context.api::<ConfigMap>().namespace("default");
            turn.context.spawn(async move { Ok(api.delete("a", &DeleteOptions::default()).await?) });
        }
        Ok(())
    };
    let _running = Running::start(crate::toy::toy(Manager::new(server.client()), 1, sweep)).await;
    pass(10).await;
    assert_eq!(writes(&server), []);
    server.delete(&mirrors(), "a");
    settle().await;
    assert_eq!(writes(&server).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn what_is_said_of_a_secret_that_does_not_decode_quotes_nothing_of_it() {
    #[derive(Debug, serde::Deserialize)]
    struct Numbers {
        metadata: kubeloop::Meta,
        #[serde(rename = "data")]
        _data: std::collections::BTreeMap<String, u32>,
    }
    impl kubeloop::Object for Numbers {
        fn identity(&self) -> kubeloop::Identity<'_> {
            (&self.metadata).into()
        }
    }

    let (server, secrets) = (MemoryServer::new(), Resource::namespaced("v1", "Secret", "secrets"));
    server.create(&secrets, json!({"metadata": {"name": "a"}, "data": {"password": "aHVudGVyMg=="}}));
    let api = server.client().api_at::<Numbers>(secrets.clone()).namespace("default");
    let _running = Running::start(Manager::new(server.client()).controller("c", |context| async move {
        context.informer(&context.client().api_at::<Numbers>(secrets));
        context.ready().await;
        std::future::pending().await
    }))
    .await;
    pass(5).await;
    let event = server.list(&Resource::namespaced("v1", "Event", "events")).remove(0);
    for said in [event["message"].to_string(), api.get("a").await.unwrap_err().to_string()] {
        assert!(said.contains("does not fit") && !said.contains("aHVudGVyMg"), "{said}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stopped_sync_that_panics_runs_again_when_the_object_is_mended() {
    let server = cluster();
    let _running = Running::start(sweeper(&server, |mirrors, _| mirrors.list()[0].key().name() != "a")).await;
    pass(600).await;
    assert!(server.get(&Resource::of::<ConfigMap>(), "a").is_some());
    server.patch(&mirrors(), "a", json!({"spec": {"mode": "Copy"}}));
    settle().await;
    assert!(server.get(&Resource::of::<ConfigMap>(), "a").is_none());
}

#[tokio::test(start_paused = true)]
async fn a_sync_whose_own_cache_has_an_odd_object_looks_again_every_30_seconds() {
    let server = cluster();
    add_node(&server, "a");
    let look_and_label = |turn: Turn| async move {
        pass(1).await;
        let scope = turn.context.scope();
        let informer = scope.informer(&scope.client().api_at::<Mirror>(mirrors()));
        scope.ready().await;
        _ = informer.lister().list();
        turn.label("us").await
    };
    let _running = Running::start(toy(Manager::new(server.client()), 1, look_and_label)).await;
    pass(100).await;
    assert_eq!(server.requests().iter().filter(|request| request.path.contains("/mirrors")).count(), 4);
    server.delete(&mirrors(), "a");
    pass(31).await;
    assert_eq!(label_of(&server, "a").as_deref(), Some("us"));
}

#[tokio::test(start_paused = true)]
async fn a_task_whose_list_lacked_two_objects_may_not_write_after_reading_one_of_them() {
    let server = cluster();
    server.create(&mirrors(), json!({"metadata": {"name": "b"}, "spec": {"mode": "Move"}}));
    let (tell, told) = tokio::sync::oneshot::channel();
    let manager = Manager::new(server.client()).controller("sweeper", |context| async move {
        let mirrors = context.informer(&context.client().api_at::<Mirror>(mirrors())).lister();
        context.ready().await;
        assert!(mirrors.list().is_empty());
        pass(10).await;
        assert!(mirrors.get(&ObjectKey::new("default", "a")).is_some());
        _ = tell
            .send(context.api::<ConfigMap>().namespace("default").patch("a", &Patch::merge(json!({}))).await.is_ok());
        Ok(())
    });
    let _running = Running::start(manager).await;
    server.patch(&mirrors(), "a", json!({"spec": {"mode": "Copy"}}));
    assert!(!told.await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn stopped_syncs_do_not_use_up_the_qps_limit() {
    let server = cluster();
    for number in 0..500 {
        server.create(&Resource::of::<ConfigMap>(), json!({"metadata": {"name": format!("m{number}")}}));
    }
    let client = server.client().with_qps(5.0, 10);
    let manager = Manager::new(client.clone()).controller("sweeper", move |context| async move {
        let (api, queue) = (context.api::<ConfigMap>(), context.queue("sweeper", default_controller_rate_limiter()));
        let mirrors = context.informer(&context.client().api_at::<Mirror>(mirrors())).lister();
        context.enqueue(&context.informer(&api), &queue, |event| [event.key()])?;
        context.run(Sweeper { api, mirrors, has_owner: LOOKUPS[1] }, queue, 1).await
    });
    let _running = Running::start(manager).await;
    pass(5).await;
    let began = tokio::time::Instant::now();
    client.api::<ConfigMap>().namespace("default").get("a").await.unwrap();
    assert_eq!(began.elapsed().as_secs(), 0);
}
