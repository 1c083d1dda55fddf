//! Kubernetes' protobuf, written field by field so that it shares nothing with the reader.

pub const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

pub fn field(number: usize, content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encode_length_delimiter(number << 3 | 2, &mut bytes).unwrap();
    prost::encode_length_delimiter(content.as_ref().len(), &mut bytes).unwrap();
    [&bytes, content.as_ref()].concat()
}

pub fn object(name: &str, version: &str) -> Vec<u8> {
    field(1, [field(1, name), field(6, version)].concat())
}

pub fn envelope(kind: &str, message: &[u8]) -> Vec<u8> {
    let type_meta = [field(1, "v1"), field(2, kind)].concat();
    [b"k8s\0".to_vec(), field(1, type_meta), field(2, message), field(3, ""), field(4, "")].concat()
}

pub fn list(version: &str, token: &str, items: &[Vec<u8>]) -> Vec<u8> {
    let meta = field(1, [field(2, version), field(3, token)].concat());
    envelope("WidgetList", &[meta, items.iter().flat_map(|item| field(2, item)).collect()].concat())
}

pub fn frame(event: &str, kind: &str, message: &[u8]) -> Vec<u8> {
    let frame = [field(1, event), field(2, field(1, envelope(kind, message)))].concat();
    [&u32::try_from(frame.len()).unwrap().to_be_bytes(), &frame[..]].concat()
}

/// A Status of 410.
pub fn expired() -> Vec<u8> {
    [field(2, "Failure"), field(4, "Expired"), vec![6 << 3, 0x9a, 0x03]].concat()
}
