//! Real control planes that start with a workload in them.

use std::{
    fs,
    path::{self, Path, PathBuf},
};

use kubeloop::{client::Client, testing::ControlPlane};
use tempfile::TempDir;

use crate::{Result, workload::Workload};

/// Holds one etcd folder for each workload. Every start gets a copy, so no run sees what another has written.
pub struct Planes {
    loaded: PathBuf,
    scratch: TempDir,
}

pub struct Plane {
    pub server: ControlPlane,
    pub client: Client,
    /// After `server`, so that etcd has ended before its folder goes.
    _data: Option<TempDir>,
}

impl Planes {
    pub fn new(keep: Option<&Path>) -> Result<Self> {
        let scratch = TempDir::with_prefix("kubeloop-bench-")?;
        let loaded = path::absolute(keep.unwrap_or(scratch.path()))?;
        fs::create_dir_all(&loaded)?;
        Ok(Self { loaded, scratch })
    }

    pub async fn start(&self, workload: Workload) -> Result<Plane> {
        let loaded = self.loaded.join(workload.name());
        if !loaded.exists() {
            let data = TempDir::with_prefix_in("loading-", &self.loaded)?;
            workload.load(&Plane::start(data.path()).await?.client).await?;
            fs::rename(data.keep(), &loaded)?;
        }
        let data = TempDir::new_in(self.scratch.path())?;
        copy_folder(&loaded, data.path())?;
        let plane = Plane::start(data.path()).await?;
        Ok(Plane { _data: Some(data), ..plane })
    }
}

impl Plane {
    async fn start(data: &Path) -> Result<Self> {
        let server = ControlPlane::builder().etcd_flag(format!("--data-dir={}", data.display())).start().await?;
        Ok(Self { client: Client::new(&server.config())?.with_qps(0.0, 0), server, _data: None })
    }
}

fn copy_folder(from: &Path, to: &Path) -> Result {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            copy_folder(&entry.path(), &to.join(entry.file_name()))?;
        } else {
            fs::copy(entry.path(), to.join(entry.file_name()))?;
        }
    }
    Ok(())
}
