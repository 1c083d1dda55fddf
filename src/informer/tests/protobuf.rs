//! Informers that read protobuf by the table: going back to JSON, and packing the wire's bytes.

use k8s_openapi::api::core::v1::ConfigMap;
use serde::Deserialize;

use super::*;
use crate::{
    Identity, Meta, ObjectKey,
    client::{
        ListOptions, Resource, Response, Transport, TransportError,
        wire::tests::encode::{PROTOBUF, field, frame, list, object},
    },
};

/// A ConfigMap of a Kubernetes that is newer than our table.
#[derive(Debug, Deserialize)]
struct Newer {
    metadata: Meta,
    #[serde(default)]
    tomorrow: String,
}

impl Object for Newer {
    fn identity(&self) -> Identity<'_> {
        (&self.metadata).into()
    }
}

fn of_tomorrow(name: &str, version: &str) -> Vec<u8> {
    [object(name, version), field(99, "new")].concat()
}

fn of_tomorrow_in_json(name: &str, version: u64) -> Value {
    json!({"metadata": {"name": name, "resourceVersion": version.to_string()}, "tomorrow": "new"})
}

fn colored_map(name: &str, version: &str, color: &str) -> Vec<u8> {
    [object(name, version), field(2, [field(1, "color"), field(2, color)].concat())].concat()
}

fn wants_protobuf(request: &Request) -> bool {
    request.headers["accept"].as_bytes().starts_with(PROTOBUF.as_bytes())
}

/// A script whose replies are labelled as protobuf whenever that was asked for.
struct Labelled(Arc<Script>);

impl Transport for Labelled {
    fn send(&self, request: Request) -> futures_util::future::BoxFuture<'_, Result<Response, TransportError>> {
        Box::pin(async {
            let media_type = if wants_protobuf(&request) { PROTOBUF } else { "application/json" };
            let mut response = self.0.send(request).await?;
            response.headers.insert("content-type", media_type.parse().unwrap());
            Ok(response)
        })
    }
}

fn connect<K: Object>() -> (Arc<Script>, Api<K>) {
    let (script, client) = Script::connect();
    (script.clone(), client.map_transport(|_| Labelled(script)).api_at(Resource::of::<ConfigMap>()))
}

fn start<K: Object>(api: Api<K>, options: InformerOptions) -> SharedInformer<K> {
    let informer = SharedInformer::new(api, options);
    tokio::spawn(informer.run_until(CancellationToken::new()));
    informer
}

fn forms(script: &Script) -> String {
    let form = |request: &Request| if wants_protobuf(request) { "protobuf" } else { "json" };
    Vec::from_iter(script.requests().iter().map(form)).join(" ")
}

fn contents(informer: &SharedInformer<Newer>) -> Vec<String> {
    assert!(informer.lister().undecodable().is_empty());
    informer.lister().list().iter().map(|map| format!("{} {}", show(&**map), map.tomorrow)).collect()
}

#[tokio::test(start_paused = true)]
async fn an_unknown_field_anywhere_in_a_list_sends_it_back_to_json() {
    for (known_ones, packed) in [(0, false), (2, false), (0, true), (2, true)] {
        let (script, api) = connect::<Newer>();
        let items = [vec![object("gone", "1"); known_ones], vec![of_tomorrow("a", "2")]].concat();
        script.reply(200, &[], list("5", "", &items)).list(6, &[of_tomorrow_in_json("a", 2)]);
        let informer = start(api.clone(), plain().packed(packed));
        sleep(FIRST_BACKOFF).await;
        assert_eq!((contents(&informer), forms(&script)), (vec!["a@2 new".into()], "protobuf json json".into()));
        assert!(!api.client().env().render_metrics().contains("undecodable_objects_total{"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_list_that_goes_back_to_json_on_a_later_page_keeps_its_pages() {
    let (script, api) = connect::<Newer>();
    script.reply(200, &[], list("5", "more", &[object("a", "1")]));
    script
        .reply(200, &[], list("5", "", &[object("b", "1"), of_tomorrow("c", "2")]))
        .list(6, &[of_tomorrow_in_json("c", 2)]);
    let informer = start(api, plain().page_size(2));
    sleep(FIRST_BACKOFF).await;
    assert_eq!((contents(&informer), script.requests()[2].query("limit")), (vec!["c@2 new".into()], Some("2".into())));
}

#[tokio::test(start_paused = true)]
async fn an_unknown_field_in_a_watch_has_that_event_sent_again_as_json() {
    for known_ones in [0, 1] {
        let (script, api) = connect::<Newer>();
        script.reply(200, &[], list("5", "", &[object("a", "1")]));
        let (first, second) = (script.feed(), script.feed());
        let informer = start(api, plain());
        (0..known_ones).for_each(|_| _ = first.bytes(frame("MODIFIED", "ConfigMap", &object("a", "6"))));
        first.bytes(frame("MODIFIED", "ConfigMap", &of_tomorrow("a", "7")));
        first.bytes(frame("ADDED", "ConfigMap", &object("b", "8")));
        second.event("MODIFIED", &of_tomorrow_in_json("a", 7));
        sleep(FIRST_BACKOFF).await;

        let resumed = script.requests().pop().unwrap();
        assert_eq!(resumed.query("resourceVersion"), Some((5 + known_ones).to_string()));
        assert_eq!((contents(&informer), wants_protobuf(&resumed)), (vec!["a@7 new".into()], false));
    }
}

#[tokio::test(start_paused = true)]
async fn an_unknown_field_in_a_streaming_list_starts_it_again_in_json() {
    let (script, api) = connect::<Newer>();
    let (first, second) = (script.feed(), script.feed());
    let informer = start(api, InformerOptions::default());
    first.bytes(frame("ADDED", "ConfigMap", &of_tomorrow("a", "2")));
    second.event("ADDED", &of_tomorrow_in_json("a", 2)).end_initial_events(5);
    sleep(FIRST_BACKOFF).await;
    assert_eq!((contents(&informer), forms(&script)), (vec!["a@2 new".into()], "protobuf json".into()));
}

#[tokio::test(start_paused = true)]
async fn an_unknown_field_halfway_through_a_streaming_list_gives_way_to_a_list_in_json() {
    let (script, api) = connect::<Newer>();
    let stream = script.feed();
    script.list(6, &[of_tomorrow_in_json("a", 2)]);
    let informer = start(api, InformerOptions::default());
    stream.bytes(frame("ADDED", "ConfigMap", &object("gone", "1")));
    stream.bytes(frame("ADDED", "ConfigMap", &of_tomorrow("a", "2")));
    sleep(FIRST_BACKOFF).await;
    assert_eq!((contents(&informer), forms(&script)), (vec!["a@2 new".into()], "protobuf json json".into()));
}

#[tokio::test(start_paused = true)]
async fn going_back_concerns_only_the_type_that_could_have_held_the_field() {
    let (script, api) = connect::<Newer>();
    let in_protobuf = list("5", "", &[object("a", "1"), object("b", "1"), of_tomorrow("c", "2")]);
    script.reply(200, &[], in_protobuf.clone()).list(6, &[of_tomorrow_in_json("c", 2)]);
    let listed = api.list(&ListOptions::default()).await.unwrap();
    assert_eq!((listed.items.len(), &*listed.items[0].tomorrow, listed.undecodable.len()), (1, "new", 0));

    script.reply(200, &[], in_protobuf).list(6, &[]);
    assert_eq!(api.client().api::<ConfigMap>().list(&ListOptions::default()).await.unwrap().items.len(), 3);
    api.client().clone().with_protobuf(false).api::<ConfigMap>().list(&ListOptions::default()).await.unwrap();
    assert_eq!(forms(&script), "protobuf json protobuf json");
}

#[tokio::test(start_paused = true)]
async fn field_indexes_and_projections_read_the_same_from_packed_and_decoded_objects() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Only<T> {
        data: T,
    }
    for packed in [false, true] {
        let (script, api) = connect::<ConfigMap>();
        let informer = SharedInformer::new(api, plain().packed(packed));
        let by_color = informer.add_field_index("color", &["data", "color"]).unwrap();
        let maps = [colored_map("a", "1", "red"), colored_map("b", "2", "red"), object("c", "3")];
        let watch = script.reply(200, &[], list("5", "", &maps)).feed();
        tokio::spawn(informer.run_until(CancellationToken::new()));
        watch.bytes(frame("MODIFIED", "ConfigMap", &colored_map("b", "6", "blue")));
        settle().await;

        let late = informer.add_field_index("late", &["data", "color"]).unwrap();
        for index in [by_color, late] {
            assert_eq!((index.values(), index.keys("red")), (vec!["blue".into(), "red".into()], vec!["a".into()]));
        }
        let (cache, key) = (informer.lister(), ObjectKey::named("b"));
        assert_eq!(cache.get_as(&key).unwrap(), Some(Only { data: json!({"color": "blue"}) }));
        assert_eq!(cache.get_as::<Only<u8>>(&"nobody".into()).unwrap(), None);
        assert_eq!(cache.get_as::<Only<u8>>(&key).unwrap_err().key, Some(key));
    }
}

#[derive(Deserialize, prost::Message)]
struct WithOwnDecoder {
    #[prost(message, required, tag = "1")]
    metadata: Meta,
    #[prost(string, tag = "99")]
    tomorrow: String,
}

impl Object for WithOwnDecoder {
    const PROTOBUF: Option<crate::Protobuf<Self>> = Some(crate::Protobuf::prost());

    fn identity(&self) -> Identity<'_> {
        (&self.metadata).into()
    }
}

#[tokio::test(start_paused = true)]
async fn a_type_with_a_decoder_of_its_own_goes_back_to_json_too() {
    let (script, api) = connect::<WithOwnDecoder>();
    let not_utf8 = [object("a", "2"), field(99, [0xff])].concat();
    script.reply(200, &[], list("5", "", &[not_utf8])).list(6, &[of_tomorrow_in_json("a", 2)]);
    let listed = api.list(&ListOptions::default()).await.unwrap();
    assert_eq!((listed.items.len(), listed.undecodable.len(), forms(&script)), (1, 0, "protobuf json".into()));
}

#[tokio::test(start_paused = true)]
async fn a_watch_of_ones_own_that_is_given_up_says_so_if_it_cannot_be_resumed() {
    use futures_util::StreamExt;

    for (from, expected) in [("", &[false, true][..]), ("5", &[false])] {
        let (script, api) = connect::<Newer>();
        let feed = script.feed();
        feed.bytes(frame("ADDED", "ConfigMap", &object("a", "7")));
        feed.bytes(frame("ADDED", "ConfigMap", &of_tomorrow("b", "8")));
        let watch = api.watch(&crate::client::WatchOptions::default().resource_version(from)).await.unwrap();
        let expired: Vec<_> = watch.map(|event| event.is_err_and(|error| error.is_resource_expired())).collect().await;
        assert_eq!(expired, expected);
    }
}
