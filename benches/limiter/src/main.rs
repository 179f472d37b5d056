//! The limiter's own cost on the simulated driver. docs/internals/performance.md has the method.

#![allow(unsafe_code, reason = "driver bindings and seccomp")]

mod contender;
mod cuda;
mod drm;
mod measure;
mod report;
mod worker;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use contender::Contender;
use measure::Results;
use report::Field;
use std::path::{Path, PathBuf};
use std::{env, fs, num::NonZero, process::ExitCode, thread};
use worker::Api;

const FIGURES_START: &str = "<!-- figures -->\n";
const FIGURES_END: &str = "<!-- end of figures -->";

/// Measures what the limiter adds to the simulated driver, and fails if it misses a target
#[derive(Parser)]
struct Arguments {
    /// The gpusim program
    #[arg(long, value_name = "PATH")]
    gpusim: PathBuf,
    /// libgpuquota.so
    #[arg(long, value_name = "PATH")]
    limiter: PathBuf,
    /// A shared library with nothing in it
    #[arg(long, value_name = "PATH")]
    empty_library: PathBuf,
    /// The library that is built from instant.c
    #[arg(long, value_name = "PATH")]
    instant_kernel: PathBuf,
    /// Another preload library to compare with
    #[arg(long, value_name = "PATH")]
    peer: Option<PathBuf>,
    /// What to call the peer
    #[arg(long, value_name = "NAME", default_value = "Peer", requires = "peer")]
    peer_name: String,
    /// A variable for the peer, which must get a limit of 64Gi. {scratch} stands for a new, empty folder
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_variable, requires = "peer")]
    peer_env: Vec<(String, String)>,
    /// How often to repeat everything in new processes
    #[arg(long, value_name = "COUNT", default_value = "11")]
    repeats: NonZero<u32>,
    /// Also replace the figures in this document
    #[arg(long, value_name = "PATH")]
    update: Option<PathBuf>,
}

fn parse_variable(text: &str) -> Result<(String, String)> {
    text.split_once('=')
        .map(|(name, value)| (name.into(), value.into()))
        .context("expected NAME=VALUE")
}

fn main() -> ExitCode {
    run().map_or_else(
        |error| {
            eprintln!("gpuquota-bench: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run() -> Result<()> {
    let first = env::args_os().nth(1).unwrap_or_default();
    if let Some(api) = Api::ALL.into_iter().find(|api| first == api.worker_argument()) {
        return worker::serve(api);
    }
    let arguments = Arguments::parse();
    let mut contenders = vec![
        Contender::Empty(arguments.empty_library),
        Contender::Limiter(arguments.limiter),
        Contender::Bare,
    ];
    contenders.extend(arguments.peer.map(|library| Contender::Peer(library, arguments.peer_env)));
    let mut results: Vec<Results> = contenders.iter().map(|_| Results::default()).collect();
    for repeat in 1..=arguments.repeats.get() {
        eprintln!("repeat {repeat} of {}", arguments.repeats);
        measure::repeat(&arguments.gpusim, &contenders, &mut results)?;
        // The peer is for CUDA alone.
        measure::buffers(
            &arguments.gpusim,
            &arguments.instant_kernel,
            &contenders[..3],
            &mut results,
        )?;
    }

    let field =
        Field { empty: &results[0], limiter: &results[1], bare: &results[2], peer: results.get(3) };
    let figures = format!(
        "{}\n{}\n",
        field.table(&arguments.peer_name),
        describe_machine(arguments.repeats)?
    );
    print!("{figures}");
    if let Some(document) = arguments.update {
        update(&document, &figures).with_context(|| format!("cannot update {document:?}"))?;
    }
    ensure!(field.misses() == 0, "targets missed: {}", field.misses());
    Ok(())
}

fn describe_machine(repeats: NonZero<u32>) -> Result<String> {
    let processors = fs::read_to_string("/proc/cpuinfo")?;
    let model =
        processors.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let model = model.map_or(env::consts::ARCH, |(_, model)| model);
    let (cores, load) = (thread::available_parallelism()?, fs::read_to_string("/proc/loadavg")?);
    let load = load.split(' ').next().unwrap_or_default();
    Ok(format!(
        "{repeats} repeats on {cores} cores ({model}), with a load average of {load} at the end."
    ))
}

fn update(document: &Path, figures: &str) -> Result<()> {
    let text = fs::read_to_string(document)?;
    let (before, rest) =
        text.split_once(FIGURES_START).with_context(|| format!("it lacks {FIGURES_START:?}"))?;
    let (_, after) =
        rest.split_once(FIGURES_END).with_context(|| format!("it lacks {FIGURES_END:?}"))?;
    Ok(fs::write(document, [before, FIGURES_START, figures, FIGURES_END, after].concat())?)
}
