//! The name under which an object is cached and queued. Mirrors `tools/cache/object-names.go`.

use std::{
    fmt,
    hash::{Hash, Hasher},
    str::FromStr,
    sync::Arc,
};

/// `namespace/name`, or just `name` for a cluster-scoped object. Cheap to clone.
///
/// The UID plays no part: an object that is deleted and created again has the same key.
///
/// ```
/// use kubeloop::ObjectKey;
///
/// assert_eq!(ObjectKey::new("default", "web").to_string(), "default/web");
/// assert_eq!(ObjectKey::named("node-1").namespace(), None);
/// ```
#[derive(Clone, Eq, PartialOrd, Ord)]
pub struct ObjectKey(
    // Always holds the slash, so that a name with a slash in it can never pass for a namespace.
    Arc<str>,
);

impl ObjectKey {
    /// The key of an object in `namespace`; an empty one means none.
    pub fn new(namespace: &str, name: &str) -> Self {
        Self([namespace, name].join("/").into())
    }

    /// The key of a cluster-scoped object.
    pub fn named(name: &str) -> Self {
        Self::new("", name)
    }

    /// The namespace, if the object has one.
    pub fn namespace(&self) -> Option<&str> {
        Some(self.parts().0).filter(|namespace| !namespace.is_empty())
    }

    /// The name.
    pub fn name(&self) -> &str {
        self.parts().1
    }

    /// A key that sorts before every other.
    pub(crate) fn first() -> Self {
        Self("".into())
    }

    fn parts(&self) -> (&str, &str) {
        self.0.split_once('/').unwrap_or_default()
    }
}

impl PartialEq for ObjectKey {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        // A queue mostly compares a key with its own clone.
        Arc::ptr_eq(&self.0, &other.0) || self.0 == other.0
    }
}

impl Hash for ObjectKey {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.hash(hasher);
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.0.strip_prefix('/').unwrap_or(&self.0))
    }
}

impl fmt::Debug for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{self}\"")
    }
}

/// Takes the text as a bare name. To split `namespace/name`, use [`str::parse`].
impl From<&str> for ObjectKey {
    fn from(name: &str) -> Self {
        Self::named(name)
    }
}

/// Takes the text as a bare name.
impl From<&String> for ObjectKey {
    fn from(name: &String) -> Self {
        Self::named(name)
    }
}

impl From<&ObjectKey> for ObjectKey {
    fn from(key: &ObjectKey) -> Self {
        key.clone()
    }
}

/// Text with more than one slash, which is no key.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is neither `name` nor `namespace/name`")]
pub struct InvalidKey(String);

impl FromStr for ObjectKey {
    type Err = InvalidKey;

    fn from_str(text: &str) -> Result<Self, InvalidKey> {
        match text.split_once('/') {
            None => Ok(Self::named(text)),
            Some((_, name)) if name.contains('/') => Err(InvalidKey(text.to_owned())),
            Some((namespace, name)) => Ok(Self::new(namespace, name)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_splits_at_its_only_slash() {
        for (text, namespace, name) in
            [("a", None, "a"), ("a/b", Some("a"), "b"), ("/b", None, "b"), ("a/", Some("a"), "")]
        {
            let key: ObjectKey = text.parse().unwrap();
            assert_eq!((key.namespace(), key.name()), (namespace, name));
        }
        assert_eq!("a/b/c".parse::<ObjectKey>(), Err(InvalidKey("a/b/c".into())));
    }

    #[test]
    fn a_slash_in_a_name_does_not_make_a_namespace() {
        let key = ObjectKey::named("kube-system/secret");
        assert_eq!((key.namespace(), key.name()), (None, "kube-system/secret"));
    }
}
