//! The operator that `docs/writing-a-controller.md` builds. Try `cargo run --example greeter -- --help`.

use kubeloop::{
    app::{App, NoFlags},
    k8s_openapi::api::core::v1::ConfigMap,
    operator::{Crd, CustomObject, is_controlled_by, owner_reference, owners},
    prelude::*,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

/// Keeps a ConfigMap that greets someone.
#[derive(Deserialize, JsonSchema)]
struct Spec {
    /// Whom to greet.
    name: String,
}

#[derive(Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
struct Status {
    /// What the ConfigMap says.
    text: String,
}

type Greeting = CustomObject<Spec, Status>;

fn greetings() -> Resource {
    Resource::namespaced("example.com/v1", "Greeting", "greetings")
}

struct Greeter {
    greetings: Lister<Greeting>,
    maps: Lister<ConfigMap>,
    greetings_api: Api<Greeting>,
    maps_api: Api<ConfigMap>,
}

impl Controller for Greeter {
    type Key = ObjectKey;

    async fn sync(&self, key: &ObjectKey) -> Result<(), SyncError> {
        // If it is gone, the garbage collector deletes the ConfigMap that it owned.
        let Some(greeting) = self.greetings.get(key).filter(|it| !it.is_deleting()) else { return Ok(()) };
        let text = format!("Hello, {}!", greeting.spec.name);

        match self.maps.get(key) {
            // If the cache is behind and there is one, this fails, and the retry sees it.
            None => {
                let owners = [owner_reference(&greetings(), &greeting)];
                let metadata = json!({"namespace": key.namespace(), "name": key.name(), "ownerReferences": owners});
                self.maps_api.create(&json!({"metadata": metadata, "data": {"text": text}})).await?;
            }
            Some(map) if !is_controlled_by(&map.metadata, &greeting) => {
                return Err(format!("the ConfigMap {key} is someone else's").into());
            }
            Some(map) if map.data.as_ref().and_then(|data| data.get("text")) != Some(&text) => {
                self.maps_api.patch(key, &Patch::merge(json!({"data": {"text": text}})).if_unchanged(&map)).await?;
            }
            Some(_) => {}
        }
        let status = Status { text };
        if greeting.status != status {
            self.greetings_api.patch_status(key, &Patch::merge(json!({"status": status}))).await?;
        }
        Ok(())
    }
}

async fn greeter(context: Context) -> Result<(), SyncError> {
    let (greetings_api, maps_api) = (context.client().api_at::<Greeting>(greetings()), context.api::<ConfigMap>());
    let (parents, children) = (context.informer(&greetings_api), context.informer(&maps_api));
    let queue = context.queue("greeter", default_controller_rate_limiter());
    context.enqueue(&parents, &queue, |event| [event.key()])?;
    context.enqueue(&children, &queue, owners(greetings()))?;
    let controller = Greeter { greetings: parents.lister(), maps: children.lister(), greetings_api, maps_api };
    context.run(controller, queue, 2).await
}

fn main() -> std::process::ExitCode {
    App::new("greeter", |_: &NoFlags, manager| Ok(manager.controller("greeter", greeter)))
        .crd(Crd::new::<Spec, Status>(&greetings()).column("Text", ".status.text"))
        .run()
}

#[test]
fn it_mends_the_config_map_whatever_goes_wrong() {
    let steps = "
create: {apiVersion: example.com/v1, kind: Greeting, metadata: {namespace: default, name: a}, spec: {name: world}}
---
patch: {apiVersion: v1, kind: ConfigMap, metadata: {namespace: default, name: a}, data: {text: Bye}}
";
    let drive = kubeloop::testing::Drive::parse("steps", steps).unwrap().invariant(|server| {
        let is_wanted = server.get(&greetings(), "a").is_some();
        let map = server.get(&Resource::of::<ConfigMap>(), "a").unwrap_or_default();
        if is_wanted && map["data"]["text"] != "Hello, world!" { Err(format!("it is {map}")) } else { Ok(()) }
    });
    drive.run(|client| Manager::new(client).controller("greeter", greeter)).assert_ok();
    drive.hunt(|manager| manager.controller("greeter", greeter));
}

#[test]
fn it_leaves_a_config_map_that_is_not_its_own() {
    let steps = "
create: {apiVersion: v1, kind: ConfigMap, metadata: {namespace: default, name: a}, data: {text: Mine}}
---
create: {apiVersion: example.com/v1, kind: Greeting, metadata: {namespace: default, name: a}, spec: {name: world}}
";
    let drive = kubeloop::testing::Drive::parse("steps", steps).unwrap();
    let outcome = drive.run(|client| Manager::new(client).controller("greeter", greeter));
    assert!(outcome.writes().is_empty() && outcome.to_string().contains("is someone else's"), "{outcome}");
}
