//! Counts the agents' batches into usage records, each batch once. docs/internals/accounting.md has the argument.

mod copies;
mod fold;
mod round;
#[cfg(test)]
mod tests;

use std::{cell::RefCell, convert::Infallible, sync::Arc, time::Duration};

use gpuquota_daemon::errors::brief;
use tokio::time::{sleep, timeout};
use tracing::warn;

use crate::{
    metrics::{ACCOUNTING_ROUNDS, MonthToDate},
    term::Term,
};

const RETRY_AFTER: Duration = Duration::from_secs(20);
/// What a round has written stays written, so one that is cut short only takes longer.
const TIMEOUT: Duration = Duration::from_mins(10);

/// `totals` gets what the records then say.
pub(crate) async fn run(
    term: &Term,
    interval: Duration,
    totals: &RefCell<Arc<MonthToDate>>,
) -> Infallible {
    loop {
        let pass = async {
            let counted = round::run(term).await;
            totals.replace(copies::update(term).await?.into());
            counted
        };
        let failure = match timeout(TIMEOUT, pass).await {
            Ok(outcome) => outcome.err().map(|error| brief(&error)),
            Err(_) => Some("timed out".into()),
        };
        ACCOUNTING_ROUNDS.inc([if failure.is_none() { "ok" } else { "error" }]);
        if let Some(error) = &failure {
            warn!(error, "cannot bring the usage records up to date");
        }
        sleep(if failure.is_some() { RETRY_AFTER.min(interval) } else { interval }).await;
    }
}
