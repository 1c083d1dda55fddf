//! Finding kubeconfig files and combining them. Mirrors `tools/clientcmd/loader.go`.
//!
//! The first file to define a cluster, user or context supplies all of it: fields are never combined.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::{Component, Path, PathBuf},
};

use super::{
    ConfigError, Environment,
    error::shown,
    kubeconfig::{Cluster, KubeContext, Kubeconfig, Named, NamedList, User},
    text::read_file,
};

#[derive(Default)]
pub(super) struct Merged {
    pub current_context: Option<String>,
    pub clusters: BTreeMap<String, Defined<Cluster>>,
    pub users: BTreeMap<String, Defined<User>>,
    pub contexts: BTreeMap<String, Defined<KubeContext>>,
    /// Names the files looked for, in a message.
    pub searched: String,
}

/// A cluster, user or context, and where it was defined.
#[derive(Default)]
pub(super) struct Defined<T> {
    pub value: T,
    /// Names it in a message: the file, the kind and the name.
    pub place: String,
    /// What its relative paths are relative to.
    dir: PathBuf,
}

impl<T> Defined<T> {
    /// Names one of its fields in a message.
    pub fn field(&self, name: &str) -> String {
        format!("{}: {name}", self.place)
    }

    /// The file that one of its fields names. As in kubectl, `..` undoes the step before it, even if that is a link.
    pub fn path(&self, written: &str) -> PathBuf {
        if Path::new(written).is_absolute() {
            return written.into();
        }
        let mut path = PathBuf::new();
        for step in self.dir.join(written).components() {
            match step {
                Component::ParentDir => _ = path.pop(),
                step => path.push(step),
            }
        }
        path
    }

    pub fn invalid(&self, problem: impl Into<String>) -> ConfigError {
        ConfigError::invalid(&self.place, problem)
    }
}

impl Merged {
    pub fn load(explicit: Option<&Path>, environment: &Environment) -> Result<Self, ConfigError> {
        let explicit = explicit.filter(|path| !path.as_os_str().is_empty());
        let (paths, searched) = if let Some(path) = explicit {
            (vec![path.to_owned()], shown(path))
        } else if let Some(list) = environment.get_os("KUBECONFIG") {
            (std::env::split_paths(list).collect(), format!("KUBECONFIG={}", shown(Path::new(list))))
        } else {
            (environment.home.iter().map(|home| home.join(".kube/config")).collect(), "~/.kube/config".to_owned())
        };

        let mut merged = Self { searched, ..Self::default() };
        for path in &paths {
            match read_file(path) {
                Ok(bytes) => merged.add(path, Kubeconfig::parse(path, &bytes)?)?,
                Err(error) if explicit.is_none() && error.kind() == io::ErrorKind::NotFound => {}
                // It may be a piece of a file's content, such as a token, which the message must not show.
                Err(error) if error.kind() == io::ErrorKind::InvalidFilename => {
                    let problem = "its name is too long or malformed; give the file's path, not its content";
                    return Err(ConfigError::invalid("kubeconfig", problem));
                }
                Err(error) => return Err(ConfigError::read("kubeconfig", path, error)),
            }
        }
        Ok(merged)
    }

    fn add(&mut self, path: &Path, file: Kubeconfig) -> Result<(), ConfigError> {
        if self.current_context.is_none() {
            self.current_context = file.current_context.filter(|name| !name.is_empty());
        }
        add_entries(&mut self.clusters, "cluster", path, file.clusters)?;
        add_entries(&mut self.users, "user", path, file.users)?;
        add_entries(&mut self.contexts, "context", path, file.contexts)
    }

    /// The names of the contexts, for a message.
    pub fn context_names(&self) -> String {
        format!("{:?}", self.contexts.keys().collect::<Vec<_>>())
    }

    /// The error for when no context is selected and there is no service account to fall back on.
    pub fn nothing_selected(&self) -> ConfigError {
        let reason = if self.contexts.is_empty() {
            format!("{} is missing or defines no context, and this is not a Pod with a service account", self.searched)
        } else {
            format!("{} sets no current-context; choose one of {}", self.searched, self.context_names())
        };
        ConfigError::NotFound { reason }
    }
}

fn add_entries<T: Default>(
    merged: &mut BTreeMap<String, Defined<T>>,
    kind: &str,
    path: &Path,
    entries: NamedList<T>,
) -> Result<(), ConfigError> {
    // Absolute, because files are read again later, when the working directory may be another.
    let mut dir = std::path::absolute(path).map_err(|cause| ConfigError::read("kubeconfig", path, cause))?;
    dir.pop();

    let mut seen = BTreeSet::new();
    for Named { name, value } in entries.into_iter().flatten().flatten() {
        let name = name.unwrap_or_default();
        let place = format!("{}: {kind} {name:?}", path.display());
        if !seen.insert(name.clone()) {
            return Err(ConfigError::invalid(place, "is defined twice"));
        }
        merged.entry(name).or_insert_with(|| Defined { value: value.unwrap_or_default(), place, dir: dir.clone() });
    }
    Ok(())
}
