//! Packed storage, which nobody should be able to tell from the ordinary kind.

use super::*;

/// Everything that handlers and readers see of a random history.
async fn observe(seed: u64, packed: bool) -> Vec<String> {
    let (rig, log, mut rng) = (Rig::new(plain().packed(packed)), Heard::default(), fastrand::Rng::with_seed(seed));
    rig.informer.set_transform(|widget| widget.colors.push("painted".into())).unwrap();
    let sink = log.clone();
    rig.informer.add_handler(move |event| sink.0.lock().push(format!("{event:?}"))).unwrap();
    let mut indexes = vec![rig.informer.add_index("early", |widget| widget.colors.clone()).unwrap()];
    let mut watch = rig.sync(&[colored("a", 1, &["red"])]).await;
    for version in 11..40 {
        let (name, color) = (rng.choice(["a", "b", "ns/c"]).unwrap(), rng.choice(["red", "blue", "é\"\\"]).unwrap());
        let object = with_metadata(colored(name, version, &[color]), "managedFields", json!([{"manager": "m"}]));
        match rng.u8(..10) {
            0 => watch = rig.relist(watch, version, &[colored("a", 1, &["red"]), object]).await,
            1 => indexes.push(rig.informer.add_index(&version.to_string(), |widget| widget.colors.clone()).unwrap()),
            2 => _ = watch.event("MODIFIED", &broken(name, version)),
            3 | 4 => _ = watch.event("DELETED", &object),
            _ => _ = watch.event("MODIFIED", &object),
        }
        settle().await;
        let filed: Vec<_> = indexes.iter().map(|index| (index.values(), index.get("red"))).collect();
        let cache = rig.informer.lister();
        log.0.lock().push(format!("{:?} {filed:?}", cache.list()));
        // Only a packed object is decoded anew for each read.
        assert!(cache.list().iter().zip(cache.list()).all(|(one, other)| Arc::ptr_eq(one, &other) != packed));
    }
    log.take().await
}

#[tokio::test(start_paused = true)]
async fn packed_objects_behave_like_decoded_ones() {
    for seed in 0..10 {
        assert_eq!(observe(seed, true).await, observe(seed, false).await, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_projection_that_does_not_fit_does_not_quote_the_value() {
    #[derive(Debug, serde::Deserialize)]
    struct Numbers {
        #[serde(rename = "colors")]
        _colors: Vec<u8>,
    }
    let (script, client) = Script::connect();
    let api = client.api_at::<crate::DynamicObject>(widgets(&client).resource().clone());
    let informer = SharedInformer::new(api, plain().packed(true));
    let _watch = script.list(10, &[colored("a", 1, &["hunter2"])]).feed();
    tokio::spawn(informer.run_until(CancellationToken::new()));
    informer.wait_for_sync().await;
    let error = informer.lister().get_as::<Numbers>(&"a".into()).unwrap_err().to_string();
    assert!(error.contains("expected u8") && !error.contains("hunter2"), "{error}");
}
