//! Requests to the API server, with the answer read as any type, such as a few of an object's fields.
//!
//! kube's `Api` would compile its client, and the whole object's serde code, for each kind and verb.

use std::pin::Pin;

use futures::{AsyncBufRead, FutureExt, future::BoxFuture};
use kube::{
    Api, Client, Resource,
    api::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, WatchParams},
    core::{Request, request},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

type Built = Result<http::Request<Vec<u8>>, request::Error>;
pub(crate) type Body = Pin<Box<dyn AsyncBufRead + Send>>;

/// The objects of one kind, in one namespace or in all.
pub struct Collection {
    client: Client,
    request: Request,
    is_metadata_only: bool,
}

impl<K: Resource> From<Api<K>> for Collection {
    fn from(api: Api<K>) -> Self {
        let request = Request::new(api.resource_url());
        Self { client: api.into_client(), request, is_metadata_only: K::metadata_api() }
    }
}

impl Collection {
    pub fn of<K: Resource<DynamicType = ()>>(client: &Client, namespace: Option<&str>) -> Self {
        let request = Request::new(K::url_path(&(), namespace));
        Self { client: client.clone(), request, is_metadata_only: K::metadata_api() }
    }

    pub fn path(&self) -> &str {
        &self.request.url_path
    }

    pub fn get(&self, name: &str) -> Answer {
        self.send(self.request.get(name, &GetParams::default()))
    }

    /// `None` where there is no such object.
    pub async fn find<T: DeserializeOwned>(&self, name: &str) -> kube::Result<Option<T>> {
        found(self.get(name).await)?.map(|object| object.read()).transpose()
    }

    pub fn patch(&self, name: &str, params: &PatchParams, patch: Patch<Value>) -> Answer {
        self.send(self.request.patch(name, params, &patch))
    }

    pub fn patch_status(&self, name: &str, params: &PatchParams, patch: Patch<Value>) -> Answer {
        self.send(self.request.patch_subresource("status", name, params, &patch))
    }

    pub fn create(&self, object: &Value) -> Answer {
        self.send(self.request.create(&PostParams::default(), object.to_string().into()))
    }

    pub fn replace(&self, name: &str, object: &Value) -> Answer {
        self.send(self.request.replace(name, &PostParams::default(), object.to_string().into()))
    }

    pub fn delete(&self, name: &str, params: &DeleteParams) -> Answer {
        self.send(self.request.delete(name, params))
    }

    pub fn create_subresource(&self, subresource: &str, name: &str, object: &Value) -> Answer {
        let body = object.to_string().into();
        self.send(self.request.create_subresource(subresource, name, &PostParams::default(), body))
    }

    /// In a collection of pods. A later pod of the same name is never evicted in its place.
    pub fn evict(&self, name: &str, uid: &str, is_dry_run: bool) -> Answer {
        let dry_run = Vec::from_iter(is_dry_run.then_some("All"));
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": name},
            "deleteOptions": {"preconditions": {"uid": uid}, "dryRun": dry_run},
        });
        self.create_subresource("eviction", name, &eviction)
    }

    pub(crate) async fn open_page(&self, params: &ListParams) -> kube::Result<Body> {
        let list = if self.is_metadata_only { Request::list_metadata } else { Request::list };
        self.open(list(&self.request, params)).await
    }

    pub(crate) async fn open_watch(&self, params: &WatchParams, from: &str) -> kube::Result<Body> {
        let watch = if self.is_metadata_only { Request::watch_metadata } else { Request::watch };
        self.open(watch(&self.request, params, from)).await
    }

    async fn open(&self, request: Built) -> kube::Result<Body> {
        Ok(Box::pin(self.client.request_stream(request.map_err(kube::Error::BuildRequest)?).await?))
    }

    fn send(&self, request: Built) -> Answer {
        let client = self.client.clone();
        async move { client.request_text(request.map_err(kube::Error::BuildRequest)?).await.map(Json) }
            .boxed()
    }
}

pub type Answer = BoxFuture<'static, kube::Result<Json>>;

/// For a request whose object may be gone, which then gives `None`.
pub fn found<T>(answer: kube::Result<T>) -> kube::Result<Option<T>> {
    match answer {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(None),
        answer => answer.map(Some),
    }
}

/// An answer that costs nothing more unless it is read.
pub struct Json(String);

impl Json {
    pub fn read<T: DeserializeOwned>(&self) -> kube::Result<T> {
        parse(self.0.as_bytes())
    }
}

pub(crate) fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> kube::Result<T> {
    serde_json::from_slice(json).map_err(kube::Error::SerdeError)
}
