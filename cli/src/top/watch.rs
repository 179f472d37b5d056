//! `gpuquota top --watch`.

use std::{collections::BTreeMap, mem, pin::pin, process::ExitCode, time::Duration};

use anyhow::{Context, bail};
use futures::StreamExt;
use gpuquota_daemon::{
    errors::{answer, brief},
    watch::Key,
};
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::{
    WatchStreamExt,
    watcher::{self, Event},
};
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::view::{Args, KIND};
use crate::{
    cluster::Connection,
    output::{print, remark},
    page::{Page, Screen, clean, plain},
    usage::Usage,
};

const FRAME: Duration = Duration::from_millis(500);
/// Idle times grow while no pod changes.
const REFRESH: Duration = Duration::from_secs(10);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

/// Ends only with an error: a refusal, or a closed pipe.
pub(super) async fn follow(args: &Args, when_empty: &str) -> anyhow::Result<ExitCode> {
    // A watch is silent for as long as nothing changes.
    let patient = Connection { request_timeout: Duration::ZERO, ..args.connection.clone() };
    let api = args.selection.api::<Pod>(&patient.open().await?);
    let config = watcher::Config {
        label_selector: args.selection.selector.clone(),
        field_selector: args.pod.as_ref().map(|name| format!("metadata.name={name}")),
        ..watcher::Config::default()
    };
    let mut events = pin!(watcher::watcher(api, config).default_backoff());
    let mut frames = interval(FRAME);
    frames.set_missed_tick_behavior(MissedTickBehavior::Delay);

    let redraws = Screen::of_stdout().is_terminal && args.output.is_page();
    let (mut pods, mut listed) = (BTreeMap::new(), BTreeMap::new());
    let (mut changed, mut shown) = (false, None);
    loop {
        let event = tokio::select! {
            event = events.next() => event.context("the watch ended")?,
            () = sleep(REFRESH), if shown.is_some() && !changed => {
                changed = true;
                continue;
            }
            _ = frames.tick(), if changed => {
                let frame = frame(args, &pods, when_empty)?;
                if shown.as_ref() != Some(&frame) {
                    let between = if shown.is_some() { args.output.separator() } else { "" };
                    print(&format!("{}{frame}", if redraws { CLEAR_SCREEN } else { between }))?;
                }
                (changed, shown) = (false, Some(frame));
                continue;
            }
        };
        changed |= matches!(event, Ok(Event::InitDone | Event::Apply(_) | Event::Delete(_)));
        match event {
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitApply(pod)) => _ = listed.insert(Key::of(&pod), Usage::of(&pod)),
            Ok(Event::InitDone) => pods = mem::take(&mut listed),
            Ok(Event::Apply(pod)) => _ = pods.insert(Key::of(&pod), Usage::of(&pod)),
            Ok(Event::Delete(pod)) => _ = pods.remove(&Key::of(&pod)),
            Err(error) => match answer(&error).map(|status| status.code) {
                Some(401 | 403) => bail!(clean(&brief(&error))),
                // Its place in the history has expired, and it lists again.
                Some(410) => {}
                _ => remark(&format!(
                    "gpuquota: usage may be out of date; retrying: {}",
                    clean(&brief(&error))
                )),
            },
        }
    }
}

fn frame(
    args: &Args,
    pods: &BTreeMap<Key, Vec<Usage>>,
    when_empty: &str,
) -> anyhow::Result<String> {
    let rows = args.rows(pods.values().flatten().cloned().collect());
    args.output.render(KIND, &rows, |screen| {
        if !rows.is_empty() {
            return args.page(&rows, screen);
        }
        let mut page = Page::default();
        page.line(plain(when_empty));
        page
    })
}
