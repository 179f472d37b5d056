//! Which processes have used a GPU, from the engine times in their open files' DRM statistics. Pure.

use std::collections::HashMap;

use crate::{Activity, kernel_files::field};

/// amdgpu and i915 count nanoseconds, and xe counts cycles.
const BUSY: [&str; 2] = ["drm-engine-", "drm-cycles-"];
/// It looks like one of those, and is a number of engines.
const CAPACITY: &str = "drm-engine-capacity-";

/// The sum over each client's engines at the last look, by the client's ID.
#[derive(Debug, Default)]
pub(crate) struct EngineTimes(HashMap<String, u64>);

impl EngineTimes {
    /// Takes each open file's process and statistics.
    pub(crate) fn advance(&mut self, files: impl Iterator<Item = (u32, String)>) -> Activity {
        let (before, mut activity) = (std::mem::take(&mut self.0), Activity::default());
        let mut counted = Vec::new();
        for (pid, fdinfo) in files {
            let Some(id) = field(&fdinfo, "drm-client-id", ':') else { continue };
            let Some(busy) = busy_time(&fdinfo) else {
                activity.unknown.push(pid);
                continue;
            };
            activity.active.extend((before.get(id) != Some(&busy)).then_some(pid));
            self.0.insert(id.into(), busy);
            counted.push(pid);
        }
        // amdgpu leaves out the engines that a client has never used, as a process's spare files have not.
        activity.unknown.retain(|pid| !counted.contains(pid));
        activity
    }
}

fn busy_time(fdinfo: &str) -> Option<u64> {
    let is_busy_time =
        |line: &&str| BUSY.iter().any(|key| line.starts_with(key)) && !line.starts_with(CAPACITY);
    let lines = fdinfo.lines().filter(is_busy_time);
    let times = lines.filter_map(|line| line.split_whitespace().nth(1)?.parse::<u64>().ok());
    times.reduce(u64::wrapping_add)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_is_active_when_its_own_engine_times_move() {
        let look = |times: &mut EngineTimes, busy: u64, clock: u64| {
            let files = [
                (1, 1, format!("drm-engine-render:\t{busy} ns\ndrm-engine-capacity-video:\t2")),
                (1, 2, "drm-resident-vram:\t0".into()),
                (2, 3, format!("drm-cycles-ccs:\t{busy}\ndrm-total-cycles-ccs:\t{clock}")),
                (3, 4, "drm-engine-capacity-video:\t2".into()),
            ];
            let text = |(pid, id, rest)| (pid, format!("drm-client-id:\t{id}\n{rest}\n"));
            times.advance(files.into_iter().map(text))
        };
        let times = &mut EngineTimes::default();
        let with = |active: &[u32]| Activity { active: active.into(), unknown: vec![3] };
        assert_eq!(look(times, 5, 100), with(&[1, 2]));
        assert_eq!(look(times, 5, 200), with(&[]));
        assert_eq!(look(times, 6, 300), with(&[1, 2]));
    }
}
