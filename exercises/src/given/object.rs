//! The one kind of object in the exercises.

/// A much simplified Kubernetes object. Scripts write it as `NAME@VERSION=COLORS`, such as `a@7=red,blue`, and leave
/// out the parts that do not matter.
#[derive(Clone, Debug, PartialEq)]
pub struct Object {
    /// Also its key in a store.
    pub name: String,
    /// Its resourceVersion. The exercises only remember it and send it back, so it is text.
    pub version: String,
    pub colors: Vec<String>,
}

impl Object {
    pub fn parse(word: &str) -> Self {
        let (name_and_version, colors) = word.split_once('=').unwrap_or((word, ""));
        let (name, version) = name_and_version.split_once('@').unwrap_or((name_and_version, ""));
        let colors = colors.split_terminator(',').map(String::from).collect();
        Self { name: name.to_owned(), version: version.to_owned(), colors }
    }

    pub fn parse_all(words: &str) -> Vec<Self> {
        words.split_whitespace().map(Self::parse).collect()
    }

    pub fn name_and_version(&self) -> String {
        format!("{}@{}", self.name, self.version)
    }
}
