//! `gpusim`: simulated GPUs for one command or for a whole node.

mod condition;
mod device_nodes;
mod driver_dir;
mod hardware;
mod host_drivers;
mod integral;
mod kernel_files;
mod nvidia_options;
mod nvidia_vulkan;
mod profile;
mod run;
mod serve;
mod status;
mod sysfs;

use clap::{Parser, Subcommand};
use gpusim_node::DRIVER_DIR_VARIABLE;
use hardware::HardwareOptions;
use std::{ffi::OsString, path::PathBuf, process::ExitCode};

/// As with `env` and `timeout`, a status that commands seldom use.
const OWN_FAILURE: u8 = 125;

/// Runs a command and its children on simulated GPUs, and exits as it does
#[derive(Parser)]
#[command(
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    arg_required_else_help = true
)]
struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    hardware: HardwareOptions,
    /// The command and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

#[derive(Subcommand)]
enum Action {
    /// Acts as a node's driver until killed
    Serve {
        #[command(flatten)]
        hardware: HardwareOptions,
        /// Where to install the driver: its libraries go in lib64
        #[arg(long, value_name = "DIR")]
        driver_dir: PathBuf,
        /// Where to make device nodes (needs root). Without it, every process sees every GPU
        #[arg(long, value_name = "DIR")]
        dev_dir: Option<PathBuf>,
    },
    /// Prints the true count of GPU memory as JSON
    Status {
        /// Where the driver is installed or mounted
        #[arg(long, value_name = "DIR", env = DRIVER_DIR_VARIABLE)]
        driver_dir: PathBuf,
    },
    /// Adds up the memory in use on all GPUs until standard input ends, and prints it in byte-seconds
    Integrate {
        /// Where the driver is installed or mounted
        #[arg(long, value_name = "DIR", env = DRIVER_DIR_VARIABLE)]
        driver_dir: PathBuf,
    },
    /// Changes a GPU's condition while its driver runs
    Condition {
        /// Where the driver is installed or mounted
        #[arg(long, value_name = "DIR", env = DRIVER_DIR_VARIABLE)]
        driver_dir: PathBuf,
        /// The GPU's place in `gpusim status`, from 0
        #[arg(long, value_name = "INDEX")]
        gpu: usize,
        /// ok, lost or hung; for NVIDIA also needs-reset, app-error, mig or unified
        #[arg(value_parser = condition::parse)]
        state: gpusim_node::Condition,
    },
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let result = match arguments.action {
        None => run::run(&arguments.hardware, &arguments.command),
        Some(Action::Serve { hardware, driver_dir, dev_dir }) => {
            serve::serve(&hardware, &driver_dir, dev_dir.as_deref())
        }
        Some(Action::Status { driver_dir }) => {
            status::print(&driver_dir).map(|()| ExitCode::SUCCESS)
        }
        Some(Action::Integrate { driver_dir }) => {
            integral::print(&driver_dir).map(|()| ExitCode::SUCCESS)
        }
        Some(Action::Condition { driver_dir, gpu, state }) => {
            condition::set(&driver_dir, gpu, state).map(|()| ExitCode::SUCCESS)
        }
    };
    result.unwrap_or_else(|error| {
        eprintln!("gpusim: {error:#}");
        ExitCode::from(OWN_FAILURE)
    })
}
