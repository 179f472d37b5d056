//! What an agent leaves behind when it is told to stop.

use super::agent::{Agent, without_api_server};
use crate::cluster::Accounting;

#[tokio::test]
async fn the_meter_is_saved_although_the_api_server_is_away() {
    let root = tempfile::tempdir().unwrap();
    let agent = Agent::open(root.path(), &[]);
    let (accounting, meter) =
        (Accounting::open(&agent.service, without_api_server()), root.path().join("meter.json"));
    assert!(!meter.exists());
    accounting.flush().await;
    assert!(meter.exists());
}
