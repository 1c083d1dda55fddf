//! Writes one module for each mutant: the example's controller, with some of its text replaced.

use std::fmt::Write;

const SOURCE: &str = "../../examples/mirror/src/controller.rs";
const ADD_FINALIZER: &str = "self.add_finalizer(&mirror).await?;";
const MAKE_COPIES: &str = "let copied = self.make_copies(&mirror, &mut problems).await;";
const CLEAN_UP: &str = "        self.remove_remote_copies(mirror).await?;\n";
const REMOVE_FINALIZER: &str = "FINALIZER.remove(&self.api, &mirror.metadata).await?";

fn mutants() -> Vec<(&'static str, Vec<(&'static str, String)>)> {
    vec![
        ("unchanged", vec![]),
        ("one_more_label", vec![("json!({COPY_OF:", r#"json!({"team": "x", COPY_OF:"#.into())]),
        ("other_order", vec![("for key in &wanted {", "for key in wanted.iter().rev() {".into())]),
        ("one_more_get", vec![(MAKE_COPIES, format!("self.api.get(key).await?;{MAKE_COPIES}"))]),
        (
            "unused_informer",
            vec![(
                "let mut places = ",
                "context.informer(&context.api::<k8s_openapi::api::core::v1::Pod>()); let mut places = ".into(),
            )],
        ),
        ("never_mends", vec![("!= content =>", "!= content && place.kind != Kind::Secret =>".into())]),
        (
            "late_finalizer",
            vec![(ADD_FINALIZER, String::new()), (MAKE_COPIES, format!("{MAKE_COPIES}{ADD_FINALIZER}"))],
        ),
        (
            "early_release",
            vec![
                (REMOVE_FINALIZER, "self.remove_remote_copies(mirror).await?".into()),
                (CLEAN_UP, format!("{REMOVE_FINALIZER};")),
            ],
        ),
        (
            "copies_unwatched",
            vec![
                ("event.object().label(COPY_OF).map(ObjectKey::named)", "None::<ObjectKey>".into()),
                ("owners(mirrors())", "|_| None::<ObjectKey>".into()),
            ],
        ),
    ]
}

fn main() {
    println!("cargo::rerun-if-changed={SOURCE}");
    let (source, mut modules) = (std::fs::read_to_string(SOURCE).unwrap(), String::new());
    for (name, replacements) in mutants() {
        let mut text = source.clone();
        for (old, new) in replacements {
            assert_eq!(text.matches(old).count(), 1, "{name}: the example must have {old:?} once");
            text = text.replace(old, &new);
        }
        _ = writeln!(modules, "#[allow(unused, clippy::all, clippy::pedantic)] mod {name} {{ {text} }}");
    }
    std::fs::write(std::path::Path::new(&std::env::var("OUT_DIR").unwrap()).join("mutants.rs"), modules).unwrap();
}
