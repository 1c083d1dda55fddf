use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Message, Node,
    schema::{Kind, WhenEmpty},
    without_managed_fields,
};
use crate::client::wire::tests::encode::field;

fn read<T: for<'a> Deserialize<'a>>(kind: &str, bytes: &[u8]) -> Result<T, String> {
    let message = Message::of_kind("v1", kind).unwrap();
    T::deserialize(Node::Message { message, bytes, with_type: false }).map_err(|error| error.to_string())
}

#[test]
fn the_table_has_only_what_the_reader_counts_on() {
    fn depth(message: &Message, above: usize) -> usize {
        assert!(above < 20, "{} holds itself", message.name);
        let inner =
            message.fields.iter().filter_map(|it| if let Kind::Message(id) = it.kind { Some(id) } else { None });
        inner.map(|id| depth(id.get(), above + 1)).max().unwrap_or(above)
    }
    assert!(Message::all().iter().map(|message| depth(message, 1)).max() > Some(5));
    for message in Message::all() {
        assert!(message.fields.is_sorted_by(|one, next| one.number < next.number), "{}", message.name);
        for field in message.fields.iter().filter(|field| field.when_empty == WhenEmpty::Omit) {
            let is_a_struct = matches!(field.kind, Kind::Message(_) | Kind::Quantity | Kind::IntOrString | Kind::Json);
            assert!(!is_a_struct, "{} of {}", field.name, message.name);
        }
    }
}

#[test]
fn a_zero_counts_only_where_json_has_it() {
    let zero = |number: u8| vec![number << 3, 0];
    // hostNetwork is a plain bool, and activeDeadlineSeconds a pointer.
    let spec = [field(3, ""), zero(5), zero(11)].concat();
    let pod = [field(1, [field(1, "a"), field(2, ""), field(8, "")].concat()), field(2, spec)].concat();
    let expected = json!({"metadata": {"name": "a"}, "spec": {"containers": null, "activeDeadlineSeconds": 0}});
    assert_eq!(read::<Value>("Pod", &pod), Ok(expected));
}

#[test]
fn an_unknown_field_is_an_error_just_where_the_type_could_have_held_it() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Older {
        immutable: Option<bool>,
    }
    #[derive(Debug, PartialEq, Deserialize)]
    struct Newer {
        tomorrow: Option<String>,
    }
    let map = [vec![4 << 3, 1], field(15, "new")].concat();
    let unknown = "core/v1.ConfigMap has a field 15 that this program does not know";
    assert_eq!(read("ConfigMap", &map), Ok(Older { immutable: Some(true) }));
    assert_eq!(read::<Newer>("ConfigMap", &map), Err(unknown.into()));
    assert_eq!(read::<Value>("ConfigMap", &map), Err(unknown.into()));
}

#[test]
fn a_lenient_field_hides_a_value_that_does_not_fit_but_not_an_unknown_field() {
    #[expect(clippy::unnecessary_wraps, reason = "serde asks for this signature")]
    fn or_none<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Option<T>, D::Error> {
        Ok(T::deserialize(from).ok())
    }
    #[derive(Debug, PartialEq, Deserialize)]
    #[serde(bound = "T: Deserialize<'de>")]
    struct Lenient<T> {
        #[serde(deserialize_with = "or_none")]
        metadata: Option<T>,
    }
    #[derive(Debug, PartialEq, Deserialize)]
    #[serde(rename_all = "camelCase")]
    enum Variant {
        Name(String),
    }
    let form = super::super::Form::Protobuf { message: Message::of_kind("v1", "ConfigMap").unwrap(), with_type: false };
    assert!(form.decode::<Lenient<Variant>>(&field(1, field(1, "a"))).is_err());
    assert_eq!(form.decode(&field(1, field(1, "a"))), Ok(Lenient::<String> { metadata: None }));
    let newer = field(1, [field(1, "a"), field(15, "new")].concat());
    assert!(form.decode::<Lenient<Value>>(&newer).is_err_and(|cause| cause.contains("does not know")));
}

#[test]
fn what_cannot_be_read_with_certainty_is_an_error() {
    let deep = field(1, field(17, field(7, field(1, "[".repeat(200)))));
    let refused = [
        ([field(2, [field(1, "k"), field(2, "v")].concat()), field(1, "")].concat(), "out of order"),
        (field(1, field(1, b"\xff")), "invalid utf-8"),
        (field(1, vec![1 << 3, 5]), "holds a number"),
        (field(4, "yes"), "holds bytes"),
        (field(2, field(1, "k")), "lacks its key or its value"),
        (vec![0x0a, 0x7f], "past the end"),
        (field(1, field(8, [&[8][..], &[0xff; 8], &[0x7f]].concat())), "out of range"),
        (deep, "recursion limit"),
    ];
    for (bytes, expected) in refused {
        let error = read::<Value>("ConfigMap", &bytes).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn managed_fields_are_cut_out_and_nothing_else() {
    let object = |managed: &[u8]| [field(1, [&field(1, "a"), managed].concat()), vec![4 << 3, 1]].concat();
    let managed = field(17, field(1, "kubectl")).repeat(2);
    assert_eq!(without_managed_fields(&object(&managed)), Some(object(&[])));
    assert_eq!(without_managed_fields(&object(&[])), None);
}

/// k8s.io/api keeps a sample of each kind in both forms, with every field filled, for its last few releases.
#[test]
#[ignore = "needs a copy of k8s.io/api: hack/make-schema"]
fn kubernetes_own_samples_read_as_their_json() {
    #[derive(prost::Message)]
    struct Envelope {
        #[prost(bytes, tag = "2")]
        raw: Vec<u8>,
    }
    let samples = PathBuf::from(std::env::var("KUBERNETES_SAMPLES").unwrap());
    let releases = samples.read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir());
    let files = releases.flat_map(|release| release.read_dir().unwrap()).map(|entry| entry.unwrap().path());
    let (mut equal, mut refused) = (0, Vec::new());
    for file in files.filter(|file| file.extension().is_some_and(|it| it == "pb")) {
        if file.to_string_lossy().contains("after_roundtrip") {
            continue;
        }
        let json: Value = serde_json::from_slice(&std::fs::read(file.with_extension("json")).unwrap()).unwrap();
        let kind = Message::of_kind(json["apiVersion"].as_str().unwrap(), json["kind"].as_str().unwrap());
        let Some(message) = kind else { continue };
        let Envelope { raw } = prost::Message::decode(&std::fs::read(&file).unwrap()[4..]).unwrap();
        match Value::deserialize(Node::Message { message, bytes: &raw, with_type: true }) {
            Ok(read) => {
                assert_eq!(read, json, "{}", file.display());
                equal += 1;
            }
            // A field that a later release has dropped.
            Err(error) if !file.starts_with(samples.join("HEAD")) => refused.push(error.to_string()),
            Err(error) => panic!("{}: {error}", file.display()),
        }
    }
    println!("{equal} samples are equal; these would come as JSON: {refused:#?}");
    assert!(equal > 100 && refused.iter().all(|error| error.contains("does not know")));
}
