//! Sharing, starting and stopping informers.

use super::*;
use crate::{DynamicObject, client::Resource, informer::InformerFactory, selector::FieldSelector};

#[tokio::test(start_paused = true)]
async fn informers_are_shared_by_type_resource_namespace_and_selectors() {
    let ((script, client), factory) = (Script::connect(), InformerFactory::new(plain()));
    let resource = Resource::namespaced("v1", "Widget", "widgets");
    let api = || client.api_at::<Widget>(resource.clone());
    for _ in 0..2 {
        factory.informer(&api());
        factory.informer(&api().namespace("ns"));
        factory.informer(&api().labels("a=b".parse().unwrap()));
        factory.informer(&api().fields(FieldSelector::name("a")));
        factory.informer(&widgets(&client));
        factory.informer(&client.api_at::<DynamicObject>(resource.clone()));
    }
    settle().await;
    assert_eq!(script.requests().len(), 0);
    factory.start();
    settle().await;
    assert_eq!(script.requests().len(), 6);
}

#[tokio::test(start_paused = true)]
async fn each_request_for_an_informer_gets_the_options_that_it_asks_for() {
    let ((script, client), often, never) = (Script::connect(), Heard::default(), Heard::default());
    let factory = InformerFactory::new(plain().resync(100 * SECOND));
    let resyncing = |period| factory.configured(&widgets(&client), |options| options.resync(period));
    resyncing(Duration::ZERO).add_handler(never.handler()).unwrap();
    let _watch = script.list(10, &[widget("a", 1)]).feed();
    factory.start();
    settle().await;
    resyncing(SECOND).add_handler(often.handler()).unwrap();
    let _watch = script.list(10, &[widget("a", 1)]).feed();
    factory.start();
    sleep(SECOND).await;
    assert_eq!(never.take().await, ["listed a@1"]);
    assert_eq!(often.take().await, ["listed a@1", "resynced a@1"]);
    assert!(resyncing(SECOND).has_synced(), "the same options share one informer");
}

#[tokio::test(start_paused = true)]
async fn two_clusters_get_two_informers_and_clones_of_a_client_share_one() {
    let ((here, client), (there, other_client)) = (Script::connect(), Script::connect());
    let factory = InformerFactory::new(plain());
    let _watches = [here.list(10, &[widget("here", 1)]).feed(), there.list(10, &[widget("there", 1)]).feed()];
    let informers = [&client, &other_client, &client.clone()].map(|client| factory.informer(&widgets(client)));
    factory.start();
    settle().await;
    let keys = informers.map(|informer| informer.lister().keys()[0].name().to_owned());
    assert_eq!(keys, ["here", "there", "here"]);
    assert_eq!(here.requests().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn starting_and_waiting_concern_only_the_informers_asked_for_by_then() {
    let ((script, client), factory) = (Script::connect(), InformerFactory::new(plain()));
    let first = factory.informer(&widgets(&client));
    assert!(factory.wait_for_cache_sync().await && !first.has_synced());
    factory.start();
    let second = factory.informer(&widgets(&client).fields(FieldSelector::name("a")));
    assert!(tokio::time::timeout(SECOND, factory.wait_for_cache_sync()).await.is_err());
    let _watch = script.list(10, &[]).feed();
    assert!(factory.wait_for_cache_sync().await && first.has_synced() && !second.has_synced());

    let _watch = script.list(10, &[]).feed();
    factory.start();
    assert!(factory.wait_for_cache_sync().await && second.has_synced());
    assert_eq!(script.requests().len(), 4);
}

#[tokio::test(start_paused = true)]
async fn shutting_down_stops_the_informers_for_good() {
    let ((script, client), factory) = (Script::connect(), InformerFactory::new(plain()));
    factory.informer(&widgets(&client));
    let stream = script.feed();
    factory.start();
    settle().await;
    factory.shut_down().await;
    assert!(stream.is_closed() && !factory.wait_for_cache_sync().await);

    factory.informer(&widgets(&client).fields(FieldSelector::name("a")));
    factory.start();
    factory.shut_down().await;
    settle().await;
    assert_eq!(script.requests().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_factory_reports_an_informer_that_died_and_ends_the_others_when_dropped() {
    let ((script, client), factory) = (Script::connect(), InformerFactory::new(plain()));
    factory.informer(&widgets(&client).fields(FieldSelector::name("a")));
    factory.informer(&widgets(&client)).add_handler(|_| panic!("planted")).unwrap();
    let healthy = script.list(10, &[]).feed();
    let _doomed = script.list(10, &[widget("a", 1)]).feed();
    factory.start();
    assert_eq!(factory.failed().await.task(), "informer widgets.example.com");
    assert!(!healthy.is_closed());
    drop(factory);
    settle().await;
    assert!(healthy.is_closed());
}

#[tokio::test(start_paused = true)]
async fn after_a_restore_a_version_that_comes_again_is_not_taken_for_the_cached_one() {
    let (script, client) = Script::connect();
    let factory = InformerFactory::new(plain());
    let (informer, heard) = (factory.informer(&widgets(&client)), Heard::default());
    informer.add_handler(heard.handler()).unwrap();
    let watch = script.list(10, &[colored("a", 7, &["before"])]).feed();
    factory.start();
    sleep(2 * SECOND).await;

    let _silent = script.feed();
    let _watch = script.list(8, &[]).list(8, &[colored("a", 7, &["after"])]).feed();
    drop(watch);
    sleep(10 * SECOND).await;
    assert_eq!(informer.lister().list()[0].colors, ["after"]);
    assert_eq!(heard.take().await, ["listed a@7", "resynced a@7"]);
}

#[tokio::test(start_paused = true)]
async fn a_wait_ends_if_the_factory_is_dropped_before_its_informer_has_begun() {
    let (_script, client) = Script::connect();
    let factory = InformerFactory::new(plain());
    let informer = factory.informer(&widgets(&client));
    factory.start();
    drop(factory);
    assert_eq!(tokio::time::timeout(SECOND, informer.wait_for_sync()).await, Ok(false));
}

/// The server is restored to a time before its one object, and refuses the first question for its version.
async fn after_a_restore(script: &Script, api: &Api<Widget>, code: u16, reason: &str) -> SharedInformer<Widget> {
    let factory = InformerFactory::new(plain());
    let informer = factory.informer(api);
    let watch = script.list(10, &[widget("a", 7)]).feed();
    factory.start();
    sleep(2 * SECOND).await;

    let _silent = script.feed();
    let _watch = script.refuse(code, reason).list(8, &[]).list(8, &[]).feed();
    drop(watch);
    sleep(20 * SECOND).await;
    informer
}

#[tokio::test(start_paused = true)]
async fn a_restore_is_noticed_although_the_first_question_is_refused() {
    let (script, client) = Script::connect();
    let informer = after_a_restore(&script, &widgets(&client), 401, "Unauthorized").await;
    assert!(informer.lister().keys().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_wait_ends_if_the_factory_was_shut_down_before_its_start() {
    let (_script, client) = Script::connect();
    let factory = InformerFactory::new(plain());
    let informer = factory.informer(&widgets(&client));
    factory.shut_down().await;
    factory.start();
    assert_eq!(tokio::time::timeout(SECOND, informer.wait_for_sync()).await, Ok(false));
    assert!(!factory.wait_for_cache_sync().await);
}

#[tokio::test(start_paused = true)]
async fn a_restore_is_noticed_by_one_who_may_list_only_with_its_label_selector() {
    let (script, client) = Script::connect();
    let informer = after_a_restore(&script, &widgets(&client).labels("a=b".parse().unwrap()), 403, "Forbidden").await;
    let questions = script.requests().into_iter().filter(|request| request.query("limit").as_deref() == Some("1"));
    let selectors = Vec::from_iter(questions.take(2).map(|request| request.query("labelSelector")));
    assert_eq!((selectors, informer.lister().keys().len()), (vec![None, Some("a=b".into())], 0));
}

#[tokio::test(start_paused = true)]
async fn a_wait_ends_if_an_informer_dies_behind_one_that_never_syncs() {
    let ((script, client), factory) = (Script::connect(), InformerFactory::new(plain()));
    factory.informer(&widgets(&client).fields(FieldSelector::name("a")));
    factory.informer(&widgets(&client)).add_index("doomed", |_| panic!("planted")).unwrap();
    let _never_opened = script.refuse(403, "Forbidden").list(10, &[widget("a", 1)]).feed();
    factory.start();
    assert_eq!(tokio::time::timeout(SECOND / 2, factory.wait_for_cache_sync()).await, Ok(false));
}
