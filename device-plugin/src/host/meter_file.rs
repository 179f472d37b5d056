//! The meter on the node's disk.

use std::{
    fs::{self, File},
    io::{self, BufReader, ErrorKind, Read},
    path::{Path, PathBuf},
};

use anyhow::ensure;
use tracing::warn;

use super::atomic_file;
use crate::meter::{Meter, VERSION};

const MAX_SIZE: u64 = 32 << 20;

#[derive(Clone)]
pub(crate) struct MeterFile(PathBuf);

impl MeterFile {
    pub(crate) fn in_directory(state_directory: &Path) -> Self {
        Self(state_directory.join("meter.json"))
    }

    /// A new meter where there is none. The operator marks a gap for one that this replaces.
    pub(crate) fn load(&self) -> Meter {
        self.read().unwrap_or_else(|error| {
            if error.downcast_ref::<io::Error>().is_none_or(|it| it.kind() != ErrorKind::NotFound) {
                warn!("the usage totals in {} cannot be read: {error:#}", self.0.display());
                // Kept for a person, or a later release, to read.
                let _ = fs::rename(&self.0, self.0.with_extension("unreadable"));
            }
            Meter::new(format!("{:016x}", fastrand::u64(..)))
        })
    }

    fn read(&self) -> anyhow::Result<Meter> {
        let meter: Meter =
            serde_json::from_reader(BufReader::new(File::open(&self.0)?.take(MAX_SIZE)))?;
        ensure!(meter.version == VERSION, "they have version {}", meter.version);
        Ok(meter)
    }

    /// It blocks until the disk has the file and its name.
    pub(crate) fn save(&self, meter: &Meter) -> io::Result<()> {
        atomic_file::write(&self.0, &serde_json::to_vec(meter)?)?;
        File::open(self.0.with_file_name(""))?.sync_all()
    }
}

/// It is new after each reboot.
pub(crate) fn boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().into()
}
