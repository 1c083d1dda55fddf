//! The values of Secrets in recordings and replays.

use kubeloop::{
    k8s_openapi::api::core::v1::Secret,
    prelude::*,
    recording::Recording,
    testing::{MemoryServer, Replay, Report},
};
use serde_json::{Value, json};

use crate::{harness::*, recordings::record, toy::*};

/// For each Node, copies the Secret `source` with one more value, which comes from the code.
fn copier(own_value: &'static str, copied: &'static str) -> impl Fn(Client) -> Manager {
    move |client| {
        toy(Manager::new(client), 1, move |turn| async move {
            let secrets = turn.context.api::<Secret>().namespace("default");
            let source = secrets.get("source").await?.data.unwrap_or_default();
            let data = json!({"copied": source[copied], "own": own_value});
            secrets.create(&json!({"metadata": {"name": turn.key.name()}, "data": data})).await?;
            Ok(())
        })
    }
}

async fn recording() -> String {
    let server = MemoryServer::new();
    let data = json!({"a": "b25l", "same": "b25l", "b": "dHdv"});
    server.create(&Resource::of::<Secret>(), json!({"metadata": {"name": "source"}, "data": data}));
    add_node(&server, "n");
    record(&server, async |client| Running::start(copier("b3du", "a")(client)).await.stop().await.unwrap()).await
}

fn replay(text: &str, own_value: &'static str, copied: &'static str) -> Report {
    Replay::new(Recording::parse("f", text).unwrap()).run(copier(own_value, copied))
}

fn masks_of_the_source(text: &str) -> Value {
    let mut lines = text.lines().map(|line| line.parse::<Value>().unwrap());
    lines.find(|line| line["body"]["metadata"]["name"] == "source").unwrap()["body"]["data"].take()
}

#[tokio::test(start_paused = true)]
async fn equal_values_have_equal_masks_within_one_recording_only() {
    let [one, other] = [recording().await, recording().await].map(|text| masks_of_the_source(&text));
    assert!(one["a"] == one["same"] && one["a"] != one["b"] && one["a"] != other["a"], "{one} {other}");
}

#[tokio::test(start_paused = true)]
async fn a_replay_takes_the_codes_own_values_and_notices_that_another_value_is_copied() {
    let text = recording().await;
    replay(&text, "b3du", "a").assert_same();
    replay(&text, "b3du", "same").assert_same();
    assert!(replay(&text, "b3du", "a").to_string().contains("Values in Secrets that could not be compared: 1."));
    let report = replay(&text, "b3du", "b");
    assert!(!report.is_same() && report.to_string().contains("mask"), "{report}");
}

#[tokio::test(start_paused = true)]
async fn values_that_were_written_by_hand_are_masked_on_both_sides() {
    let mut text = recording().await.replace("generated", "edited");
    let masks = masks_of_the_source(&text);
    for (name, value) in [("a", "b25l"), ("b", "dHdv")] {
        text = text.replace(masks[name].as_str().unwrap(), value);
    }
    replay(&text, "b3du", "a").assert_same();
    let shown = format!("{:#}", replay(&text, "b3du", "b"));
    assert!(shown.contains("different POST") && !shown.contains("b25l") && !shown.contains("dHdv"), "{shown}");
}

#[tokio::test(start_paused = true)]
async fn a_write_whose_annotation_copies_a_nested_secret_replays() {
    let wrapper = |client| {
        toy(Manager::new(client), 1, |turn| async move {
            let spec = json!({"template": {"kind": "Secret", "data": {"a": "b25l"}}});
            let copy = json!({"kubectl.kubernetes.io/last-applied-configuration": spec.to_string()});
            let patch = Patch::merge(json!({"metadata": {"annotations": copy}, "spec": spec}));
            turn.context.client().api_at::<kubeloop::DynamicObject>(nodes()).patch(&turn.key, &patch).await?;
            Ok(())
        })
    };
    let server = MemoryServer::new();
    add_node(&server, "n");
    let text = record(&server, async |client| Running::start(wrapper(client)).await.stop().await.unwrap()).await;
    assert!(!text.contains("b25l"), "{text}");
    Replay::new(Recording::parse("f", text).unwrap()).run(wrapper).assert_same();
}
