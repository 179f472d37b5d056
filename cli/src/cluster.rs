//! Reaching a cluster as kubectl does.

use std::{env, future::Future, path::PathBuf, time::Duration};

use anyhow::{Context, anyhow, bail};
use gpuquota_daemon::{
    errors::answer,
    list::{PAGE_SIZE, Pager},
};
use kube::{
    Api, Client, Config, Resource,
    api::ListParams,
    config::{KubeConfigOptions, Kubeconfig},
};
use serde::de::DeserializeOwned;

use crate::page::clean;

/// kubectl's flags for choosing a cluster, an identity and a namespace.
#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Connection")]
pub(crate) struct Connection {
    /// The namespace to use [default: the namespace of the kubeconfig context]
    #[arg(short, long)]
    pub namespace: Option<String>,
    /// The kubeconfig file to use [default: the files in KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use [default: the current context]
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
    /// The kubeconfig cluster to use, instead of the one that the context names
    #[arg(long, value_name = "NAME")]
    pub cluster: Option<String>,
    /// The kubeconfig user to use, instead of the one that the context names
    #[arg(long, value_name = "NAME")]
    pub user: Option<String>,
    /// A user to impersonate
    #[arg(long = "as", value_name = "USER")]
    pub as_user: Option<String>,
    /// A group to impersonate; may be repeated
    #[arg(long, value_name = "GROUP", requires = "as_user")]
    pub as_group: Vec<String>,
    /// How long to wait for each request to the API server; 0 means no timeout
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration)]
    pub request_timeout: Duration,
}

/// A client, and where it works.
pub(crate) struct Cluster {
    pub client: Client,
    /// From `-n`, or else the context, or else the pod that this runs in.
    pub namespace: String,
    server: String,
    timeout: Option<Duration>,
}

/// A plain number is seconds, as in kubectl's `--request-timeout`.
pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    let parsed = text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text));
    let parsed = parsed.map_err(|_| "write a number and a unit, such as 30s or 2m")?;
    // Timers overflow on far larger ones.
    Ok(parsed.min(Duration::from_hours(24 * 365)))
}

impl Connection {
    /// Sends no request.
    pub(crate) async fn open(&self) -> anyhow::Result<Cluster> {
        self.open_with(self.config().await?)
    }

    /// For evictions, where a 429 is a disruption budget's answer.
    pub(crate) async fn open_without_retries(&self) -> anyhow::Result<Cluster> {
        let mut config = self.config().await?;
        config.default_retry = false;
        self.open_with(config)
    }

    fn open_with(&self, mut config: Config) -> anyhow::Result<Cluster> {
        let timeout = Some(self.request_timeout).filter(|timeout| !timeout.is_zero());
        // For requests made without `Cluster::ask`, whose own limit must come first.
        let backstop = timeout.map(|timeout| timeout * 2);
        (config.connect_timeout, config.read_timeout) = (backstop, backstop);
        if let Some(user) = &self.as_user {
            config.auth_info.impersonate = Some(user.clone());
            config.auth_info.impersonate_groups = Some(self.as_group.clone());
        }
        let namespace = self.namespace.clone().filter(|name| !name.is_empty());
        let namespace = namespace.unwrap_or_else(|| config.default_namespace.clone());
        check_name("namespace", &namespace)?;
        let server = config.cluster_url.to_string();
        let client = Client::try_from(config)
            .map_err(|error| anyhow!("cannot make a client for {server}: {error}"))?;
        Ok(Cluster { client, namespace, server, timeout })
    }

    async fn config(&self) -> anyhow::Result<Config> {
        let kubeconfig = self.read_kubeconfig()?;
        let context = self.context.clone().filter(|name| !name.is_empty());
        let Some(context) = context.or_else(|| kubeconfig.current_context.clone()) else {
            if !kubeconfig.contexts.is_empty() {
                bail!("the kubeconfig has no current context: choose one with --context");
            }
            return Config::incluster().ok().context(
                "no cluster is configured: set KUBECONFIG, or give --kubeconfig, or run in a pod",
            );
        };
        if kubeconfig.contexts.iter().all(|known| known.name != context) {
            bail!("the kubeconfig has no context {context:?}: see `kubectl config get-contexts`");
        }
        let (cluster, user) = (self.cluster.clone(), self.user.clone());
        let options = KubeConfigOptions { context: Some(context), cluster, user };
        let config = Config::from_custom_kubeconfig(kubeconfig, &options).await;
        config.map_err(|error| anyhow!("cannot use the kubeconfig: {error}"))
    }

    /// The first file to set something wins. A missing one is a fault only after `--kubeconfig`.
    pub(crate) fn read_kubeconfig(&self) -> anyhow::Result<Kubeconfig> {
        let listed = env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
        let mut paths: Vec<_> = match listed {
            Some(list) => env::split_paths(&list).collect(),
            None => env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
        };
        paths.retain(|path| path.exists());
        let paths = self.kubeconfig.clone().map_or(paths, |path| vec![path]);
        paths.iter().try_fold(Kubeconfig::default(), |merged, path| {
            let merged = Kubeconfig::read_from(path).and_then(|mut next| {
                next.current_context.take_if(|name| name.is_empty());
                merged.merge(next)
            });
            // The parser goes on to quote the file, which holds credentials.
            merged.map_err(|error| {
                anyhow!("{}: {}", path.display(), error.to_string().lines().next().unwrap_or(""))
            })
        })
    }
}

/// Names become part of a URL, so one that Kubernetes would refuse is never sent.
pub(crate) fn check_name(kind: &str, name: &str) -> anyhow::Result<()> {
    let allowed = |letter: char| matches!(letter, 'a'..='z' | '0'..='9' | '-' | '.');
    anyhow::ensure!(
        name.len() <= 253 && name.starts_with(char::is_alphanumeric) && name.chars().all(allowed),
        "{name:?} is not a {kind}'s name: those have lower-case letters, digits, '-' and '.'"
    );
    Ok(())
}

/// Why a request gave no result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Failure {
    /// The HTTP status, or `None` where the server gave no answer.
    pub code: Option<u16>,
    pub message: String,
}

impl Failure {
    pub(crate) fn is_forbidden(&self) -> bool {
        self.code == Some(403)
    }

    pub(crate) fn is_not_found(&self) -> bool {
        self.code == Some(404)
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}

impl Cluster {
    /// Bounds a request's time, retries included, and words its failure for a person.
    pub(crate) async fn ask<T>(
        &self,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, Failure> {
        let server = &self.server;
        let outcome = match self.timeout {
            None => request.await,
            Some(limit) => tokio::time::timeout(limit, request).await.map_err(|_| {
                let limit = humantime::format_duration(limit);
                let message = format!("{server} gave no answer in {limit}: see --request-timeout");
                Failure { code: None, message }
            })?,
        };
        outcome.map_err(|error| match answer(&error) {
            Some(status) => {
                let message = match status.code {
                    401 => format!("{server} does not accept your credentials: log in again"),
                    _ => clean(status.message.trim()),
                };
                Failure { code: Some(status.code), message }
            }
            None => {
                let cause = anyhow::Error::from(error).root_cause().to_string();
                Failure { code: None, message: format!("cannot reach {server}: {cause}") }
            }
        })
    }

    /// Lists page by page, and holds only what `keep` makes of each object.
    pub(crate) async fn list<K, T>(
        &self,
        api: &Api<K>,
        params: ListParams,
        mut keep: impl FnMut(K) -> Option<T>,
    ) -> Result<Vec<T>, Failure>
    where
        K: Clone + Resource + DeserializeOwned,
    {
        let (collection, mut kept) = (api.clone().into(), Vec::new());
        let mut pager = Pager::new(&collection, params.limit(PAGE_SIZE));
        while let Some(object) = self.ask(pager.next()).await? {
            kept.extend(keep(object));
        }
        Ok(kept)
    }
}
