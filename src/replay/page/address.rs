//! Which objects a request is about, going by its path.

use percent_encoding::percent_decode_str;

use crate::recording::Call;

#[derive(Debug, PartialEq)]
pub(super) struct ObjectPath {
    /// Spelt as in the name of an informer: `nodes`, `deployments.apps`, or `east:nodes` in another cluster.
    pub resource: String,
    namespace: Option<String>,
    name: Option<String>,
    subresource: Option<String>,
}

impl ObjectPath {
    /// `None` if the path is not that of a Kubernetes resource.
    fn new(cluster: Option<&str>, path: &str) -> Option<Self> {
        let parts: Vec<_> = path.split('?').next()?.split('/').collect();
        let (group, rest) = match &parts[..] {
            ["", "api", _version, rest @ ..] => (String::new(), rest),
            ["", "apis", group, _version, rest @ ..] => (format!(".{group}"), rest),
            _ => return None,
        };
        let (namespace, rest) = match rest {
            // These are about a Namespace itself, and not about something inside it.
            ["namespaces", _] | ["namespaces", _, "status" | "finalize"] => (None, rest),
            ["namespaces", namespace, inside @ ..] => (Some(namespace), inside),
            _ => (None, rest),
        };
        let cluster = cluster.map(|cluster| format!("{cluster}:")).unwrap_or_default();
        let decoded = |part: &&str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        Some(Self {
            resource: format!("{cluster}{}{group}", rest.first()?),
            namespace: namespace.map(decoded),
            name: rest.get(1).map(decoded),
            subresource: rest.get(2).map(decoded),
        })
    }

    pub fn of_call(call: &Call) -> Option<Self> {
        Self::new(call.to.as_deref(), &call.path)
    }

    /// Reads what [`Call::subject`] says of a write. The name of an Event is taken to be that of its object.
    pub fn of_subject(subject: &str) -> Option<Self> {
        let (request, about) = subject.split_once(" (").unwrap_or((subject, ""));
        let cluster = request.split_once(": ").map(|(cluster, _)| cluster);
        let mut address = Self::new(cluster, request.rsplit(' ').next()?)?;
        let name = match &address.name {
            Some(name) => name.trim_end_matches(".*"),
            None => about.split([',', ')']).next()?,
        };
        address.name = Some(name.to_owned());
        Some(address)
    }

    /// The key under which a store keeps the object.
    pub fn key(&self) -> String {
        store_key(self.namespace.as_deref(), self.name.as_deref().unwrap_or_default())
    }

    /// Whether the server answers with the objects themselves. For `scale` or `eviction`, it does not.
    pub fn is_answered_with_objects(&self) -> bool {
        matches!(self.subresource.as_deref(), None | Some("status" | "finalize"))
    }
}

pub(super) fn store_key(namespace: Option<&str>, name: &str) -> String {
    match namespace {
        None | Some("") => name.to_owned(),
        Some(namespace) => format!("{namespace}/{name}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_is_traced_to_the_store_and_key_of_its_object() {
        for (subject, expected) in [
            ("PATCH /api/v1/nodes/a", Some("nodes a")),
            ("PUT /apis/apps/v1/namespaces/shop/deployments/web/status", Some("deployments.apps shop/web")),
            ("east: POST /api/v1/namespaces/shop/pods (web)", Some("east:pods shop/web")),
            ("PUT /api/v1/namespaces/shop/finalize", Some("namespaces shop")),
            ("DELETE /api/v1/nodes/a%20b", Some("nodes a b")),
            ("POST /api/v1/namespaces/default/events (c, CIDRNotAvailable)", Some("events default/c")),
            ("PATCH /api/v1/namespaces/default/events/c.*", Some("events default/c")),
            ("switch: PATCH /flows", None),
        ] {
            let found =
                ObjectPath::of_subject(subject).map(|address| format!("{} {}", address.resource, address.key()));
            assert_eq!(found.as_deref(), expected, "{subject}");
        }
    }
}
