//! A loopback server for more Pods than the real one can be loaded with in good time.
//!
//! It repeats Pods that the real server sent, byte for byte, except that each round gets namespaces of its own.

use std::{
    fs,
    io::{self, BufRead, BufReader, BufWriter, Write},
    net::{TcpListener, TcpStream},
    sync::Arc,
    thread,
};

use http::{Method, header::ACCEPT};
use kubeloop::client::{Client, Request};
use prost::{
    Message,
    encoding::{WireType, encode_key, encode_varint},
};
use serde_json::{json, value::RawValue};
use tempfile::NamedTempFile;

use crate::{Result, workload::PROTOBUF};

/// How many real Pods are repeated.
pub const SAMPLES: usize = 2000;
/// The start of every namespace of the workload. No field that comes before the namespace holds this.
const TEAM: &[u8] = b"team-";

/// The same Pods in both forms.
pub struct Samples {
    json: Vec<Vec<u8>>,
    protobuf: Vec<Vec<u8>>,
}

/// A list has its items in field 2, and its envelope has the list there.
#[derive(Message)]
struct SecondFields {
    #[prost(bytes = "vec", repeated, tag = "2")]
    values: Vec<Vec<u8>>,
}

#[derive(serde::Deserialize)]
struct JsonList<'a> {
    #[serde(borrow)]
    items: Vec<&'a RawValue>,
}

impl Samples {
    /// The first [`SAMPLES`] Pods of the real server.
    pub async fn fetch(client: &Client) -> Result<Arc<Self>> {
        let list = async |media: &str| -> Result<_> {
            let mut request = Request::new(Method::GET, format!("/api/v1/pods?limit={SAMPLES}"));
            request.headers.insert(ACCEPT, media.parse()?);
            Ok(client.send(request).await?.bytes(usize::MAX).await?)
        };
        let body = list("application/json").await?;
        let json = serde_json::from_slice::<JsonList>(&body)?.items.iter().map(|pod| pod.get().into()).collect();
        let envelope = SecondFields::decode(list(PROTOBUF).await?.slice(4..))?;
        let protobuf = SecondFields::decode(&*envelope.values.concat())?.values;
        Ok(Arc::new(Self { json, protobuf }))
    }

    /// Serves `count` Pods until the driver ends. Returns a kubeconfig.
    pub fn serve(self: &Arc<Self>, count: usize) -> Result<NamedTempFile> {
        let (listener, samples, kubeconfig) = (TcpListener::bind("127.0.0.1:0")?, self.clone(), NamedTempFile::new()?);
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "stand-in",
            "clusters": [{"name": "stand-in", "cluster": {"server": format!("http://{}", listener.local_addr()?)}}],
            "contexts": [{"name": "stand-in", "context": {"cluster": "stand-in"}}],
        });
        fs::write(&kubeconfig, config.to_string())?;
        // One client comes at a time, and a broken connection is its own to report.
        thread::spawn(move || listener.incoming().flatten().for_each(|client| _ = samples.answer(&client, count)));
        Ok(kubeconfig)
    }

    fn answer(&self, client: &TcpStream, count: usize) -> io::Result<()> {
        let head = BufReader::new(client).lines().map_while(io::Result::ok).take_while(|line| !line.is_empty());
        let head: String = head.collect();
        let media = if head.contains(PROTOBUF) { PROTOBUF } else { "application/json" };
        let mut out = BufWriter::with_capacity(1 << 18, client);
        write!(out, "HTTP/1.1 200 OK\r\nContent-Type: {media}\r\nConnection: close\r\n\r\n")?;
        if head.contains("watch=true") {
            out.flush()?;
            io::copy(&mut &*client, &mut io::sink())?;
        } else if media == PROTOBUF {
            self.write_protobuf(&mut out, count)?;
        } else {
            self.write_json(&mut out, count)?;
        }
        out.flush()
    }

    fn write_json(&self, out: &mut impl Write, count: usize) -> io::Result<()> {
        out.write_all(br#"{"kind":"PodList","metadata":{"resourceVersion":"1"},"items":["#)?;
        for (index, pod) in repeated(&self.json, count).enumerate() {
            out.write_all(if index == 0 { b"" } else { b"," })?;
            out.write_all(&pod)?;
        }
        out.write_all(b"]}")
    }

    fn write_protobuf(&self, out: &mut impl Write, count: usize) -> io::Result<()> {
        let metadata = field(1, &field(2, b"1"));
        let lengths = self.protobuf.iter().cycle().take(count).map(|pod| field_start(2, pod.len()).len() + pod.len());
        let list = field_start(2, metadata.len() + lengths.sum::<usize>());
        out.write_all(&[b"k8s\0".to_vec(), field(1, &field(2, b"PodList")), list, metadata].concat())?;
        repeated(&self.protobuf, count).try_for_each(|pod| out.write_all(&field(2, &pod)))
    }
}

fn repeated(pods: &[Vec<u8>], count: usize) -> impl Iterator<Item = Vec<u8>> {
    (0..count).map(|index| {
        let mut pod = pods[index % pods.len()].clone();
        let at = pod.windows(TEAM.len()).position(|window| window == TEAM).expect("a Pod of the workload");
        // As long as what it replaces, so that protobuf's lengths stay right.
        pod[at..at + TEAM.len()].copy_from_slice(format!("{:04}-", index / pods.len()).as_bytes());
        pod
    })
}

fn field(number: u32, content: &[u8]) -> Vec<u8> {
    [&field_start(number, content.len()), content].concat()
}

fn field_start(number: u32, length: usize) -> Vec<u8> {
    let mut start = Vec::new();
    encode_key(number, WireType::LengthDelimited, &mut start);
    encode_varint(length as u64, &mut start);
    start
}
