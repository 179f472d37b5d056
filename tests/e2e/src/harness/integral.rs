//! The simulated drivers' own count of memory in use, over time.

use std::{env, process::Child};

use super::{node_files::root_of, run};

pub(crate) struct Integral([Child; 2]);

impl Integral {
    pub(crate) fn start() -> Self {
        Self(["node-1", "node-2"].map(|node| {
            let integrate = run(&env::var("GPUSIM").unwrap(), "integrate --driver-dir");
            integrate.arg(root_of(node).join("var/lib/nvidia").display()).spawn()
        }))
    }

    /// In byte-seconds.
    pub(crate) fn finish(self) -> f64 {
        let figure = |child: Child| -> f64 {
            String::from_utf8_lossy(&child.wait_with_output().unwrap().stdout)
                .trim()
                .parse()
                .unwrap()
        };
        self.0.map(figure).iter().sum()
    }
}
