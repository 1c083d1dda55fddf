//! What an author has told an [`App`](super::App).

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;

use super::exit::Exit;
use crate::{
    client::Client,
    controllers::SyncError,
    manager::{Duty, Manager},
    server::{MemoryServer, meta},
};

type Hook<Flags, T> = Box<dyn Fn(&Flags, T) -> Result<T, SyncError> + Send + Sync>;
type StandIns = Arc<dyn Fn(&MemoryServer) + Send + Sync>;

pub struct Program<Flags> {
    pub name: &'static str,
    pub about: &'static str,
    pub version: Option<&'static str>,
    /// The author's, whose log lines count as the program's own.
    pub crates: Vec<String>,
    pub lease_namespace: Option<&'static str>,
    pub lease_name: &'static str,
    pub secret_flags: Vec<&'static str>,
    pub definitions: Vec<Value>,
    pub demo: Option<&'static [u8]>,
    pub connect: Vec<Hook<Flags, Client>>,
    pub stand_ins: Vec<StandIns>,
    install: Hook<Flags, Manager>,
}

impl<Flags> Program<Flags> {
    pub fn new(name: &'static str, install: Hook<Flags, Manager>, crates: Vec<String>) -> Self {
        Self {
            name,
            about: "Runs Kubernetes controllers against a cluster, or replays a recording of such a run",
            version: None,
            crates,
            lease_namespace: None,
            lease_name: name,
            secret_flags: Vec::new(),
            definitions: Vec::new(),
            demo: None,
            connect: Vec::new(),
            stand_ins: Vec::new(),
            install,
        }
    }

    /// Finds out whether the flags are in order, before anything is connected to. Gives the controllers.
    pub fn check(&self, flags: &Flags) -> Result<Vec<(String, Duty)>, Exit> {
        let manager = (self.install)(flags, Manager::new(MemoryServer::new().client()));
        let manager = manager.map_err(|error| Exit::Usage(error.to_string()))?;
        // The flags' election would take its place, and this process could lead beside one that holds the other Lease.
        if manager.has_an_election() {
            return Err(Exit::usage("App::new: `install` must not set an election; use `App::lease` and the flags"));
        }
        Ok(manager.controllers())
    }

    /// A server would take only the first of two definitions with one name.
    pub fn check_definitions(&self) -> Result<(), Exit> {
        let mut by_name = BTreeMap::new();
        for definition in &self.definitions {
            let name = meta(definition, "name");
            if by_name.insert(name, definition).is_some_and(|earlier| earlier != definition) {
                return Err(Exit::usage(format_args!(
                    "App::crd: {name} is given twice; a Crd has one version, so write a definition with several by hand"
                )));
            }
        }
        Ok(())
    }

    /// For flags that have passed the [`check`](Self::check). Should it fail all the same, so does the manager.
    pub fn manager(&self, flags: &Flags, client: &Client) -> Manager {
        let fail = |error| Manager::new(client.clone()).unelected_controller(self.name, |_| async { Err(error) });
        (self.install)(flags, Manager::new(client.clone())).unwrap_or_else(fail)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::election::LeaderElection;

    #[test]
    fn two_versions_of_one_definition_are_refused() {
        let mut program = Program::<()>::new("p", Box::new(|(), manager| Ok(manager)), Vec::new());
        let in_order = ["v1", "v1", "v2"].map(|version| {
            program.definitions.push(serde_json::json!({"metadata": {"name": "a"}, "spec": version}));
            program.check_definitions().is_ok()
        });
        assert_eq!(in_order, [true, true, false]);
    }

    #[tokio::test]
    async fn an_election_that_the_flags_would_replace_is_refused() {
        let install = |elects: &bool, manager: Manager| {
            Ok(if *elects { manager.leader_election(LeaderElection::new("ops", "lock")) } else { manager })
        };
        let program = Program::new("p", Box::new(install), Vec::new());
        assert!(program.check(&false).is_ok());
        assert!(matches!(program.check(&true), Err(Exit::Usage(cause)) if cause.contains("App::lease")));
    }
}
