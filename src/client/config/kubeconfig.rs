//! One kubeconfig file, as written. Mirrors `tools/clientcmd/api/v1/types.go`.
//!
//! Every field is optional, because tools write `null` for what they leave out. Unknown fields are ignored.

use std::{collections::BTreeMap, path::Path};

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, IgnoredAny, MapAccess, Visitor},
};
use serde_saphyr::{DuplicateKeyPolicy, Error as YamlError};

use super::{ConfigError, text::given};

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Kubeconfig {
    #[serde(rename = "apiVersion")]
    api_version: Option<String>,
    kind: Option<String>,
    pub current_context: Option<String>,
    pub clusters: NamedList<Cluster>,
    pub users: NamedList<User>,
    pub contexts: NamedList<KubeContext>,
}

/// The list may be null, and so may its items.
pub(super) type NamedList<T> = Option<Vec<Option<Named<T>>>>;

/// An item of one of the file's lists, such as `{name: a, cluster: {...}}`.
pub(super) struct Named<T> {
    pub name: Option<String>,
    pub value: Option<T>,
}

/// What a [`Named`] can hold.
pub(super) trait Nameable: DeserializeOwned {
    /// The field that it is in.
    const FIELD: &str;
}

impl Nameable for Cluster {
    const FIELD: &str = "cluster";
}

impl Nameable for User {
    const FIELD: &str = "user";
}

impl Nameable for KubeContext {
    const FIELD: &str = "context";
}

impl Nameable for serde_json::Value {
    const FIELD: &str = "extension";
}

impl<'de, T: Nameable> Deserialize<'de> for Named<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Self { name: None, value: None })
    }
}

impl<'de, T: Nameable> Visitor<'de> for Named<T> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "a map with `name` and `{}`", T::FIELD)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        while let Some(field) = fields.next_key::<String>()? {
            match field.as_str() {
                "name" => self.name = fields.next_value()?,
                other if other == T::FIELD => self.value = fields.next_value()?,
                _ => _ = fields.next_value::<IgnoredAny>()?,
            }
        }
        Ok(self)
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Cluster {
    pub server: Option<String>,
    pub tls_server_name: Option<String>,
    pub insecure_skip_tls_verify: Option<bool>,
    pub certificate_authority: Option<String>,
    pub certificate_authority_data: Option<String>,
    pub proxy_url: Option<String>,
    pub disable_compression: Option<bool>,
    pub extensions: NamedList<serde_json::Value>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct User {
    pub client_certificate: Option<String>,
    pub client_certificate_data: Option<String>,
    pub client_key: Option<String>,
    pub client_key_data: Option<String>,
    pub token: Option<String>,
    #[serde(rename = "tokenFile")]
    pub token_file: Option<String>,
    pub username: Option<String>,
    pub password: Option<String>,
    pub r#as: Option<String>,
    pub as_uid: Option<String>,
    pub as_groups: Strings,
    #[serde(rename = "as-user-extra")]
    pub as_extra: Option<BTreeMap<String, Strings>>,
    pub auth_provider: Option<AuthProvider>,
    pub exec: Option<Exec>,
}

#[derive(Default, Deserialize)]
pub(super) struct KubeContext {
    pub cluster: Option<String>,
    pub user: Option<String>,
    pub namespace: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct AuthProvider {
    pub name: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Exec {
    pub api_version: Option<String>,
    pub command: Option<String>,
    pub args: Strings,
    pub env: Option<Vec<Option<Variable>>>,
    pub install_hint: Option<String>,
    pub provide_cluster_info: Option<bool>,
    pub interactive_mode: Option<String>,
}

/// The list may be null, and so may each item.
pub(super) type Strings = Option<Vec<Option<String>>>;

/// As in Go, an item that is null is empty.
pub(super) fn strings(list: &Strings) -> Vec<String> {
    list.iter().flatten().map(|item| item.clone().unwrap_or_default()).collect()
}

#[derive(Clone, Default, Deserialize)]
pub(super) struct Variable {
    pub name: Option<String>,
    pub value: Option<String>,
}

impl Kubeconfig {
    /// Parses YAML or JSON. As in kubectl, only the first document counts, and a repeated key's last value.
    pub fn parse(path: &Path, mut bytes: &[u8]) -> Result<Self, ConfigError> {
        // Many clusters may share one anchor. What the aliases expand to is still bounded.
        let budget = serde_saphyr::budget! { enforce_alias_anchor_ratio: false, max_nodes: 1_000_000, max_events: 2_000_000, max_merge_keys: 50_000 };
        // The parser would keep only so many comments in a row, and would refuse an ID such as `52e4817` as too large.
        let options = serde_saphyr::options! { duplicate_keys: DuplicateKeyPolicy::LastWins, with_snippet: false, emit_comments: false, non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::AsString, budget: budget };
        // The reader, unlike the functions that take a slice, decodes UTF-16 and drops a byte-order mark.
        let first = serde_saphyr::read_with_options(&mut bytes, options).next().transpose();
        let file: Self = first.map_err(|error| syntax_error(path, &error))?.unwrap_or_default();

        let differs = |field: &Option<String>, expected| given(field.as_ref()).is_some_and(|value| value != expected);
        if differs(&file.kind, "Config") || differs(&file.api_version, "v1") {
            let problem = "is not a kubeconfig, which has `apiVersion: v1` and `kind: Config`";
            return Err(ConfigError::invalid(path.display().to_string(), problem));
        }
        Ok(file)
    }
}

fn syntax_error(path: &Path, error: &YamlError) -> ConfigError {
    let place = match error.location() {
        Some(at) => format!("{}: line {}, column {}", path.display(), at.line(), at.column()),
        None => path.display().to_string(),
    };
    ConfigError::invalid(place, describe(error))
}

/// The parser's messages may quote a value, so we pass on only the parts that describe the grammar.
fn describe(error: &YamlError) -> String {
    match error.without_snippet() {
        YamlError::AliasError { error, .. } => describe(error),
        YamlError::ExternalMessage { msg, .. } => format!("malformed YAML: {msg}"),
        YamlError::Unexpected { expected: "mapping start", .. } => "expected `key: value` fields".to_owned(),
        YamlError::Unexpected { expected: "sequence start", .. } => "expected a list".to_owned(),
        YamlError::Unexpected { expected, .. } => format!("expected {expected}"),
        YamlError::InvalidScalar { ty, .. } => format!("expected a {ty}"),
        YamlError::NullIntoString { .. } => "expected a string, found null".to_owned(),
        YamlError::UnknownAnchor { .. } => "unknown YAML alias; quote a value that starts with `*`".to_owned(),
        YamlError::Budget { .. }
        | YamlError::AliasReplayLimitExceeded { .. }
        | YamlError::AliasExpansionLimitExceeded { .. }
        | YamlError::AliasReplayStackDepthExceeded { .. } => {
            "is over a limit for YAML: 64 levels, 50,000 anchors or aliases, and with the aliases expanded a million \
             values and 64 MiB of text"
                .to_owned()
        }
        YamlError::Eof { .. } => "the file ends too early".to_owned(),
        YamlError::InvalidUtf8Input | YamlError::IOError { .. } => "is not UTF-8 or UTF-16 text".to_owned(),
        _ => "malformed YAML, or a value of the wrong type".to_owned(),
    }
}
