//! On the objects that each release stored, the plugin's JSON has all that that release's plugin
//! printed. `make release-fixtures` records both. The API server is a stand-in on loopback.
#![cfg(test)]

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::{SocketAddr, TcpListener},
    path::{Path, PathBuf},
    process::Command,
    thread,
};

use serde_json::{Value, json};

/// Sentences for people, and what goes by the clock. These need only keep their type.
const MAY_CHANGE: [&str; 5] = ["cause", "fixes", "observedSeconds", "waitedSeconds", "flags"];

fn read(release: &Path, name: &str) -> Vec<Value> {
    serde_json::from_slice(&fs::read(release.join(format!("{name}.json"))).unwrap()).unwrap()
}

fn answer(release: &Path, target: &str) -> Value {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let query = query.replace("%3D", "=");
    let selector = query.split('&').find_map(|pair| pair.strip_prefix("fieldSelector="));
    let is_selected = |object: &Value| {
        selector.and_then(|selector| selector.split_once('=')).is_none_or(|(field, wanted)| {
            field.split('.').fold(object, |place, step| &place[step]) == wanted
        })
    };
    match path.rsplit('/').collect::<Vec<_>>()[..] {
        ["v1alpha1", ..] => {
            let resource = |name| json!({"name": name, "singularName": "", "kind": "", "namespaced": false, "verbs": []});
            let resources = ["gpumemoryquotas", "gpunodes"].map(resource);
            json!({"groupVersion": "gpuquota.io/v1alpha1", "resources": resources})
        }
        [kind, ..] if release.join(format!("{kind}.json")).exists() => {
            let items: Vec<_> = read(release, kind).into_iter().filter(is_selected).collect();
            json!({"metadata": {}, "items": items})
        }
        [name, "pods", ..] => {
            read(release, "pods").into_iter().find(|pod| pod["metadata"]["name"] == name).unwrap()
        }
        _ => json!({"kind": "Status", "status": "Failure", "code": 403, "message": "not recorded"}),
    }
}

fn serve(release: PathBuf) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let body = answer(&release, head[0].split(' ').nth(1).unwrap());
            let code = body["code"].as_u64().unwrap_or(200);
            write!(stream, "HTTP/1.1 {code} -\r\nConnection: close\r\n\r\n{body}").unwrap();
        }
    });
    address
}

/// Fields may be added.
fn assert_keeps(now: &Value, then: &Value, place: &str) {
    match then {
        Value::Object(fields) => {
            for (name, then) in fields {
                let place = format!("{place}.{name}");
                let now = now.get(name).unwrap_or_else(|| panic!("{place} is gone"));
                if MAY_CHANGE.contains(&&**name) {
                    assert_eq!(
                        std::mem::discriminant(now),
                        std::mem::discriminant(then),
                        "{place}"
                    );
                } else {
                    assert_keeps(now, then, &place);
                }
            }
        }
        Value::Array(items) => {
            assert_eq!(now.as_array().map(Vec::len), Some(items.len()), "{place}: {now}");
            for (index, then) in items.iter().enumerate() {
                assert_keeps(&now[index], then, &format!("{place}[{index}]"));
            }
        }
        _ => assert_eq!(now, then, "{place}"),
    }
}

#[test]
fn json_output_keeps_every_field_and_figure() {
    let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/upgrade/fixtures");
    let mut compared = 0;
    for release in fs::read_dir(fixtures).unwrap().map(|entry| entry.unwrap().path()) {
        let home = tempfile::tempdir().unwrap();
        let config = json!({
            "current-context": "old",
            "contexts": [{"name": "old", "context": {"cluster": "old"}}],
            "clusters": [{"name": "old", "cluster": {"server": format!("http://{}", serve(release.clone()))}}],
        });
        fs::write(home.path().join("config"), config.to_string()).unwrap();
        for recorded in read(&release, "plugin") {
            let arguments = recorded["arguments"].as_str().unwrap();
            let mut command = Command::new(env!("CARGO_BIN_EXE_gpuquota"));
            command
                .env_clear()
                .env("HOME", home.path())
                .env("KUBECONFIG", home.path().join("config"));
            let output = command.args(arguments.split(' ')).output().unwrap();
            let errors = String::from_utf8_lossy(&output.stderr);
            assert!(output.status.success(), "{arguments}: {errors}");
            let now = serde_json::from_slice(&output.stdout).unwrap();
            assert_keeps(&now, &recorded["output"], &format!("`{arguments}`: "));
            compared += 1;
        }
    }
    assert!(compared > 0);
}
