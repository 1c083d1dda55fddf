//! The verbs that concern one object. Mirrors `gentype/type.go`; list and watch are in `reads.rs`.

use std::{
    fmt::{self, Write},
    marker::PhantomData,
    sync::Arc,
};

use http::{
    HeaderValue, Method,
    header::{ACCEPT, CONTENT_TYPE},
};
use serde::Serialize;
use serde_json::Value;

use super::{
    BuiltIn, Client, Collection, DeleteOptions, Error, Patch, Request, Resource, Written,
    patch::APPLY,
    resource::segment,
    wire::{self, Raw, without_values},
};
use crate::{
    Object, ObjectKey,
    selector::{FieldSelector, LabelSelector},
};

pub(super) const JSON: &str = "application/json";
pub(super) const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";

/// A collection of objects on the server, decoded as `K`. Cheap to clone.
///
/// An object is named by an [`ObjectKey`], or by a bare `&str` name in the [`namespace`](Self::namespace) set here.
/// What a write returns is visible at once in every informer for the same API version on the same [`Client`].
pub struct Api<K> {
    client: Client,
    collection: Arc<Collection>,
    shape: PhantomData<fn() -> K>,
}

impl Client {
    /// The verbs for a k8s-openapi type, in all namespaces.
    pub fn api<K: Object + BuiltIn>(&self) -> Api<K> {
        self.api_at(Resource::of::<K>())
    }

    /// The verbs for `resource`, in all namespaces, with its objects decoded as `K`.
    pub fn api_at<K: Object>(&self, resource: Resource) -> Api<K> {
        Api::new(self.clone(), resource)
    }
}

impl<K: Object> Api<K> {
    fn new(client: Client, resource: Resource) -> Self {
        let (labels, fields) = (LabelSelector::everything(), FieldSelector::everything());
        let collection =
            Collection { cluster: client.cluster, resource, namespace: None, labels, fields, managed_fields: false };
        Self { client, collection: Arc::new(collection), shape: PhantomData }
    }

    /// Narrows lists and watches to one namespace, in which bare names are then looked up too. A key or an object
    /// that names another namespace still goes there. An empty name means all of them.
    pub fn namespace(mut self, namespace: &str) -> Self {
        let narrows = !namespace.is_empty() && self.resource().is_namespaced();
        Arc::make_mut(&mut self.collection).namespace = narrows.then(|| namespace.to_owned());
        self
    }

    /// Narrows lists and watches by labels, in place of any label selector that it had.
    pub fn labels(mut self, selector: LabelSelector) -> Self {
        Arc::make_mut(&mut self.collection).labels = selector;
        self
    }

    /// Narrows lists and watches by fields, in place of any field selector that it had.
    pub fn fields(mut self, selector: FieldSelector) -> Self {
        Arc::make_mut(&mut self.collection).fields = selector;
        self
    }

    /// Decodes `metadata.managedFields` too. It is skipped by default: it is half of a typical object, and rarely read.
    pub fn with_managed_fields(mut self) -> Self {
        Arc::make_mut(&mut self.collection).managed_fields = true;
        self
    }

    /// The server checks and answers each write, and stores none. See also [`Client::dry_run`].
    pub fn dry_run(self) -> Self {
        Self { client: self.client.dry_run(), ..self }
    }

    /// The resource that it addresses.
    pub fn resource(&self) -> &Resource {
        &self.collection.resource
    }

    /// The client that it uses.
    pub fn client(&self) -> &Client {
        &self.client
    }

    pub(crate) fn with_client(&self, client: Client) -> Self {
        Self { client, ..self.clone() }
    }

    /// The same objects, decoded as another type.
    pub(crate) fn decoding<Other>(&self) -> Api<Other> {
        Api { client: self.client.clone(), collection: self.collection.clone(), shape: PhantomData }
    }

    pub(crate) fn collection(&self) -> &Collection {
        &self.collection
    }

    /// Reads an object from the server. A controller should rather read its cache.
    pub async fn get(&self, key: impl Into<ObjectKey>) -> Result<K, Error> {
        let request = Self::request(Method::GET, self.object_path(&key.into())?);
        let reply = self.fetch(&request).await?;
        self.decode(&request, &reply)
    }

    /// Creates an object, in the namespace that it names or else in this collection's.
    /// `object` may be a `K` or plain JSON; `apiVersion` and `kind` are filled in.
    pub async fn create(&self, object: &impl Serialize) -> Result<K, Error> {
        let (key, body) = self.complete(object)?;
        let path = self.resource().path(self.namespace_of(&key)?)?;
        self.write(Self::request(Method::POST, path).with_json(JSON, &body)).await
    }

    /// Replaces an object. Every field that `object` lacks is erased, so prefer [`patch`](Self::patch).
    /// An object that was read as its metadata alone lacks all the rest.
    pub async fn update(&self, object: &impl Serialize) -> Result<K, Error> {
        self.put(object, "").await
    }

    /// Replaces an object's status.
    pub async fn update_status(&self, object: &impl Serialize) -> Result<K, Error> {
        self.put(object, "/status").await
    }

    /// Changes an object. Where it has a status subresource, its status is left alone.
    pub async fn patch(&self, key: impl Into<ObjectKey>, patch: &Patch) -> Result<K, Error> {
        self.send_patch(&key.into(), patch, "").await
    }

    /// Changes an object's status.
    pub async fn patch_status(&self, key: impl Into<ObjectKey>, patch: &Patch) -> Result<K, Error> {
        self.send_patch(&key.into(), patch, "/status").await
    }

    /// Deletes an object. If it has finalizers, it is only marked, and stays until they are removed.
    pub async fn delete(&self, key: impl Into<ObjectKey>, options: &DeleteOptions) -> Result<(), Error> {
        let key = key.into();
        let request = Self::request(Method::DELETE, self.object_path(&key)?).with_json(JSON, &options.0);
        let reply = self.fetch(&request).await?;
        // Some resources answer with the object's last state, others with a Status that names it.
        match reply.status().and_then(|status| status.details) {
            Some(details) => {
                let key = ObjectKey::new(self.namespace_of(&key)?.unwrap_or_default(), key.name());
                self.client.announce(self.resource(), &Written::Gone { key, uid: details.uid });
            }
            None => self.announce(&request, reply),
        }
        Ok(())
    }

    /// Like [`delete`](Self::delete), but an object that is gone already is no error. False in that case.
    /// A resource that is not served is an error, since the object may be there in another version.
    pub async fn delete_if_exists(&self, key: impl Into<ObjectKey>, options: &DeleteOptions) -> Result<bool, Error> {
        match self.delete(key, options).await {
            Err(error) if error.is_missing_object() => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    async fn put(&self, object: &impl Serialize, subresource: &str) -> Result<K, Error> {
        let (key, body) = self.complete(object)?;
        self.write(Self::request(Method::PUT, self.object_path(&key)? + subresource).with_json(JSON, &body)).await
    }

    async fn send_patch(&self, key: &ObjectKey, patch: &Patch, subresource: &str) -> Result<K, Error> {
        let query = [("fieldManager", patch.field_manager.as_str()), ("force", if patch.force { "true" } else { "" })];
        let target = with_query(self.object_path(key)? + subresource, &query);
        let mut whole = (patch.content_type == APPLY).then(|| self.complete(&patch.body)).transpose()?;
        // The server creates a missing object whatever version an apply names. Only a UID stops that.
        if let Some(Value::Object(metadata)) = whole.as_mut().and_then(|(_, whole)| whole.get_mut("metadata"))
            && subresource.is_empty()
            && !patch.uid.is_empty()
        {
            metadata.insert("uid".into(), patch.uid.as_str().into());
        }
        let body = whole.as_ref().map_or(&patch.body, |(_, whole)| whole);
        self.write(Self::request(Method::PATCH, target).with_json(patch.content_type, body)).await
    }

    async fn write(&self, request: Request) -> Result<K, Error> {
        let reply = self.fetch(&request).await?;
        // Some kinds, such as Binding, are never stored, and their creation is answered with a Status.
        if request.method == Method::POST && reply.status().is_some() {
            return self.decode(&request, &Raw::json(request.body.clone()));
        }
        let object = self.decode(&request, &reply);
        self.announce(&request, reply);
        object
    }

    fn announce(&self, request: &Request, raw: Raw) {
        let Some(fate) = raw.fate() else { return };
        let key = ObjectKey::new(&fate.namespace, &fate.name);
        // An object also ends when its last finalizer is taken off.
        let gone = match fate.deletion_timestamp {
            Some(_) => fate.finalizers.is_empty() && fate.deletion_grace_period_seconds == Some(0),
            // A Pod that is gone has a timestamp. One without is what the server read before another deletion overtook ours.
            None => {
                request.method == Method::DELETE && (self.resource().group(), self.resource().kind()) != ("", "Pod")
            }
        };
        let written = match fate.resource_version.parse() {
            _ if gone => Written::Gone { key, uid: fate.uid },
            Ok(version) => Written::Object { key, version, raw },
            Err(_) => return,
        };
        self.client.announce(self.resource(), &written);
    }

    pub(super) async fn fetch(&self, request: &Request) -> Result<Raw, Error> {
        let response = self.client.send(request.clone()).await?;
        let reply = Raw::json(response.bytes(wire::MAX_OBJECT_BYTES).await.map_err(|cause| request.broke(cause))?);
        match reply.status() {
            Some(status) if status.status != "Success" => Err(request.refused(status)),
            _ => Ok(reply),
        }
    }

    fn decode(&self, request: &Request, reply: &Raw) -> Result<K, Error> {
        reply.decode(self.collection.managed_fields).map_err(|cause| request.undecodable(self.fit_to_tell(cause)))
    }

    /// Why an object does not decode. That may quote a value, and will be in logs and Events.
    pub(super) fn fit_to_tell(&self, cause: String) -> String {
        let is_secret = (self.resource().group(), self.resource().plural()) == ("", "secrets");
        if is_secret { without_values(cause) } else { cause }
    }

    fn request(method: Method, path: String) -> Request {
        // The reply to a write goes into every cache of this resource, so it must be the whole object.
        let accept = if K::METADATA_ONLY && method == Method::GET { METADATA } else { JSON };
        Request::new(method, path).accepting(accept)
    }

    /// `object` as JSON that says what it is, and its key.
    fn complete(&self, object: &impl Serialize) -> Result<(ObjectKey, Value), Error> {
        let mut body = serde_json::to_value(object).map_err(|error| Error::Invalid(error.to_string()))?;
        let fields = body.as_object_mut().ok_or_else(|| Error::Invalid("the body is not a JSON object".into()))?;
        fields.entry("apiVersion").or_insert_with(|| self.resource().api_version().into());
        fields.entry("kind").or_insert_with(|| self.resource().kind().into());
        let text = |field: &str| body["metadata"][field].as_str().unwrap_or_default();
        if !text("namespace").is_empty() {
            segment("namespace", text("namespace"))?;
        }
        Ok((ObjectKey::new(text("namespace"), text("name")), body))
    }

    fn namespace_of<'a>(&'a self, key: &'a ObjectKey) -> Result<Option<&'a str>, Error> {
        match key.namespace().or(self.collection.namespace.as_deref()) {
            _ if !self.resource().is_namespaced() => Ok(None),
            None => Err(Error::Invalid(format!(
                "{} live in namespaces, and the bare name {key:?} has none; use `ObjectKey::new` or `Api::namespace`",
                self.resource()
            ))),
            namespace => Ok(namespace),
        }
    }

    pub(super) fn object_path(&self, key: &ObjectKey) -> Result<String, Error> {
        Ok(format!("{}/{}", self.resource().path(self.namespace_of(key)?)?, segment("name", key.name())?))
    }
}

/// Appends the parameters that are not empty.
pub(super) fn with_query(path: String, parameters: &[(&str, &str)]) -> String {
    let given = parameters.iter().filter(|(_, value)| !value.is_empty());
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
    if query.is_empty() { path } else { format!("{path}?{query}") }
}

/// The server reads an apply as YAML, which forbids some characters that JSON allows, and takes some for line breaks.
fn safe_as_yaml(json: &str) -> String {
    let mut safe = String::with_capacity(json.len());
    for character in json.chars() {
        match character {
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
                _ = write!(safe, "\\u{:04x}", u32::from(character));
            }
            _ => safe.push(character),
        }
    }
    safe
}

impl Request {
    pub(super) fn accepting(mut self, media_types: &'static str) -> Self {
        self.headers.insert(ACCEPT, HeaderValue::from_static(media_types));
        self
    }

    pub(crate) fn with_json(mut self, content_type: &'static str, body: &Value) -> Self {
        self.headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        let text = body.to_string();
        self.body = if content_type == APPLY { safe_as_yaml(&text) } else { text }.into();
        self
    }
}

impl<K> Clone for Api<K> {
    fn clone(&self) -> Self {
        Self { client: self.client.clone(), collection: self.collection.clone(), shape: PhantomData }
    }
}

impl<K> fmt::Debug for Api<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Api({})", self.collection)
    }
}
