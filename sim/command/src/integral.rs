//! `gpusim integrate`: the true count over time.

use crate::driver_dir;
use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::{io, io::Write, path::Path, time::Instant};

const STEP: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };

/// Prints byte-seconds once standard input has ended. A driver that is away holds nothing.
pub(crate) fn print(driver_dir: &Path) -> Result<()> {
    let (input, mut last, mut sum) = (io::stdin(), Instant::now(), 0.0);
    while poll(&mut [PollFd::new(&input, PollFlags::IN)], Some(&STEP))? == 0 {
        let held = driver_dir::observe(driver_dir)
            .map_or(0, |table| (0..table.hardware.gpu_count).map(|minor| table.used(minor)).sum());
        sum += held as f64 * std::mem::replace(&mut last, Instant::now()).elapsed().as_secs_f64();
    }
    Ok(writeln!(io::stdout(), "{sum:.0}")?)
}
