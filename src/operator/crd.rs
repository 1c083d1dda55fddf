//! From Rust types to their CustomResourceDefinition.

use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings, json_schema};
use serde_json::{Map, Value, json};

use crate::client::Resource;

/// What the server refuses in a schema, or has no use for.
const UNWANTED: [&str; 9] =
    ["$schema", "$defs", "definitions", "title", "examples", "deprecated", "readOnly", "writeOnly", "uniqueItems"];
const PRESERVE: &str = "x-kubernetes-preserve-unknown-fields";

/// The definition of a custom resource, with one version and a status subresource. It prints as YAML.
///
/// Doc comments become descriptions, which `kubectl explain` shows. `#[serde(default)]` and schemars' attributes, such
/// as `#[schemars(range(min = 1))]`, become defaults and checks. The server refuses a default that fails its field's
/// checks, such as `[]` with `length(min = 1)`; use an `Option` there. It drops the null of a `serde_json::Value`, so give
/// such a field `#[serde(default)]`.
///
/// The server drops what is not in the schema, even from stored objects. A `#[serde(alias)]` is not in it, so to rename a
/// field, keep the old one beside it as an `Option`. Nor is a field with `#[serde(skip_deserializing)]`.
///
/// The variants of an enum become one schema that accepts the fields of all. So the server does not refuse two variants
/// at once, unless you add a rule such as
/// `#[schemars(extend("allOf" = [{"oneOf": [{"required": ["git"]}, {"required": ["url"]}]}]))]`.
/// Without the `allOf`, it would take the place of the variants. A check on a whole variant, or one in which variants
/// differ, is left out, so put it on the enum. An enum that mixes unit variants with others is not checked at all,
/// unless it has `#[serde(tag = "…")]`. With a tag, give a free-form variant a `Map<String, Value>`. A `Value` looks like
/// no content there, so the server would drop its fields. A key of such a map that has the name of another variant's
/// field is checked and pruned as that field.
///
/// An apply cannot send `null` for an enum, so give an `Option` of one `#[serde(skip_serializing_if = "Option::is_none")]`.
///
/// ```
/// use kubeloop::{client::Resource, operator::Crd, schemars::{self, JsonSchema}};
///
/// /// A site to keep online.
/// #[derive(JsonSchema)]
/// struct Spec { image: String }
///
/// #[derive(JsonSchema)]
/// struct Status { url: Option<String> }
///
/// let crd = Crd::new::<Spec, Status>(&Resource::namespaced("example.com/v1", "Website", "websites")).column("URL", ".status.url");
/// assert!(crd.to_string().contains("name: websites.example.com"));
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Crd(Value);

impl Crd {
    /// For objects of the type [`CustomObject<Spec, Status>`](super::CustomObject). With `()` for the status, they have none.
    pub fn new<Spec: JsonSchema, Status: JsonSchema>(resource: &Resource) -> Self {
        let (spec, status) = (structural_schema::<Spec>(), structural_schema::<Status>());
        let mut root = json!({"type": "object", "properties": {"spec": spec}});
        if !Spec::schema_id().starts_with("Option<") {
            root["required"] = json!(["spec"]);
        }
        let name = resource.api_version().rsplit('/').next();
        let mut version = json!({"name": name, "served": true, "storage": true, "schema": {"openAPIV3Schema": root}});
        if let Some(description) = spec.get("description") {
            version["schema"]["openAPIV3Schema"]["description"] = description.clone();
        }
        if !is_unit::<Status>() {
            version["schema"]["openAPIV3Schema"]["properties"]["status"] = status;
            version["subresources"] = json!({"status": {}});
        }
        Self(json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": resource.to_string()},
            "spec": {
                "group": resource.group(),
                "names": {"kind": resource.kind(), "plural": resource.plural()},
                "scope": if resource.is_namespaced() { "Namespaced" } else { "Cluster" },
                "versions": [version],
            },
        }))
    }

    /// Adds a column to `kubectl get`. `path` is a JSONPath, such as `.status.url`.
    pub fn column(mut self, name: &str, path: &str) -> Self {
        let version = &mut self.0["spec"]["versions"][0];
        let field = path
            .split('.')
            .skip(1)
            .fold(&version["schema"]["openAPIV3Schema"], |schema, step| &schema["properties"][step]);
        let kind = field["type"].as_str().filter(|kind| ["integer", "number", "boolean"].contains(kind));
        let column = json!({"name": name, "type": kind.unwrap_or("string"), "jsonPath": path});
        // kubectl shows the age by itself only while there are no other columns.
        let age = json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"});
        let mut columns = version["additionalPrinterColumns"].as_array().cloned().unwrap_or_default();
        columns.pop();
        version["additionalPrinterColumns"] = columns.into_iter().chain([column, age]).collect();
        self
    }

    /// The object to send to the server. Change it for anything else, such as short names.
    pub fn into_json(self) -> Value {
        self.0
    }
}

impl fmt::Display for Crd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_saphyr::to_string(&self.0).map_err(|_| fmt::Error)?)
    }
}

/// For `#[schemars(schema_with = "kubeloop::operator::conditions_schema")]` on a `Vec<Condition>`.
pub fn conditions_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "array",
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["type"],
        "items": {
            "type": "object",
            "required": ["type", "status", "reason", "message", "lastTransitionTime"],
            "properties": {
                "type": {"type": "string"},
                "status": {"type": "string", "enum": ["True", "False", "Unknown"]},
                "reason": {"type": "string"},
                "message": {"type": "string"},
                "observedGeneration": {"type": "integer", "format": "int64"},
                "lastTransitionTime": {"type": "string", "format": "date-time"},
            },
        },
    })
}

fn structural_schema<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    structural(settings.into_generator().into_root_schema_for::<T>().to_value())
}

/// The server takes only *structural* schemas: each field has one type, stated in one place, and nothing refers to
/// anything else.
fn structural(schema: Value) -> Value {
    let Value::Object(mut schema) = schema else { return json!({PRESERVE: true}) };
    // A type that contains itself. From here on, anything goes.
    if schema.remove("$ref").is_some() {
        schema.insert(PRESERVE.into(), true.into());
    }
    schema.retain(|keyword, value| !UNWANTED.contains(&keyword.as_str()) && !value.is_null());
    restate_checks(&mut schema);
    take_out_null(&mut schema);
    bound_integers(&mut schema);
    make_inner_schemas_structural(&mut schema);
    for keyword in ["allOf", "oneOf", "anyOf"] {
        let Some(Value::Array(mut all)) = schema.remove(keyword) else { continue };
        all.iter_mut().for_each(leave_only_checks);
        // Each entry of an `allOf` holds by itself, so a rule may stand beside flattened enums there.
        let are_rules = keyword == "allOf" || all.iter().all(only_checks);
        let (rules, choices): (Vec<_>, Vec<_>) = all.into_iter().partition(|entry| are_rules && only_checks(entry));
        if !rules.is_empty() {
            schema.insert(keyword.into(), rules.into());
        }
        absorb(&mut schema, choices);
    }
    // No `enum` accepts null, even one that lists it. Without the flag, the server drops a null, except in an apply.
    if let Some(Value::Array(values)) = schema.get_mut("enum") {
        values.retain(|value| !value.is_null());
        schema.remove("nullable");
    }
    let says_what_it_holds = match schema.get("type") {
        Some(kind) if kind == "object" => {
            schema.contains_key("properties") || schema.contains_key("additionalProperties")
        }
        Some(_) => true,
        None => schema.contains_key("x-kubernetes-int-or-string"),
    };
    if !says_what_it_holds {
        schema.insert(PRESERVE.into(), true.into());
    }
    let schema = Value::from(schema);
    // It has lost a null that it needed, and would get the whole definition refused. serde fills it in anyway.
    if lacks_a_required_field(&schema["default"], &schema) { without_default(schema) } else { schema }
}

fn lacks_a_required_field(value: &Value, schema: &Value) -> bool {
    match value {
        Value::Object(fields) => {
            let mut required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
            let schema_of = |name| schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]);
            required.any(|name| !fields.contains_key(name))
                || fields.iter().any(|(name, field)| lacks_a_required_field(field, schema_of(name)))
        }
        Value::Array(items) => items.iter().any(|item| lacks_a_required_field(item, &schema["items"])),
        _ => false,
    }
}

/// The server knows no `const`, and an exclusive bound only as a flag beside the inclusive one. This also looks into
/// rules, which `structural` leaves as they are.
fn restate_checks(schema: &mut Map<String, Value>) {
    if let Some(constant) = schema.remove("const") {
        schema.insert("enum".into(), json!([constant]));
    }
    for (bound, inclusive) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        if let Some(limit) = schema.get(bound).filter(|limit| limit.is_number()).cloned() {
            schema.extend([(inclusive.into(), limit), (bound.into(), true.into())]);
        }
    }
    for (keyword, value) in schema {
        let inner = match (keyword.as_str(), value) {
            ("oneOf" | "anyOf" | "allOf", Value::Array(choices)) => choices.iter_mut().collect(),
            ("properties", Value::Object(fields)) => fields.values_mut().collect(),
            ("not" | "items", value) => vec![value],
            _ => Vec::new(),
        };
        inner.into_iter().filter_map(Value::as_object_mut).for_each(restate_checks);
    }
}

/// An author's rule may repeat the type, which the server refuses. No variant requires a field that it lacks.
fn leave_only_checks(choice: &mut Value) {
    let Value::Object(choice) = choice else { return };
    if choice.contains_key("required") && !choice.contains_key("properties") {
        choice.retain(|keyword, _| keyword != "type" && keyword != "description");
    }
    for keyword in ["allOf", "oneOf", "anyOf"] {
        choice.get_mut(keyword).and_then(Value::as_array_mut).into_iter().flatten().for_each(leave_only_checks);
    }
}

/// The server takes a choice that only checks values, and gives no type. Each variant of an enum gives one.
fn only_checks(choice: &Value) -> bool {
    let is_such = |(keyword, value): (&String, &Value)| match keyword.as_str() {
        "not" | "items" => only_checks(value),
        "oneOf" | "anyOf" | "allOf" => value.as_array().is_some_and(|choices| choices.iter().all(only_checks)),
        "properties" => value.as_object().is_some_and(|all| all.values().all(|it| *it == json!({}) || only_checks(it))),
        "required" | "enum" | "format" | "pattern" | "multipleOf" => true,
        bound => ["min", "max", "exclusiveM"].iter().any(|start| bound.starts_with(start)),
    };
    choice.as_object().is_some_and(|keywords| !keywords.is_empty() && keywords.iter().all(is_such))
}

fn is_unit<T: JsonSchema>() -> bool {
    schemars::schema_for!(T).get("type").is_some_and(|kind| kind == "null")
}

/// The server has no type `null`, but a flag for it. An apply sends `None` as it is.
fn take_out_null(schema: &mut Map<String, Value>) {
    // Without its null, a variant such as `{"Auto": null}` would not decode. serde fills the default in anyway.
    let is_needed = |field: &str| schema.values().any(|inner| has_a_variant_with(inner, field));
    if schema.get("default").is_some_and(|default| has_a_null_field(default, &is_needed)) {
        schema.remove("default");
    }
    schema.get_mut("default").into_iter().for_each(remove_null_fields);
    if schema.get("type").is_some_and(|kind| kind == "null") {
        schema.insert("type".into(), json!(["null"]));
    }
    if let Some(Value::Array(types)) = schema.get("type").cloned() {
        if types.contains(&json!("null")) {
            schema.insert("nullable".into(), true.into());
        }
        match &Vec::from_iter(types.into_iter().filter(|kind| kind != "null"))[..] {
            [only] => schema.insert("type".into(), only.clone()),
            _ => schema.remove("type"),
        };
    }
}

/// schemars states the bounds only of types below 32 bits, and the server does not check an integer's format.
fn bound_integers(schema: &mut Map<String, Value>) {
    let format = schema.get("format").and_then(Value::as_str).unwrap_or_default().to_owned();
    if format == "int32" {
        schema.entry("minimum").or_insert(i32::MIN.into());
        schema.entry("maximum").or_insert(i32::MAX.into());
    } else if format == "uint32" {
        schema.entry("maximum").or_insert(u32::MAX.into());
    }
    if format.contains("int") && format != "int32" && format != "int64" {
        schema.remove("format");
    }
}

fn has_a_null_field(value: &Value, counts: &dyn Fn(&str) -> bool) -> bool {
    match value {
        Value::Object(fields) => {
            fields.iter().any(|(name, field)| (field.is_null() && counts(name)) || has_a_null_field(field, counts))
        }
        Value::Array(items) => items.iter().any(|item| has_a_null_field(item, counts)),
        _ => false,
    }
}

/// Whether any list of choices in `part` of a schema has one that requires just `field`.
fn has_a_variant_with(part: &Value, field: &str) -> bool {
    // An author's rule may require it too, but does not describe it.
    let is_that_variant = |it: &Value| it["required"] == json!([field]) && it["properties"].get(field).is_some();
    match part {
        Value::Array(choices) => choices.iter().any(|it| is_that_variant(it) || has_a_variant_with(it, field)),
        Value::Object(keywords) => keywords.values().any(|inner| has_a_variant_with(inner, field)),
        _ => false,
    }
}

fn remove_null_fields(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(remove_null_fields);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_null_fields),
        _ => {}
    }
}

fn make_inner_schemas_structural(schema: &mut Map<String, Value>) {
    let required = schema.get("required").and_then(Value::as_array).cloned().unwrap_or_default();
    for (name, property) in schema.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten() {
        *property = structural(property.take());
        // Its schema has no `type`, to which an `Option` could add null.
        let is_an_option = !required.contains(&json!(name)) && property.get("default").is_none();
        if is_an_option && property["x-kubernetes-int-or-string"] == true {
            property["nullable"] = true.into();
        }
    }
    match schema.remove("items") {
        // A tuple.
        Some(Value::Array(_)) => _ = schema.insert("items".into(), json!({PRESERVE: true})),
        Some(item) => _ = schema.insert("items".into(), structural(item)),
        None => {}
    }
    // A map whose keys are numbers. The server cannot check keys.
    if let Some(Value::Object(patterns)) = schema.remove("patternProperties") {
        schema.insert("additionalProperties".into(), patterns.into_values().next().unwrap_or(true.into()));
    }
    match schema.remove("additionalProperties") {
        None | Some(Value::Bool(false)) => {}
        Some(values @ Value::Object(_)) if !schema.contains_key("properties") => {
            schema.insert("additionalProperties".into(), structural(values));
        }
        Some(_) => _ = schema.insert(PRESERVE.into(), true.into()),
    }
}

/// Makes `schema` accept what any of the `choices` does: the variants of an enum, or a type and null.
fn absorb(schema: &mut Map<String, Value>, choices: Vec<Value>) {
    if choices.iter().any(|choice| choice["type"] == "null") {
        schema.insert("nullable".into(), true.into());
    }
    // What is flattened into a struct is an object too, though the `None` of an `Option` has an empty schema.
    let is_a_struct = schema.get("type").is_some_and(|name| name == "object");
    let as_an_object = |mut choice: Value| {
        if is_a_struct && choice == json!({}) {
            choice = json!({"type": "object", "properties": {}});
        } else if is_a_struct && choice.get("anyOf").is_some() {
            choice["type"] = "object".into();
        }
        choice
    };
    let choices = choices.into_iter().filter(|choice| choice["type"] != "null");
    let mut choices = Vec::from_iter(choices.map(as_an_object).map(structural));
    if choices.len() > 1 {
        choices.iter_mut().filter_map(Value::as_object_mut).for_each(|choice| _ = choice.remove("description"));
    }
    let Some(Value::Object(either)) = choices.into_iter().reduce(either) else { return };
    for (keyword, value) in either {
        match (schema.get_mut(&keyword), value) {
            (None, value) => _ = schema.insert(keyword, value),
            // A flattened enum adds its fields to those of its struct.
            (Some(Value::Object(own)), Value::Object(more)) => own.extend(more),
            (Some(Value::Array(own)), Value::Array(more)) => own.extend(more),
            _ => {}
        }
    }
}

/// A schema that accepts what each of two structural ones does.
fn either(one: Value, other: Value) -> Value {
    let types = [one["type"].clone(), other["type"].clone()];
    if types == ["integer", "string"] || types == ["string", "integer"] {
        return json!({"x-kubernetes-int-or-string": true});
    }
    let (Value::Object(one), Value::Object(mut other), true) = (one, other, types[0] == types[1]) else {
        return json!({PRESERVE: true});
    };
    let mut both = Map::new();
    // A map or a struct. The server would drop the keys of the one as fields that the other lacks.
    if one.contains_key("additionalProperties") != other.contains_key("additionalProperties") {
        both.insert(PRESERVE.into(), true.into());
    }
    for (keyword, value) in one {
        let combined = match (keyword.as_str(), value, other.remove(&keyword)) {
            (_, mine, Some(theirs)) if mine == theirs => mine,
            ("enum", Value::Array(mine), Some(Value::Array(theirs))) => [mine, theirs].concat().into(),
            ("required", Value::Array(mine), Some(Value::Array(theirs))) => {
                mine.into_iter().filter(|it| theirs.contains(it)).collect()
            }
            ("items" | "additionalProperties", mine, Some(theirs)) => either(mine, theirs),
            ("properties", Value::Object(mut mine), Some(Value::Object(theirs))) => {
                let mut fields = Map::new();
                for (name, their_field) in theirs {
                    let field = match mine.remove(&name) {
                        Some(my_field) => either(my_field, their_field),
                        None => without_default(their_field),
                    };
                    fields.insert(name, field);
                }
                fields.into_iter().chain(of_one_variant(mine)).collect()
            }
            ("properties", Value::Object(mine), None) => of_one_variant(mine).collect(),
            (PRESERVE | "nullable", mine, None) => mine,
            _ => continue,
        };
        both.extend((combined != json!([])).then_some((keyword, combined)));
    }
    if let Some(Value::Object(theirs)) = other.remove("properties") {
        both.insert("properties".into(), of_one_variant(theirs).collect());
    }
    both.extend([PRESERVE, "nullable"].into_iter().filter_map(|keyword| other.remove_entry(keyword)));
    both.into()
}

fn of_one_variant(fields: Map<String, Value>) -> impl Iterator<Item = (String, Value)> {
    fields.into_iter().map(|(name, field)| (name, without_default(field)))
}

/// The server would add the default of one variant's field to every other variant too. serde fills it in anyway.
fn without_default(mut field: Value) -> Value {
    field.as_object_mut().and_then(|keywords| keywords.remove("default"));
    field
}
