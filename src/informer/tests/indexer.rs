//! The store, its indexes and the lister.

use std::collections::{BTreeMap, BTreeSet};

use super::*;
use crate::{
    ObjectKey,
    informer::{Index, Indexer},
};

fn decoded(object: Value) -> Widget {
    serde_json::from_value(object).unwrap()
}

fn by_color(indexer: &Indexer<Widget>, name: &str) -> Index<Widget> {
    indexer.add_index(name, |widget| widget.colors.clone()).unwrap()
}

#[test]
fn inserting_compares_neither_versions_nor_uids_and_a_miss_is_no_error() {
    let indexer = Indexer::new();
    indexer.insert(decoded(widget("ns/a", 5)));
    indexer.insert(decoded(with_metadata(widget("ns/a", 2), "uid", "another")));
    indexer.remove(&"a".into());
    assert_eq!(indexer.get(&"a".into()), None);
    assert_eq!((shown(indexer.list()), indexer.resource_version()), (vec!["ns/a@2".into()], "2".into()));
    assert!(Arc::ptr_eq(&indexer.list()[0], &indexer.get(&ObjectKey::new("ns", "a")).unwrap()));
}

#[test]
fn a_lister_narrows_by_namespace_and_labels() {
    let indexer = Indexer::new();
    for key in ["a-b/x", "a/y", "a/x", "ab/x", "x"] {
        indexer.insert(decoded(with_metadata(widget(key, 1), "labels", json!({"name": key.rsplit('/').next()}))));
    }
    assert_eq!(shown(indexer.in_namespace("a")), ["a/x@1", "a/y@1"]);
    assert_eq!(shown(indexer.in_namespace("b")), NOTHING);
    assert_eq!(shown(indexer.select("a", &"name=x".parse().unwrap())), ["a/x@1"]);
    assert_eq!(shown(indexer.select("", &"name=x".parse().unwrap())), ["x@1", "a-b/x@1", "a/x@1", "ab/x@1"]);
}

#[test]
fn an_index_name_is_taken_once_and_an_unknown_one_is_an_error() {
    let indexer = Indexer::new();
    indexer.insert(decoded(colored("a", 1, &["red"])));
    by_color(&indexer, "color");
    assert_eq!(indexer.add_index("color", |_| vec![]).err(), Some(InformerError::IndexExists("color".into())));
    assert_eq!(indexer.index("size").err(), Some(InformerError::NoSuchIndex("size".into())));
    assert_eq!(["red", "blue"].map(|color| indexer.index("color").unwrap().get(color).len()), [1, 0]);
}

#[test]
fn related_objects_share_any_value_and_come_once() {
    let indexer = Indexer::new();
    let index = by_color(&indexer, "color");
    let objects = [colored("a", 1, &["red", "blue"]), colored("b", 2, &["blue"]), colored("c", 3, &["green"])];
    indexer.replace(objects.map(decoded), "3");
    assert_eq!(shown(index.related_to(&decoded(colored("absent", 0, &["blue", "red"])))), ["a@1", "b@2"]);
}

#[tokio::test(start_paused = true)]
async fn a_deletion_unfiles_by_the_cached_copy_not_the_final_state() {
    let rig = Rig::new(plain());
    let index = rig.informer.add_index("color", |widget| widget.colors.clone()).unwrap();
    let watch = rig.sync(&[colored("a", 1, &["red"])]).await;
    watch.event("DELETED", &colored("a", 11, &["blue"])).event("ADDED", &colored("a", 12, &["green"]));
    settle().await;
    assert_eq!(index.values(), ["green"]);
}

#[test]
fn no_reader_sees_half_a_replacement() {
    let indexer = Indexer::new();
    let index = by_color(&indexer, "color");
    let generation = |n: u64| (0..10).map(move |k| decoded(colored(&format!("w{}", k + n % 3), n, &["red"])));
    indexer.replace(generation(0), "0");
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| (1..200).for_each(|n| indexer.replace(generation(n), "")));
        while !writer.is_finished() {
            for objects in [indexer.list(), index.get("red")] {
                let versions: BTreeSet<_> = objects.iter().map(|object| object.identity().version()).collect();
                assert_eq!((objects.len(), versions.len()), (10, 1));
            }
        }
    });
}

#[test]
fn indexes_always_equal_a_recomputation() {
    const COLORS: [&str; 4] = ["", "re", "red", "red/a"];
    const KEYS: [&str; 5] = ["a", "b", "a/a", "a/b", "a-b/a"];
    for seed in 0..100 {
        let (mut rng, indexer) = (fastrand::Rng::with_seed(seed), Indexer::new());
        let (mut model, mut tables) = (BTreeMap::<ObjectKey, Widget>::new(), Vec::new());
        for step in 0..40 {
            let (action, count) = (rng.u8(..10), rng.usize(..6));
            let mut draw = || {
                let colors: Vec<_> = (0..rng.usize(..4)).map(|_| rng.choice(COLORS).unwrap()).collect();
                colored(rng.choice(KEYS).unwrap(), rng.u64(..), &colors)
            };
            let entry = |object: &Value| (decoded(object.clone()).key(), decoded(object.clone()));
            match action {
                0 => tables.push(by_color(&indexer, &step.to_string())),
                1 => {
                    let objects: Vec<_> = (0..count).map(|_| draw()).collect();
                    model = objects.iter().map(entry).collect();
                    indexer.replace(objects.into_iter().map(decoded), "");
                }
                2..5 => {
                    let key = decoded(draw()).key();
                    model.remove(&key);
                    indexer.remove(&key);
                }
                _ => {
                    let object = draw();
                    model.extend([entry(&object)]);
                    indexer.insert(decoded(object));
                }
            }
            assert_eq!(shown(indexer.list()), model.values().map(show).collect::<Vec<_>>(), "seed {seed}");
            for index in &tables {
                let values: BTreeSet<_> = model.values().flat_map(|widget| widget.colors.clone()).collect();
                assert_eq!(index.values(), values.into_iter().collect::<Vec<_>>(), "seed {seed}");
                for color in COLORS {
                    let filed = || model.values().filter(|widget| widget.colors.iter().any(|its| its == color));
                    assert_eq!(index.keys(color), filed().map(Object::key).collect::<Vec<_>>(), "seed {seed}");
                    assert_eq!(shown(index.get(color)), filed().map(show).collect::<Vec<_>>(), "seed {seed}");
                }
            }
        }
    }
}
