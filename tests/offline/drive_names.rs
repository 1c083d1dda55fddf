//! How a story tells the UIDs and names that the server makes up.

use kubeloop::{drive::Drive, k8s_openapi::api::core::v1::ConfigMap, prelude::*};
use serde_json::json;

use crate::{drive::story, toy::*};

#[test]
fn a_short_uid_is_not_taken_for_each_word_that_looks_like_it() {
    let told = story("{apiVersion: v1, kind: Node, metadata: {name: a, uid: us}}");
    assert!(told.ends_with("metadata.labels.by = \"us\"\n"), "{told}");
}

#[test]
fn a_generated_name_is_steady_with_dots_in_it_and_as_a_key() {
    let make_and_note = |context: Context| async move {
        let maps = context.api::<ConfigMap>().namespace("default");
        let made = maps.create(&json!({"metadata": {"generateName": "ec2.internal-"}})).await?.metadata.name.unwrap();
        maps.create(&json!({"metadata": {"name": "z"}, "data": {&made: format!("{made}.svc")}})).await?;
        std::future::pending().await
    };
    let outcome = Drive::parse("f", "wait: 1s").unwrap().run(|it| Manager::new(it).controller("c", make_and_note));
    assert!(outcome.to_string().contains(r#"data.ec2.internal-(1) = "ec2.internal-(1).svc""#), "{outcome}");
}

#[test]
fn the_uids_of_two_objects_of_one_name_are_two_keys() {
    let note_the_uid = |turn: Turn| async move {
        let Some(node) = turn.nodes.get(&turn.key) else { return Ok(()) };
        let maps = turn.context.api::<ConfigMap>().namespace("default");
        let change = json!({"data": {node.metadata.uid.clone().unwrap(): "seen"}});
        Ok(maps.patch("m", &Patch::merge(change)).await.map(drop)?)
    };
    let node = "{apiVersion: v1, kind: Node, metadata: {name: a}}";
    let map = "{apiVersion: v1, kind: ConfigMap, metadata: {name: m}}";
    let drive = Drive::parse("f", format!("{map}\n---\n{node}\n---\ndelete: {node}\n---\ncreate: {node}")).unwrap();
    let story = drive.run(|client| toy(Manager::new(client), 1, note_the_uid)).to_string();
    assert_eq!(story.matches(r#"data.(UID of Node a) = "seen""#).count(), 2, "{story}");
}

#[test]
fn prefixes_that_the_server_cuts_short_are_told_whole() {
    let prefix = |node| format!("{}-{node}.ec2.internal-", "p".repeat(60));
    let make_two = move |context: Context| async move {
        let maps = context.api::<ConfigMap>().namespace("default");
        for node in ["a", "b"] {
            maps.create(&json!({"metadata": {"generateName": prefix(node)}})).await?;
        }
        std::future::pending().await
    };
    let story = Drive::parse("f", "wait: 1s").unwrap().run(|it| Manager::new(it).controller("c", make_two)).to_string();
    assert!(["a", "b"].iter().all(|node| story.contains(&format!("{}(1)", prefix(node)))), "{story}");
}
