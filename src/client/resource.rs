//! Where objects live: the address that goes with a Rust type's shape.

use std::{any::TypeId, fmt};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::Error;
use crate::selector::{FieldSelector, LabelSelector};

/// A resource that the server offers, such as `deployments` in `apps/v1`.
///
/// ```
/// use kubeloop::{client::Resource, k8s_openapi::api::apps::v1::Deployment};
///
/// assert_eq!(Resource::of::<Deployment>(), Resource::namespaced("apps/v1", "Deployment", "deployments"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Resource {
    api_version: String,
    kind: String,
    plural: String,
    namespaced: bool,
}

/// A type that knows its own [`Resource`], as those of k8s-openapi do.
#[diagnostic::on_unimplemented(
    note = "for a type of your own, name its resource: `client.api_at(Resource::namespaced(…))`"
)]
pub trait BuiltIn: k8s_openapi::Resource<Scope: 'static> {}

impl<K: k8s_openapi::Resource<Scope: 'static>> BuiltIn for K {}

impl Resource {
    /// The resource of a k8s-openapi type.
    pub fn of<K: BuiltIn>() -> Self {
        let namespaced = TypeId::of::<K::Scope>() == TypeId::of::<k8s_openapi::NamespaceResourceScope>();
        Self { namespaced, ..Self::cluster(K::API_VERSION, K::KIND, K::URL_PATH_SEGMENT) }
    }

    /// A resource whose objects live in namespaces. `api_version` is `group/version`, or `v1` for the core group.
    pub fn namespaced(api_version: &str, kind: &str, plural: &str) -> Self {
        Self { namespaced: true, ..Self::cluster(api_version, kind, plural) }
    }

    /// A resource whose objects belong to the whole cluster.
    pub fn cluster(api_version: &str, kind: &str, plural: &str) -> Self {
        Self { api_version: api_version.into(), kind: kind.into(), plural: plural.to_lowercase(), namespaced: false }
    }

    /// `group/version`, or just the version for the core group.
    pub fn api_version(&self) -> &str {
        &self.api_version
    }

    /// The API group; empty for the core group.
    pub fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    /// Whether these are Kubernetes' own Events. A custom kind may have that name too.
    pub(crate) fn is_of_events(&self) -> bool {
        self.kind == "Event" && matches!(self.group(), "" | "events.k8s.io")
    }

    /// The `kind` of its objects.
    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// Its name in URLs and RBAC rules.
    pub fn plural(&self) -> &str {
        &self.plural
    }

    /// Whether its objects live in namespaces.
    pub fn is_namespaced(&self) -> bool {
        self.namespaced
    }

    /// The path of the collection in `namespace`, or in all of them.
    pub(crate) fn path(&self, namespace: Option<&str>) -> Result<String, Error> {
        let mut path = group_path(&self.api_version)?;
        if let Some(namespace) = namespace.filter(|_| self.namespaced) {
            path = format!("{path}/namespaces/{}", segment("namespace", namespace)?);
        }
        Ok(format!("{path}/{}", segment("resource", &self.plural)?))
    }
}

/// As kubectl names it: `pods`, `deployments.apps`.
impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.group() {
            "" => f.write_str(&self.plural),
            group => write!(f, "{}.{group}", self.plural),
        }
    }
}

/// The objects that a list or a watch covers.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Collection {
    /// `None` for the client's own.
    pub cluster: Option<&'static str>,
    pub resource: Resource,
    pub namespace: Option<String>,
    pub labels: LabelSelector,
    pub fields: FieldSelector,
    pub managed_fields: bool,
}

impl fmt::Display for Collection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let namespace = self.namespace.as_ref().map(|namespace| format!("namespace {namespace}")).unwrap_or_default();
        let mut limits = vec![namespace, self.labels.to_string(), self.fields.to_string()];
        limits.retain(|limit| !limit.is_empty());
        self.cluster.iter().try_for_each(|cluster| write!(f, "{cluster}:"))?;
        write!(f, "{}", self.resource)?;
        if limits.is_empty() { Ok(()) } else { write!(f, "[{}]", limits.join(", ")) }
    }
}

pub(super) fn group_path(api_version: &str) -> Result<String, Error> {
    Ok(match api_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", segment("group", group)?, segment("version", version)?),
        None => format!("/api/{}", segment("version", api_version)?),
    })
}

/// The server's rule for the name of any object.
pub(crate) fn fits_into_a_path(text: &str) -> bool {
    !matches!(text, "" | "." | "..") && !text.contains(['/', '%'])
}

/// Makes `text` one step of a path, or refuses it if it could lead anywhere else.
pub(super) fn segment<'a>(what: &str, text: &'a str) -> Result<impl fmt::Display + 'a, Error> {
    if !fits_into_a_path(text) {
        return Err(Error::Invalid(format!(
            "the {what} {text:?} may not be empty, `.` or `..`, or contain `/` or `%`"
        )));
    }
    Ok(escape_segment(text))
}

fn escape_segment(text: &str) -> impl fmt::Display + '_ {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':');
    utf8_percent_encode(text, ESCAPED)
}
