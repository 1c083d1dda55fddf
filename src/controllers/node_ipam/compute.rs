//! Compute Engine's REST API, as far as aliases need it. Does the job of cloud-provider-gcp's `gce_instances.go`.

use std::time::Duration;

use http::{
    Method, StatusCode,
    header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderValue},
};
use ipnet::IpNet;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;
use tokio::time::sleep;

use super::{
    Config,
    cloud::{AliasRefused, Cloud},
    throttle::Throttle,
};
use kubeloop::{
    client::{Client, Request},
    controllers::{
        SyncError,
        addresses::{parse_cidr, parse_ip},
    },
    workqueue::{Bucket, RateLimiter},
};

/// The [back end](kubeloop::client::Client::with_backend) that the cloud modes call. Its paths are relative to the root
/// of Compute Engine's v1 API, and it must add the credentials.
pub const CLOUD: &str = "cloud";
/// An instance's other fields, its metadata above all, can hold secrets, and replies go into recordings.
const INSTANCE_FIELDS: &str =
    "networkInterfaces(name,fingerprint,aliasIpRanges,ipv6Address,ipv6AccessType,ipv6AccessConfigs/externalIpv6)";
const OPERATION_FIELDS: &str = "name,status,httpErrorStatusCode,error";
const MAX_REPLY_BYTES: usize = 1 << 20;
/// For a whole read or add, polls included.
const PATIENCE: Duration = Duration::from_secs(3600);
/// For one call. The cloud ends a wait for an operation after two minutes.
const CALL_PATIENCE: Duration = Duration::from_secs(180);
/// The reasons with which a 403 means "too often", and not "forbidden".
const RATE_LIMITS: [&str; 2] = ["rateLimitExceeded", "userRateLimitExceeded"];
const POLL_PAUSE: Duration = Duration::from_secs(1);
const POLLS_PER_SECOND: u32 = 5;
/// How much of an interface's IPv6 range is for Pods.
const IPV6_POD_PREFIX: u8 = 112;

pub(super) struct Compute {
    client: Client,
    project: Option<String>,
    /// Empty for the subnet's primary range, as in the API.
    range_name: String,
    cluster_range: IpNet,
    polls: Bucket,
    throttle: Throttle,
}

/// Where an instance is, as escaped paths.
struct Address {
    zone: String,
    instance: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Instance {
    network_interfaces: Vec<Interface>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Interface {
    name: String,
    /// The cloud's resourceVersion: an update that does not carry the current one is refused.
    fingerprint: String,
    alias_ip_ranges: Vec<Alias>,
    ipv6_address: String,
    ipv6_access_type: String,
    ipv6_access_configs: Vec<AccessConfig>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Alias {
    ip_cidr_range: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    subnetwork_range_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AccessConfig {
    external_ipv6: String,
}

/// A change that the cloud has accepted, and that may yet fail.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Operation {
    name: String,
    status: String,
    http_error_status_code: u16,
    error: Problems,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ErrorReply {
    error: Problems,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Problems {
    message: String,
    errors: Vec<Problem>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Problem {
    /// An operation calls it the code, a refusal the reason.
    #[serde(alias = "reason")]
    code: String,
    message: String,
}

impl Cloud for Compute {
    async fn aliases(&self, provider_id: &str) -> Result<Vec<IpNet>, SyncError> {
        let address = Address::parse(provider_id, self.project.as_deref())?;
        self.patiently(self.instance(&address)).await?.pod_ranges(&self.range_name, self.cluster_range)
    }

    async fn add_alias(&self, provider_id: &str, range: IpNet) -> Result<(), SyncError> {
        let address = Address::parse(provider_id, self.project.as_deref())?;
        self.patiently(async { self.finish(&address, self.start_adding(&address, range).await?).await }).await
    }
}

impl Compute {
    pub fn new(client: Client, config: &Config) -> Self {
        let (project, range_name) = (config.project.clone(), config.secondary_range_name.clone().unwrap_or_default());
        Self {
            client,
            project,
            range_name,
            cluster_range: config.cluster.primary(),
            polls: Bucket::new(POLLS_PER_SECOND.into(), POLLS_PER_SECOND),
            throttle: Throttle::new(),
        }
    }

    async fn patiently<T>(&self, calls: impl Future<Output = Result<T, SyncError>>) -> Result<T, SyncError> {
        self.client.env().timeout(PATIENCE, calls).await.ok_or("the cloud has not finished within an hour")?
    }

    async fn instance(&self, address: &Address) -> Result<Instance, SyncError> {
        self.call(request(Method::GET, &address.instance, &[("fields", INSTANCE_FIELDS)])).await
    }

    async fn start_adding(&self, address: &Address, range: IpNet) -> Result<Operation, SyncError> {
        let instance = self.instance(address).await?;
        // An operation that an earlier process started may have ended since the caller looked.
        let present = instance.pod_ranges(&self.range_name, self.cluster_range)?;
        if let Some(another) = present.into_iter().find(|alias| *alias != range) {
            return Err(AliasRefused(format!("the instance has been given the alias {another} meanwhile")).into());
        }
        let interface = instance.network_interfaces.into_iter().next();
        let Interface { name, fingerprint, alias_ip_ranges: mut aliases, .. } =
            interface.ok_or_else(|| format!("{} has no network interface", address.instance))?;
        // The list that is sent replaces the one that is there.
        let is_it = |alias: &Alias| parse_cidr(&alias.ip_cidr_range) == Ok(range);
        if let Some(alias) = aliases.iter().find(|alias| is_it(alias) && alias.subnetwork_range_name != self.range_name)
        {
            let [theirs, ours] = [&alias.subnetwork_range_name, &self.range_name]
                .map(|name| if name.is_empty() { "the primary range".into() } else { format!("the range {name:?}") });
            return Err(AliasRefused(format!("the instance has {range} in {theirs}, not in {ours}")).into());
        }
        aliases.retain(|alias| !is_it(alias));
        aliases.push(Alias { ip_cidr_range: range.to_string(), subnetwork_range_name: self.range_name.clone() });

        let id = self.client.env().uuid();
        let query = [("networkInterface", &*name), ("requestId", &id), ("fields", OPERATION_FIELDS)];
        let mut update = request(Method::PATCH, &format!("{}/updateNetworkInterface", address.instance), &query);
        let body = json!({"name": name, "fingerprint": fingerprint, "aliasIpRanges": aliases});
        update.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        update.body = body.to_string().into();
        self.call(update).await
    }

    /// If a poll fails, the operation may still succeed. The next sync reads the instance, and sees.
    async fn finish(&self, address: &Address, mut operation: Operation) -> Result<(), SyncError> {
        let name = operation.name.clone();
        while operation.status != "DONE" {
            // Not its `selfLink`: that could lead our credentials to any host.
            let step = segment(&name).ok_or_else(|| format!("the cloud has named an operation {name:?}"))?;
            let path = format!("{}/operations/{step}/wait", address.zone);
            let mut wait = request(Method::POST, &path, &[("fields", OPERATION_FIELDS)]);
            wait.headers.insert(CONTENT_LENGTH, HeaderValue::from(0));
            sleep(POLL_PAUSE).await;
            sleep(self.polls.when(&())).await;
            operation = self.call(wait).await?;
        }
        let Some(Problem { code, message }) = operation.error.errors.first() else { return Ok(()) };
        let status = operation.http_error_status_code;
        Err(AliasRefused(format!("operation {name} failed with {status} {code}: {message}")).into())
    }

    async fn call<T: DeserializeOwned>(&self, request: Request) -> Result<T, SyncError> {
        let name = format!("{} {}", request.method, request.bare_path());
        let is_update = request.method == Method::PATCH;
        self.throttle.wait_for_turn().await;
        let exchange = async {
            let response = self.client.call(CLOUD, request).await?;
            let status = response.status;
            let body = response.bytes(MAX_REPLY_BYTES).await.map_err(|cause| format!("{name}: {cause}"))?;
            Ok::<_, SyncError>((status, body))
        };
        let answer = self.client.env().timeout(CALL_PATIENCE, exchange).await;
        let (status, body) = answer.ok_or_else(|| format!("{name}: the cloud did not answer in time"))??;
        if status.is_success() {
            self.throttle.note_answer(false);
            return Ok(
                serde_json::from_slice(&body).map_err(|cause| format!("{name}: cannot decode the reply: {cause}"))?
            );
        }
        // A proxy on the way may answer with anything.
        let Problems { message, errors } = serde_json::from_slice::<ErrorReply>(&body).unwrap_or_default().error;
        let is_rate_limited = status == StatusCode::TOO_MANY_REQUESTS
            || errors.iter().any(|problem| RATE_LIMITS.contains(&problem.code.as_str()));
        self.throttle.note_answer(is_rate_limited);

        let reason = errors.first().map(|problem| format!(" ({})", problem.code)).unwrap_or_default();
        let details = if message.is_empty() { message } else { format!(": {message}") };
        let said = format!("{name}: the cloud answered {status}{reason}{details}");
        if is_update && status == StatusCode::BAD_REQUEST { Err(AliasRefused(said).into()) } else { Err(said.into()) }
    }
}

impl Address {
    fn parse(provider_id: &str, other_project: Option<&str>) -> Result<Self, String> {
        let parse = || {
            let parts: Vec<_> = provider_id.strip_prefix("gce://")?.split('/').collect();
            let [project, zone, host] = parts[..] else { return None };
            let project = segment(other_project.filter(|_| !project.is_empty()).unwrap_or(project))?;
            let zone = format!("/projects/{project}/zones/{}", segment(zone)?);
            // A Node may be named by its instance's full host name.
            Some(Self { instance: format!("{zone}/instances/{}", segment(host.split('.').next()?)?), zone })
        };
        parse().ok_or_else(|| format!("the provider id {provider_id:?} is not gce://PROJECT/ZONE/INSTANCE"))
    }
}

impl Instance {
    /// For each interface, its aliases in the range of this name, and then its share of IPv6, as far as they are of
    /// the cluster range's family. Interfaces after the first lead to other networks, so theirs must overlap that range.
    fn pod_ranges(&self, range_name: &str, cluster: IpNet) -> Result<Vec<IpNet>, SyncError> {
        let mut ranges = Vec::new();
        for (place, interface) in self.network_interfaces.iter().enumerate() {
            let aliases = interface.alias_ip_ranges.iter().filter(|alias| alias.subnetwork_range_name == range_name);
            let ipv6 = interface.ipv6().map(|address| format!("{address}/{IPV6_POD_PREFIX}"));
            for text in aliases.map(|alias| &alias.ip_cidr_range).chain(&ipv6) {
                // An alias may be a single address.
                let range = parse_ip(text).map(IpNet::from).or_else(|_| parse_cidr(text));
                let range = range.map_err(|error| format!("the instance's alias {error}"))?;
                let overlaps = cluster.contains(&range) || range.contains(&cluster);
                if overlaps || (place == 0 && range.addr().is_ipv4() == cluster.addr().is_ipv4()) {
                    ranges.push(range);
                }
            }
        }
        Ok(ranges)
    }
}

impl Interface {
    fn ipv6(&self) -> Option<&String> {
        let external = self.ipv6_access_configs.last().filter(|_| self.ipv6_access_type == "EXTERNAL");
        [&self.ipv6_address].into_iter().chain(external.map(|config| &config.external_ipv6)).find(|ip| !ip.is_empty())
    }
}

fn request(method: Method, path: &str, query: &[(&str, &str)]) -> Request {
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
    Request::new(method, format!("{path}?{query}"))
}

/// `text` as one step of a path, unless it could lead anywhere else.
fn segment(text: &str) -> Option<String> {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':');
    (!matches!(text, "" | "." | "..")).then(|| utf8_percent_encode(text, ESCAPED).to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_provider_id_has_three_parts_and_stays_within_its_path() {
        let path = |id| Address::parse(id, None).map(|address| address.instance);
        assert_eq!(path("gce://p.1/us-central1-f/n").unwrap(), "/projects/p.1/zones/us-central1-f/instances/n");
        assert_eq!(path("gce://a:p/%2e/n?x#y.internal").unwrap(), "/projects/a:p/zones/%252e/instances/n%3Fx%23y");
        for id in
            ["", "gce:/p/z/n", "aws://p/z/n", "gce://p/z/n/", "gce://p//n", "gce://p/n", "gce://../z/n", "gce://p/z/.n"]
        {
            assert!(path(id).is_err(), "{id}");
        }
        assert!(Address::parse("gce:///z/n", Some("other")).is_err());
    }

    #[test]
    fn an_interface_gives_its_aliases_and_then_its_ipv6_range() {
        let ranges = |interfaces: &serde_json::Value, cluster: &str| {
            let instance: Instance = serde_json::from_value(json!({"networkInterfaces": interfaces})).unwrap();
            instance.pod_ranges("", cluster.parse().unwrap()).unwrap().iter().map(IpNet::to_string).collect::<Vec<_>>()
        };
        let both = json!({"aliasIpRanges": [{"ipCidrRange": "10.11.1.0/24"}], "ipv6Address": "2001:2d00::1:0:0"});
        let access = |kind| json!({"ipv6AccessType": kind, "ipv6AccessConfigs": [{"externalIpv6": "fd01::"}, {"externalIpv6": "fd02::9"}]});
        let interfaces = json!([both, access("INTERNAL"), access("EXTERNAL")]);
        assert_eq!(ranges(&interfaces, "10.1.0.0/16"), ["10.11.1.0/24"]);
        assert_eq!(ranges(&interfaces, "fd00::/8"), ["2001:2d00::1:0:0/112", "fd02::/112"]);
        assert_eq!(ranges(&interfaces, "2001::/16"), ["2001:2d00::1:0:0/112"]);
        assert_eq!(ranges(&json!([]), "10.1.0.0/16"), [""; 0]);
    }
}
