use kubeloop::{
    DynamicObject, ObjectKey,
    client::Resource,
    events::{EventRecorder, EventSink, ObjectRef},
    k8s_openapi::api::core::v1::{Event, Pod},
    testing::{Fault, MemoryServer},
};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::harness::*;

struct Rig {
    server: MemoryServer,
    recorder: EventRecorder,
    sink: AbortOnDropHandle<()>,
}

impl Rig {
    fn new() -> Self {
        let server = MemoryServer::new();
        let client = server.client();
        let sink = EventSink::new(client.env());
        let recorder = sink.recorder(&client, "tester").on_host("node-1");
        Self { server, recorder, sink: AbortOnDropHandle::new(tokio::spawn(async move { match sink.run().await {} })) }
    }

    async fn stored(&self) -> Vec<Value> {
        settle().await;
        self.server.list(&Resource::of::<Event>())
    }

    async fn counts(&self) -> Vec<(String, u64)> {
        self.stored()
            .await
            .iter()
            .map(|event| (event["message"].as_str().unwrap().into(), event["count"].as_u64().unwrap()))
            .collect()
    }
}

fn pod(version: &str) -> ObjectRef {
    let metadata = json!({"namespace": "kube-system", "name": "web", "uid": "u", "resourceVersion": version});
    ObjectRef::of(
        &Resource::of::<Pod>(),
        &serde_json::from_value::<DynamicObject>(json!({"metadata": metadata})).unwrap(),
    )
}

#[tokio::test(start_paused = true)]
async fn a_new_event_is_created_whole_beside_its_object() {
    let rig = Rig::new();
    rig.recorder.warning(&pod("7"), "Broke", "100% literal");
    settle().await;
    let time = "2026-01-01T00:00:00Z";
    let expected = json!({
        "apiVersion": "v1", "kind": "Event",
        "metadata": {"namespace": "kube-system", "name": "web.18867251edfa0000"},
        "involvedObject": {
            "apiVersion": "v1", "kind": "Pod", "namespace": "kube-system", "name": "web", "uid": "u", "resourceVersion": "7",
        },
        "type": "Warning", "reason": "Broke", "message": "100% literal",
        "count": 1, "firstTimestamp": time, "lastTimestamp": time,
        "source": {"component": "tester", "host": "node-1"}, "reportingComponent": "tester", "reportingInstance": "node-1",
    });
    assert_eq!(rig.server.take_writes()[0].body, expected);
}

#[tokio::test(start_paused = true)]
async fn an_event_about_a_cluster_object_goes_to_default_and_an_odd_name_becomes_a_uuid() {
    let rig = Rig::new();
    rig.recorder.normal(&ObjectRef::named(&nodes(), "system:Odd"), "Seen", "x");
    let event = &rig.stored().await[0];
    assert_eq!(
        (&event["metadata"]["namespace"], &event["involvedObject"]["namespace"]),
        (&json!("default"), &Value::Null)
    );
    let name = event["metadata"]["name"].as_str().unwrap();
    assert_eq!(name.split('-').map(str::len).collect::<Vec<_>>(), [8, 4, 4, 4, 12]);
}

#[tokio::test(start_paused = true)]
async fn a_repeat_is_a_patch_however_late_and_an_expired_event_is_created_with_its_count() {
    let rig = Rig::new();
    rig.recorder.normal(&pod("1"), "Seen", "x");
    pass(3600).await;
    rig.recorder.normal(&pod("2"), "Seen", "x");
    let name = rig.stored().await[0]["metadata"]["name"].as_str().unwrap().to_owned();
    assert_eq!(
        rig.server.take_writes()[1].body,
        json!({"count": 2, "lastTimestamp": "2026-01-01T01:00:00Z", "message": "x"})
    );

    rig.server.delete(&Resource::of::<Event>(), ObjectKey::new("kube-system", &name));
    rig.recorder.normal(&pod("2"), "Seen", "x");
    rig.recorder.normal(&pod("2").field("spec.containers{a}"), "Seen", "x");
    assert_eq!(rig.counts().await, [("x".into(), 3), ("x".into(), 1)]);
}

#[tokio::test(start_paused = true)]
async fn the_tenth_distinct_message_is_aggregated_but_identical_ones_never_are() {
    let rig = Rig::new();
    (1..=11).for_each(|n| rig.recorder.normal(&pod("1"), "Varies", n));
    (1..=11).for_each(|_| rig.recorder.normal(&pod("1"), "Same", "same"));
    let counts = rig.counts().await;
    assert_eq!(counts[8..], [("9".into(), 1), ("(combined from similar events): 11".into(), 2), ("same".into(), 11)]);

    pass(601).await;
    rig.recorder.normal(&pod("1"), "Varies", 12);
    assert_eq!(rig.counts().await[11], ("12".into(), 1));
}

#[tokio::test(start_paused = true)]
async fn spam_is_held_back_by_object_and_type_and_still_counted() {
    let rig = Rig::new();
    (0..30).for_each(|_| rig.recorder.normal(&pod("1"), "Seen", "x"));
    rig.recorder.normal(&pod("1"), "OtherReason", "held back");
    rig.recorder.warning(&pod("1"), "Seen", "other type");
    assert_eq!(rig.counts().await, [("x".into(), 25), ("other type".into(), 1)]);
    for (seconds, count) in [(299, 25), (1, 32)] {
        pass(seconds).await;
        rig.recorder.normal(&pod("1"), "Seen", "x");
        assert_eq!(rig.counts().await[0].1, count);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_event_is_dropped_and_an_unreachable_server_gets_twelve_attempts() {
    let rig = Rig::new();
    rig.server.inject(|_| Some(Fault::Status(500)));
    rig.recorder.normal(&pod("1"), "First", "x");
    pass(600).await;
    assert_eq!(rig.server.take_writes().len(), 1);

    rig.server.inject(|_| Some(Fault::RefuseConnection));
    rig.recorder.normal(&pod("1"), "Second", "x");
    pass(600).await;
    let pauses = gaps(&rig.server.take_writes());
    assert!(pauses[0] <= 10_000 && pauses[1..] == [10_000; 10], "{pauses:?}");
}

#[tokio::test(start_paused = true)]
async fn a_full_sink_drops_the_newest_and_a_stopped_one_sends_nothing() {
    let rig = Rig::new();
    (0..1500).for_each(|n| rig.recorder.normal(&ObjectRef::named(&nodes(), &*format!("n{n:04}")), "Seen", n));
    let counts = rig.counts().await;
    assert_eq!((counts.len(), &*counts[999].0), (1000, "999"));

    rig.recorder.normal(&pod("1"), "Late", "x");
    rig.sink.abort();
    assert_eq!(rig.counts().await.len(), 1000);
}
