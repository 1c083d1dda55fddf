//! Which objects a read covers, in what shape, and lists with their pages.

use std::{borrow::Cow, collections::BTreeMap};

use http::header::ACCEPT;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Refusal, Storage,
    fields::{header, meta, number},
    kinds::Traits,
    selectable::{unset_value, value_in},
    store::Serialized,
};
use crate::{
    ObjectKey,
    client::{Request, Resource},
    selector::{FieldSelector, LabelSelector},
};

/// How much of an object is sent.
#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Whole,
    Metadata,
}

impl Shape {
    pub fn asked_for(request: &Request) -> Self {
        if header(request, ACCEPT).contains("as=PartialObjectMetadata") { Self::Metadata } else { Self::Whole }
    }

    pub fn render(self, object: &Serialized) -> Cow<'_, str> {
        if self == Self::Whole || object.value["kind"] == "Status" {
            return Cow::Borrowed(&object.json);
        }
        let metadata = &object.value["metadata"];
        json!({"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata", "metadata": metadata})
            .to_string()
            .into()
    }
}

/// The objects that a list or a watch asks for.
pub struct Selection {
    pub resource: Resource,
    pub shape: Shape,
    namespace: String,
    labels: LabelSelector,
    fields: FieldSelector,
    /// The fields that it names, each with what it counts as where it is missing.
    unset: Vec<(String, &'static str)>,
}

impl Selection {
    pub fn new(resource: Resource, traits: &Traits, namespace: &str, request: &Request) -> Result<Self, Refusal> {
        let labels = request.query("labelSelector").unwrap_or_default().parse().map_err(Refusal::bad_request)?;
        let fields: FieldSelector =
            request.query("fieldSelector").unwrap_or_default().parse().map_err(Refusal::bad_request)?;
        let unset = fields.fields().map(|field| Ok((field.to_owned(), unset_value(&resource, traits, field)?)));
        let unset = unset.collect::<Result<_, Refusal>>()?;
        Ok(Self { resource, shape: Shape::asked_for(request), namespace: namespace.to_owned(), labels, fields, unset })
    }

    pub fn covers(&self, object: &Value) -> bool {
        let labels = || Deserialize::deserialize(&object["metadata"]["labels"]).ok();
        let values = BTreeMap::from_iter(
            self.unset
                .iter()
                .map(|(field, unset)| (&**field, value_in(object, field).unwrap_or_else(|| (*unset).into()))),
        );
        (self.namespace.is_empty() || meta(object, "namespace") == self.namespace)
            && (self.labels.is_everything() || self.labels.matches(labels().as_ref()))
            && self.fields.matches(|field| values.get(field).map(String::as_str))
    }
}

impl Storage {
    pub fn list(&self, selection: &Selection, request: &Request) -> Result<String, Refusal> {
        let rule = request.query("resourceVersionMatch");
        let (asked, limit) = (number(request, "resourceVersion")?, number(request, "limit")?);
        let (version, after) = match request.query("continue") {
            Some(token) => {
                parse_token(&token).ok_or_else(|| Refusal::bad_request("the continue token is not valid"))?
            }
            // Pages at a given version are of exactly that version, unless the request says otherwise.
            None if asked > 0 && rule.map_or(limit > 0, |rule| rule == "Exact") => (asked, ObjectKey::first()),
            None => (self.version.max(asked), ObjectKey::first()),
        };
        if version > self.version {
            return Err(Refusal::too_new(version));
        } else if version < self.compacted {
            return Err(Refusal::expired(version));
        }
        // The real server answers version 0 from its cache, all at once.
        let unpaged = limit == 0 || request.query("resourceVersion").is_some_and(|version| version == "0");
        let limit = if unpaged { usize::MAX } else { limit.try_into().unwrap_or(usize::MAX) };

        // One more shows whether there is another page.
        let (table, count) = (self.table(&selection.resource)?, limit.saturating_add(1));
        let mut rest = table.snapshot(version, &after, count, |object| selection.covers(&object.value)).into_iter();
        let page: Vec<_> = rest.by_ref().take(limit).collect();
        let mut metadata = json!({"resourceVersion": version.to_string()});
        if let (Some((last, _)), Some(_)) = (page.last(), rest.next()) {
            metadata["continue"] = format!("{version}:{last}").into();
        }
        let (api_version, kind) = selection.type_names();
        let (api_version, kind) = (json!(api_version), json!(format!("{kind}List")));
        let items = page.iter().map(|(_, object)| selection.shape.render(object)).collect::<Vec<_>>().join(",");
        Ok(format!(r#"{{"kind":{kind},"apiVersion":{api_version},"metadata":{metadata},"items":[{items}]}}"#))
    }
}

impl Selection {
    fn type_names(&self) -> (&str, &str) {
        match self.shape {
            Shape::Whole => (self.resource.api_version(), self.resource.kind()),
            Shape::Metadata => ("meta.k8s.io/v1", "PartialObjectMetadata"),
        }
    }
}

/// The version of the snapshot, and the last key that was sent.
fn parse_token(token: &str) -> Option<(u64, ObjectKey)> {
    let (version, key) = token.split_once(':')?;
    Some((version.parse().ok()?, key.parse().ok()?))
}
