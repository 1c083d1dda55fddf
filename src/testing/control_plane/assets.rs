//! Finding etcd, kube-apiserver and kubectl.

use std::{
    io,
    path::{self, PathBuf},
    process::Stdio,
};

use tokio::process::Command;

/// Embedded, so that it is at hand in a crate that only depends on this one.
const FETCH: &str = concat!(include_str!("../../../hack/fetch.sh"), include_str!("../../../hack/fetch-control-plane"));
const PROGRAMS: [&str; 3] = ["etcd", "kube-apiserver", "kubectl"];

/// The folder that holds the programs.
pub(super) async fn find() -> io::Result<PathBuf> {
    let dir = match std::env::var_os("KUBEBUILDER_ASSETS").filter(|dir| !dir.is_empty()) {
        Some(dir) => path::absolute(dir)?,
        None => fetch().await?,
    };
    match PROGRAMS.iter().find(|name| !dir.join(name).is_file()) {
        Some(name) => Err(unavailable(&format!("{} holds no {name}", dir.display()))),
        None => Ok(dir),
    }
}

async fn fetch() -> io::Result<PathBuf> {
    let output = Command::new("bash").args(["-c", FETCH, "fetch-control-plane"]).stdin(Stdio::null()).output().await;
    let output = output.map_err(|error| unavailable(&format!("cannot run bash: {error}")))?;
    if !output.status.success() {
        return Err(unavailable(String::from_utf8_lossy(&output.stderr).trim()));
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}

fn unavailable(reason: &str) -> io::Error {
    let advice = "Set KUBEBUILDER_ASSETS to a folder with etcd, kube-apiserver and kubectl (`setup-envtest use` \
                  makes one), or leave it unset and install bash, flock and micromamba to have them fetched";
    io::Error::new(io::ErrorKind::NotFound, format!("no control plane: {reason}. {advice}"))
}
