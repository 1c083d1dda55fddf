//! Objects of any kind, made from the server's own OpenAPI schema.

use serde_json::{Map, Value, json};

#[derive(Clone, Copy, PartialEq)]
pub enum Filling {
    /// Every field has a value that is not zero, and is unlike that of its neighbours.
    Full,
    /// Every field is there, with its zero.
    Zero,
    /// There are no fields.
    Empty,
}

pub struct Generator {
    definitions: Map<String, Value>,
    serial: u32,
}

impl Generator {
    pub fn new(mut open_api: Value) -> Self {
        Self { definitions: std::mem::take(open_api["definitions"].as_object_mut().unwrap()), serial: 0 }
    }

    pub fn object(&mut self, api_version: &str, kind: &str, filling: Filling) -> Value {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let wanted = json!([{"group": group, "version": version, "kind": kind}]);
        let schema = self.definitions.values().find(|schema| schema["x-kubernetes-group-version-kind"] == wanted);
        let schema = schema.unwrap_or_else(|| panic!("no schema for {wanted}")).clone();
        let mut object = if filling == Filling::Empty { json!({}) } else { self.value(&schema, filling) };
        (object["apiVersion"], object["kind"]) = (api_version.into(), kind.into());
        object
    }

    fn value(&mut self, schema: &Value, filling: Filling) -> Value {
        self.serial += 1;
        let (serial, is_full) = (self.serial, filling == Filling::Full);
        let either = |full: Value, zero: Value| if is_full { full } else { zero };
        if let Some(name) = schema["$ref"].as_str().and_then(|link| link.strip_prefix("#/definitions/")) {
            return match name.rsplit('.').next().unwrap() {
                "Quantity" => either(json!(format!("{serial}Mi")), json!("0")),
                "IntOrString" if serial.is_multiple_of(2) => either(json!(serial), json!(0)),
                "IntOrString" => either(json!(format!("port-{serial}")), json!("")),
                "Time" => {
                    either(json!(format!("19{:02}-02-03T04:05:06Z", serial % 100)), json!("1970-01-01T00:00:00Z"))
                }
                "MicroTime" => either(json!(format!("2031-02-03T04:05:06.{:06}Z", serial % 1_000_000)), Value::Null),
                "RawExtension" | "FieldsV1" => either(json!({"f:a": {".": [serial, 1.5, null, "<>"]}}), json!({})),
                _ => self.value(&self.definitions[name].clone(), filling),
            };
        }
        let count = if is_full { 2 } else { 1 };
        match (schema["type"].as_str().unwrap(), schema["format"].as_str(), schema.get("additionalProperties")) {
            ("string", Some("byte"), _) => either(json!("AP8+/w=="), json!("")),
            ("string", ..) => either(json!(format!("\"{serial}\\ <é\u{1F600}>\n")), json!("")),
            ("boolean", ..) => json!(is_full),
            ("integer", Some("int64"), _) => either(json!(i64::MAX - i64::from(serial)), json!(0)),
            ("integer", ..) => either(json!(-i64::from(serial)), json!(0)),
            ("array", ..) => (0..count).map(|_| self.value(&schema["items"], filling)).collect(),
            ("object", _, Some(values)) => {
                (0..count).map(|number| ("k".repeat(number), self.value(values, filling))).collect()
            }
            ("object", ..) => {
                let fields = schema["properties"].as_object().into_iter().flatten();
                fields.map(|(name, schema)| (name.clone(), self.value(schema, filling))).collect()
            }
            other => panic!("{other:?}"),
        }
    }
}
