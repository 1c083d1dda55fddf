//! What the path of a request to the API server names.

/// `/apis/apps/v1/namespaces/shop/deployments/web/scale`, taken apart.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ApiPath {
    pub api_version: String,
    pub namespace: Option<String>,
    pub plural: String,
    pub name: Option<String>,
    pub subresource: Option<String>,
}

impl ApiPath {
    /// `None` for a path that names no resource, such as those of discovery. A query is ignored.
    pub fn parse(path: &str) -> Option<Self> {
        let decode = |step| percent_encoding::percent_decode_str(step).decode_utf8_lossy().into_owned();
        let steps = Vec::from_iter(path.split('?').next()?.split('/').filter(|step| !step.is_empty()));
        let (api_version, steps) = match &steps[..] {
            ["api", version, rest @ ..] => ((*version).to_owned(), rest),
            ["apis", group, version, rest @ ..] => (format!("{group}/{version}"), rest),
            _ => return None,
        };
        let (namespace, steps) = match steps {
            ["namespaces", namespace, rest @ ..] if !matches!(rest, [] | ["status" | "finalize"]) => {
                (Some(decode(namespace)), rest)
            }
            _ => (None, steps),
        };
        let [plural, name, subresource] = [0, 1, 2].map(|place| steps.get(place).map(|step| decode(step)));
        Some(Self { api_version, namespace, plural: plural?, name, subresource })
    }

    /// Whether it is about Kubernetes' own Events. A custom resource may have that name too.
    #[cfg(feature = "replay")]
    pub fn is_about_events(&self) -> bool {
        self.plural == "events" && (self.api_version == "v1" || self.api_version.starts_with("events.k8s.io/"))
    }
}
