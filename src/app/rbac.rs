//! Roles that allow what recorded runs did.

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZeroU8,
};

use serde_json::{Value, json};

use super::{
    cli::RbacFlags,
    exit::{Exit, as_yaml},
};
use crate::{
    ObjectKey,
    client::{ApiPath, is_a_watch},
    recording::{Call, Entry, Recording},
    runtime::printable::Printable,
    shards::LeaseNames,
};

const CAVEAT: &str = "# These roles allow only what the recorded runs did. A path that they did not take, such as a\n\
                      # deletion or an Event on some failure, may need more. They replace any roles and bindings of the\n\
                      # same name, so give a second deployment another with --name.\n";
const WIDENED: &str = "# The program watches the whole cluster, so these hold in all namespaces, though the runs used them\n\
                       # only in some. Move one into a Role if it concerns a fixed namespace:\n";
const SECOND_RIGHT: &str = "# A write to a role or a binding also needs the rights that it grants, or `escalate` or `bind`. One to a\n\
                            # certificate request's approval or status needs `approve` or `sign` on its signer. Add those.\n";
const RBAC: &str = "rbac.authorization.k8s.io";

/// What a rule is for. An empty namespace is the whole cluster, and an empty name is any.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct RuleSubject {
    namespace: String,
    group: String,
    /// Or a path that is of no resource, such as `/metrics`.
    resource: String,
    name: String,
}

#[derive(Default)]
struct Rights(BTreeMap<RuleSubject, BTreeSet<&'static str>>);

pub fn manifests(program: &str, flags: &RbacFlags) -> Result<String, Exit> {
    let (mut rights, mut election) = (Rights::default(), Rights::default());
    let mut has_an_unnamed_lease = false;
    for file in &flags.files {
        let recording = Recording::open(file).map_err(Exit::usage)?;
        rights.allow_run(&recording, flags.cluster.as_deref(), &mut election);
        has_an_unnamed_lease |= flags.cluster.is_none() && leads_without_naming_its_lease(&recording);
    }
    if rights.0.is_empty() {
        return Err(Exit::usage("the recordings hold no request to that cluster"));
    }
    let name = flags.name.as_deref().unwrap_or(program);
    let (mut documents, mut widened) = (Vec::new(), rights.widened());
    let mut comment =
        CAVEAT.to_owned() + if rights.may_need_a_second() { SECOND_RIGHT } else { "" } + &widened.beyond(&rights);
    for (subject, verbs) in election.0 {
        widened.0.entry(subject).or_default().extend(verbs);
    }
    for (namespace, rules) in widened.rules_by_namespace() {
        let (kind, mut metadata) = (if namespace.is_empty() { "ClusterRole" } else { "Role" }, json!({"name": name}));
        if !namespace.is_empty() {
            metadata["namespace"] = namespace.into();
        }
        let api_version = format!("{RBAC}/v1");
        documents.push(json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "rules": rules}));
        if let Some(account) = &flags.service_account {
            documents.push(json!({
                "apiVersion": api_version,
                "kind": format!("{kind}Binding"),
                "metadata": metadata,
                "roleRef": {"apiGroup": RBAC, "kind": kind, "name": name},
                "subjects": [{"kind": "ServiceAccount", "namespace": account.namespace(), "name": account.name()}],
            }));
        }
    }
    if has_an_unnamed_lease {
        comment += "# A recording does not name its Lease. If it had one, add get, create and patch on it.\n";
    }
    Ok(comment + &as_yaml(&documents)?)
}

/// As in format 1.
fn leads_without_naming_its_lease(recording: &Recording) -> bool {
    let mut entries = recording.lines.iter().map(|line| &line.entry);
    recording.header().version() == 1 && entries.any(|entry| matches!(entry, Entry::Leading { lease: None }))
}

impl Rights {
    /// The rights for the Leases of the `election` are kept apart, since they are never widened.
    fn allow_run(&mut self, recording: &Recording, cluster: Option<&str>, election: &mut Self) {
        let mut may_create = BTreeMap::new();
        for line in &recording.lines {
            match &line.entry {
                Entry::Request(call) if call.to.as_deref() == cluster => {
                    self.allow(call, verbs_for(call));
                    if call.method == "PUT" || call.is_an_apply() {
                        may_create.insert(call.id, call);
                    }
                }
                // An apply or an update that creates its object needs that right too.
                Entry::Reply { id, status: 201, .. } if may_create.contains_key(id) => {
                    self.allow(may_create[id], &["create"]);
                }
                Entry::Standby { lease } | Entry::Leading { lease } if cluster.is_none() => {
                    for lease in lease.iter().filter_map(|lease| lease.parse::<ObjectKey>().ok()) {
                        election.allow_election(&lease);
                        self.add([lease.namespace().unwrap_or_default(), "", "events", ""], &["create"]);
                    }
                }
                Entry::Sharded { lease, shards } if cluster.is_none() => {
                    let Ok(lease) = lease.parse() else { continue };
                    election.allow_shards(&lease, *shards);
                    // A Lease that comes and goes has the same Event again.
                    self.add([lease.namespace().unwrap_or_default(), "", "events", ""], &["create", "patch"]);
                }
                _ => {}
            }
        }
    }

    fn allow(&mut self, call: &Call, verbs: &[&'static str]) {
        let Some(ApiPath { api_version, namespace, plural, subresource, .. }) = ApiPath::parse(&call.path) else {
            return self.allow_path(call);
        };
        let group = api_version.split_once('/').unwrap_or_default().0;
        let resource = Vec::from_iter([Some(plural), subresource].into_iter().flatten()).join("/");
        self.add([&namespace.unwrap_or_default(), group, &resource, ""], verbs);
    }

    fn allow_path(&mut self, call: &Call) {
        let path = call.path.split('?').next().unwrap_or_default();
        let is_open = |first| ["api", "apis", "openapi", "version"].contains(&first);
        if !(path.split('/').nth(1).is_none_or(is_open) || ["/healthz", "/livez", "/readyz"].contains(&path)) {
            let verbs = ["get", "head", "post", "put", "patch", "delete"];
            let verb = verbs.into_iter().find(|verb| call.method.eq_ignore_ascii_case(verb));
            self.add(["", "", path, ""], verb.as_slice());
        }
    }

    fn allow_election(&mut self, lease: &ObjectKey) {
        let namespace = lease.namespace().unwrap_or_default();
        // RBAC cannot limit `create` to a name.
        self.add([namespace, "coordination.k8s.io", "leases", ""], &["create"]);
        self.add([namespace, "coordination.k8s.io", "leases", lease.name()], &["get", "patch"]);
    }

    fn allow_shards(&mut self, lease: &ObjectKey, count: NonZeroU8) {
        let names = LeaseNames(lease);
        self.allow_election(lease);
        for lease in (0..count.get()).flat_map(|number| [names.seat(number), names.shard(number)]) {
            self.allow_election(&lease);
        }
        let namespace = lease.namespace().unwrap_or_default();
        self.add([namespace, "coordination.k8s.io", "leases", ""], &["list"]);
    }

    fn add(&mut self, subject: [&str; 4], verbs: &[&'static str]) {
        let [namespace, group, resource, name] = subject.map(String::from);
        // The server refuses a whole role for one rule without verbs.
        if !verbs.is_empty() {
            self.0.entry(RuleSubject { namespace, group, resource, name }).or_default().extend(verbs);
        }
    }

    /// A program that watches the whole cluster will act wherever its objects are, not only where the runs had some.
    fn widened(&self) -> Self {
        let is_watched = |(subject, verbs): (&RuleSubject, &BTreeSet<_>)| {
            verbs.contains("watch").then_some(subject.namespace.is_empty())
        };
        let watches = Vec::from_iter(self.0.iter().filter_map(|entry| Some((entry.0.clone(), is_watched(entry)?))));
        let mut widened = Self::default();
        for (RuleSubject { namespace, group, resource, name }, verbs) in &self.0 {
            let of_this_resource =
                |it: &RuleSubject| it.group == *group && Some(&*it.resource) == resource.split('/').next();
            let own_watches = Vec::from_iter(watches.iter().filter(|(it, _)| of_this_resource(it)));
            let is_watched_here = own_watches.iter().any(|(it, _)| it.namespace == *namespace);
            let deciding = if is_watched_here { own_watches } else { watches.iter().collect() };
            let goes_anywhere = deciding.iter().any(|(_, everywhere)| *everywhere);
            widened.add(
                [if goes_anywhere { "" } else { namespace }, group, resource, name],
                &Vec::from_iter(verbs.iter().copied()),
            );
        }
        widened
    }

    /// Whether a run made a write for which the server asks for more than its own verb.
    fn may_need_a_second(&self) -> bool {
        self.0.iter().any(|(RuleSubject { group, resource, .. }, verbs)| {
            (group == RBAC || resource.starts_with("certificatesigningrequests/"))
                && ["create", "update", "patch"].iter().any(|verb| verbs.contains(verb))
        })
    }

    /// A comment that names the rights which hold in all namespaces here, and were `used` only in some.
    fn beyond(&self, used: &Self) -> String {
        let mut lines = Vec::new();
        for (subject, verbs) in self.0.iter().filter(|(subject, _)| subject.namespace.is_empty()) {
            let widened = verbs - &used.0.get(subject).cloned().unwrap_or_default();
            if !widened.is_empty() {
                let (resource, verbs) = (Printable(&subject.resource), Vec::from_iter(widened).join(", "));
                lines.push(format!("#   {resource}: {verbs}\n"));
            }
        }
        if lines.is_empty() { String::new() } else { WIDENED.to_owned() + &lines.concat() }
    }

    fn rules_by_namespace(self) -> BTreeMap<String, Vec<Value>> {
        let mut by_namespace = BTreeMap::<_, Vec<_>>::new();
        for (RuleSubject { namespace, group, resource, name }, verbs) in self.0 {
            let mut rule = if resource.starts_with('/') {
                json!({"nonResourceURLs": [resource], "verbs": verbs})
            } else {
                json!({"apiGroups": [group], "resources": [resource], "verbs": verbs})
            };
            let rules: &mut Vec<Value> = by_namespace.entry(namespace).or_default();
            let is_alike =
                |last: &&mut Value| ["apiGroups", "resources", "verbs"].iter().all(|it| last[it] == rule[it]);
            if let Some(Value::Array(names)) =
                rules.last_mut().filter(is_alike).and_then(|it| it.get_mut("resourceNames"))
            {
                names.push(name.into());
                continue;
            }
            if !name.is_empty() {
                rule["resourceNames"] = json!([name]);
            }
            rules.push(rule);
        }
        by_namespace
    }
}

fn verbs_for(call: &Call) -> &'static [&'static str] {
    let has_name = ApiPath::parse(&call.path).is_some_and(|path| path.name.is_some());
    match call.method.as_str() {
        // An informer that had a streaming list this time lists when it has none.
        "GET" if is_a_watch(&call.path) => &["list", "watch"],
        "GET" | "HEAD" if has_name => &["get"],
        "GET" | "HEAD" => &["list"],
        // An Event that comes again is counted with a patch.
        "POST" | "PATCH" if call.is_about_an_event() => &["create", "patch"],
        "POST" => &["create"],
        "PUT" => &["update"],
        "PATCH" => &["patch"],
        "DELETE" if has_name => &["delete"],
        "DELETE" => &["deletecollection"],
        _ => &[],
    }
}
