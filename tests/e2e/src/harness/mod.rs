//! Drives the cluster whose `env` file has been sourced.

pub(crate) mod cluster;
mod command;
pub(crate) mod integral;
mod manifests;
pub(crate) mod node_files;
mod space;
mod team;

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

pub(crate) use command::{Run, kubectl, run};
pub(crate) use manifests::{URGENT, add_urgent_class, container, pod, urgent, with};
use serde_json::Value;
pub(crate) use space::Space;
pub(crate) use team::Team;

/// Long enough for a loaded machine. No test measures speed with it.
const TIMEOUT: Duration = Duration::from_secs(240);

/// Does this when it is dropped, so that a failed run leaves the cluster whole.
pub(crate) struct Remedy<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for Remedy<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// Waits until `observe` gives something that `accept` likes, and shows the last one if it never does.
#[track_caller]
pub(crate) fn wait_for<T: std::fmt::Debug>(
    mut observe: impl FnMut() -> T,
    accept: impl Fn(&T) -> bool,
) -> T {
    let start = Instant::now();
    loop {
        let seen = observe();
        if accept(&seen) {
            return seen;
        }
        assert!(start.elapsed() < TIMEOUT, "gave up waiting; last seen: {seen:#?}");
        sleep(Duration::from_millis(300));
    }
}

/// Waits until the text from `observe` has `expected` in it.
#[track_caller]
pub(crate) fn wait_for_text(expected: &str, observe: impl FnMut() -> String) -> String {
    wait_for(observe, |text| text.contains(expected))
}

/// Waits until the status of the object from `observe` has these fields.
#[track_caller]
fn wait_status(observe: impl FnMut() -> Value, expected: &Value) -> Value {
    let fields = expected.as_object().unwrap();
    wait_for(observe, |object| {
        fields.iter().all(|(field, value)| object["status"][field] == *value)
    })
}

#[track_caller]
pub(crate) fn assert_has(text: &str, expected: &str) {
    assert!(text.contains(expected), "expected {expected:?} in:\n{text}");
}

/// The items of a JSON array; none where it is absent.
pub(crate) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// An object's condition as `STATUS REASON: MESSAGE`, or nothing.
pub(crate) fn condition(object: &Value, kind: &str) -> String {
    let found = items(&object["status"]["conditions"]).iter().find(|one| one["type"] == kind);
    found.map_or_else(String::new, |one| {
        format!("{} {}: {}", text(&one["status"]), text(&one["reason"]), text(&one["message"]))
    })
}
