//! Finding a cluster, and clusters that misbehave. Each server here is a stand-in on loopback.
#![cfg(test)]

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tempfile::TempDir;

/// A home folder, and no other way to a cluster.
struct Home(TempDir);

impl Home {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// A kubeconfig whose file, context and namespace are all called `name`.
    fn with(self, name: &str, server: &TcpListener) -> Self {
        let config = json!({
            "current-context": name,
            "contexts": [{"name": name, "context": {"cluster": name, "namespace": name}}],
            "clusters": [{"name": name, "cluster": {"server": format!("http://{}", server.local_addr().unwrap())}}],
        });
        fs::write(self.0.path().join(name), config.to_string()).unwrap();
        self
    }

    #[track_caller]
    fn prints(&self, kubeconfig: &str, words: &str, code: i32, expected: &str) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_gpuquota"));
        command.env_clear().env("HOME", self.0.path()).env("KUBECONFIG", kubeconfig);
        let output = command.current_dir(&self.0).args(words.split(' ')).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(output.status.code() == Some(code) && text.contains(expected), "{words}: {text}");
        assert!(!text.contains('\x1b'), "{text:?}");
    }
}

fn listen() -> TcpListener {
    TcpListener::bind("127.0.0.1:0").unwrap()
}

/// `answer` is given each request's first line.
fn serve(answer: fn(&str) -> Value) -> TcpListener {
    let listener = listen();
    let accepting = listener.try_clone().unwrap();
    thread::spawn(move || {
        for mut stream in accepting.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let body = answer(&head[0]);
            let code = body["code"].as_u64().unwrap_or(200);
            write!(stream, "HTTP/1.1 {code} -\r\nConnection: close\r\n\r\n{body}").unwrap();
        }
    });
    listener
}

fn failure(code: u16, message: &str) -> Value {
    json!({"kind": "Status", "status": "Failure", "code": code, "message": message})
}

#[test]
fn kubeconfigs_merge_as_in_kubectl() {
    let server = serve(|request| failure(403, request));
    let home = Home::new().with("one", &server).with("two", &server);
    home.prints("missing:one:two", "top", 1, "/namespaces/one/pods");
    home.prints("one:two", "--context two top", 1, "/namespaces/two/pods");
    home.prints("one", "top --kubeconfig two -n mine", 1, "/namespaces/mine/pods");
    home.prints("one", "top --context two", 1, "no context \"two\"");
    home.prints("one", "top --kubeconfig missing", 1, "missing");
    home.prints("one", "top -n a/b", 1, "not a namespace's name");
    home.prints("", "top", 1, "no cluster is configured");
    home.prints("one:two", "__complete top --context t", 0, "two\n:4\n");
    home.prints("", "completion zsh", 0, "#compdef gpuquota");
}

#[test]
fn a_proxy_is_used_unless_no_proxy_names_the_cluster() {
    let (cluster, proxy) = (serve(|_| failure(403, "direct")), serve(|_| failure(407, "")));
    let home = Home::new().with("one", &cluster);
    let reaches_the_cluster_directly = |no_proxy| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_gpuquota"));
        command.env_clear().env("KUBECONFIG", home.0.path().join("one")).env("NO_PROXY", no_proxy);
        command.env("HTTPS_PROXY", format!("http://{}", proxy.local_addr().unwrap()));
        String::from_utf8(command.arg("top").output().unwrap().stderr).unwrap().contains("direct")
    };
    assert!(reaches_the_cluster_directly("127.0.0.1"));
    assert!(!reaches_the_cluster_directly("elsewhere"));
}

#[test]
fn each_way_of_failing_is_named() {
    let silent = listen();
    let home = Home::new().with("silent", &silent);
    home.prints("silent", "top --request-timeout 1", 1, "gave no answer in 1s");

    let home = home.with("expired", &serve(|_| failure(401, "Unauthorized")));
    home.prints("expired", "doctor", 1, "log in again");
    let home = home.with("noisy", &serve(|_| failure(500, "a\x1b[2J\nb")));
    home.prints("noisy", "nodes", 1, "a\u{fffd}[2J b");

    let empty = |request: &str| match request.contains("/pods?") {
        true => json!({"metadata": {}, "items": []}),
        false => failure(404, "not found"),
    };
    let home = home.with("bare", &serve(empty));
    for command in ["top", "nodes", "recommend"] {
        home.prints("bare", command, 1, "gpuquota is not installed");
    }
}

#[test]
fn a_long_list_is_read_in_pages() {
    let server = serve(|request| {
        let (name, next) = match (request.contains("limit=500"), request.contains("continue=more"))
        {
            (false, _) => return failure(400, "too many"),
            (true, false) => ("first", "more"),
            (true, true) => ("second", ""),
        };
        let container =
            json!({"name": "main", "resources": {"limits": {"gpuquota.io/memory": "1Gi"}}});
        let pod = json!({"metadata": {"name": name}, "spec": {"containers": [container]}});
        json!({"metadata": {"continue": next}, "items": [pod]})
    });
    Home::new().with("paged", &server).prints("paged", "top --no-headers", 0, "Pending\nsecond");
}

#[test]
fn a_watch_shows_a_pod_that_has_become_idle_for_long_enough_while_nothing_changed() {
    let server = serve(|request| {
        if request.contains("watch=true") {
            // Silence, and in the end a refusal so that a failing test ends too.
            thread::sleep(Duration::from_mins(2));
            return failure(403, "no more");
        }
        let message = format!("container=main used=0 idle-since={}", Timestamp::now());
        let container =
            json!({"name": "main", "resources": {"limits": {"gpuquota.io/memory": "1Gi"}}});
        let pod = json!({
            "metadata": {"name": "sleeper"},
            "spec": {"containers": [container]},
            "status": {"conditions": [{"type": "gpuquota.io/Memory", "status": "True", "message": message}]},
        });
        json!({"metadata": {"resourceVersion": "1"}, "items": [pod]})
    });
    let home = Home::new().with("quiet", &server);
    let mut command = Command::new(env!("CARGO_BIN_EXE_gpuquota"));
    command.env_clear().env("KUBECONFIG", home.0.path().join("quiet")).stdout(Stdio::piped());
    let mut watch = command.args(["top", "--watch", "--idle", "5s"]).spawn().unwrap();
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines().map_while(Result::ok);
    let was_shown = lines.any(|line| line.starts_with("sleeper "));
    watch.kill().unwrap();
    watch.wait().unwrap();
    assert!(was_shown);
}
