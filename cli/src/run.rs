//! `gpuquota run`: a command and its children under one limit, with no cluster.

mod child;
mod vulkan;

use std::{
    env,
    ffi::OsString,
    fs::{self, Permissions},
    io::{self, Write},
    os::unix::{
        ffi::OsStrExt,
        fs::{PermissionsExt, symlink},
    },
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, bail, ensure};
use gpuquota_ledger::{CONTAINER_FOLDER, Denial, FOLDER_VARIABLE, Folder, Usage};
use gpuquota_size::Bytes;
use tempfile::TempDir;

const SMALLEST_LIMIT: Bytes = Bytes::mib(64);
const PRELOAD_VARIABLE: &str = "LD_PRELOAD";
const LIBRARY_NAME: &str = "libgpuquota.so";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The most memory that COMMAND and its children may hold together on each GPU, such as 2Gi
    #[arg(long, value_name = "SIZE", value_parser = parse_limit, allow_hyphen_values = true)]
    limit: Bytes,
    /// The memory to charge for each process's CUDA context [default: estimated for the GPU]
    #[arg(long, value_name = "SIZE")]
    context_overhead: Option<Bytes>,
    /// The program to run, and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

fn parse_limit(text: &str) -> anyhow::Result<Bytes> {
    let limit: Bytes = text.parse()?;
    let is_plain_number = text.bytes().all(|letter| letter.is_ascii_digit());
    match limit.get() {
        _ if limit >= SMALLEST_LIMIT => Ok(limit),
        bytes @ 64.. if is_plain_number => {
            bail!(
                "that is {bytes} bytes, and the least is {SMALLEST_LIMIT}: did you mean {bytes}Mi?"
            )
        }
        _ => bail!("the least is {SMALLEST_LIMIT}: write a size such as 2Gi"),
    }
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    ensure!(
        !Path::new(CONTAINER_FOLDER).exists(),
        "{CONTAINER_FOLDER} exists, so this container has its own limit, which --limit cannot replace"
    );
    ensure!(
        env::var_os(FOLDER_VARIABLE).is_none(),
        "already under `gpuquota run` ({FOLDER_VARIABLE} is set), and limits do not nest"
    );
    let library = find_library(LIBRARY_NAME, "the limiter")?;
    let signals = child::Signals::hold()?;
    let (scratch, path) = make_folder().context("cannot make a temporary directory")?;
    let folder = Folder::new(&path);
    folder.create_for_any_gpu(args.limit, args.context_overhead)?;
    let mut variables = vec![(PRELOAD_VARIABLE, preload_list(library, &path)?)];
    // An installation that has only the limiter still holds every other API.
    match find_library(gpuquota_vulkan_files::LIBRARY_NAME, "its layer")
        .and_then(|layer| vulkan::set_up(&layer, &path))
    {
        Ok(for_loader) => variables.extend(for_loader),
        Err(error) => say(&format!("Vulkan has no limit on NVIDIA's GPUs: {error:#}")),
    }
    variables.push((FOLDER_VARIABLE, path.into()));

    let ending = match signals.run(&args.command, &variables) {
        Ok(ending) => ending,
        Err(error) => {
            say(&format!("cannot run {:?}: {error}", args.command[0]));
            // As shells do.
            return Ok(ExitCode::from(if error.kind() == io::ErrorKind::NotFound {
                127
            } else {
                126
            }));
        }
    };
    say(&folder.usage().map_or_else(|error| error.to_string(), |usage| summary(&usage, &args)));
    if child::descendants_remain() {
        say(&format!("processes are still running under the limit, so {:?} stays", scratch.keep()));
    } else {
        drop(scratch);
    }
    Ok(ending.imitate())
}

/// A closed stderr must not change the exit status.
fn say(text: &str) {
    let _ = writeln!(io::stderr(), "gpuquota: {text}");
}

fn find_library(name: &str, what: &str) -> anyhow::Result<PathBuf> {
    let program = env::current_exe().context("cannot find this program's own path")?;
    let prefix = program.ancestors().nth(2).unwrap_or(Path::new("/"));
    let library = prefix.join("lib").join(name);
    // The loader would only warn about a bad library, and run the command with no limit.
    let mut magic = [0; 4];
    fs::File::open(&library)
        .and_then(|mut file| io::Read::read_exact(&mut file, &mut magic))
        .and_then(|()| {
            (magic == *b"\x7fELF").then_some(()).ok_or(io::Error::other("not a library"))
        })
        .with_context(|| format!("{what} must be installed at {library:?}"))?;
    Ok(library)
}

/// Children that change their user must still reach the ledger, and other users must not find it.
/// So it lies under a random name, in a folder that only we can list.
fn make_folder() -> io::Result<(TempDir, PathBuf)> {
    let mut builder = tempfile::Builder::new();
    builder.prefix("gpuquota-").rand_bytes(20);
    // TMPDIR comes second because it may be on a network, where shared mappings and locks are slow.
    let outer = builder.tempdir_in("/dev/shm").or_else(|_| builder.tempdir())?;
    let inner = builder.tempdir_in(outer.path())?.keep();
    for folder in [outer.path(), &inner] {
        fs::set_permissions(folder, Permissions::from_mode(0o711))?;
    }
    Ok((outer, inner))
}

/// Ours goes last, where /etc/ld.so.preload would put it.
fn preload_list(mut library: PathBuf, folder: &Path) -> anyhow::Result<OsString> {
    let confuses_loader =
        |path: &Path| path.as_os_str().as_bytes().iter().any(|byte| b": $".contains(byte));
    if confuses_loader(&library) {
        let link = folder.join(LIBRARY_NAME);
        ensure!(!confuses_loader(&link), "{PRELOAD_VARIABLE} cannot name {link:?}: change TMPDIR");
        symlink(&library, &link).with_context(|| format!("cannot make {link:?}"))?;
        library = link;
    }
    let mut list = env::var_os(PRELOAD_VARIABLE).unwrap_or_default();
    list.push(if list.is_empty() { "" } else { ":" });
    list.push(library);
    Ok(list)
}

fn summary(usage: &Usage, args: &Args) -> String {
    // The limit is for each GPU, so the peak is too.
    let peak = usage.gpus.iter().map(|gpu| gpu.peak).max().unwrap_or_default().ceil_mib();
    let figures = format!("peak={peak} limit={} denied={}", args.limit, usage.denials);
    match usage.last_denial {
        _ if !usage.attached => format!("{figures} (the limiter saw no GPU use)"),
        Some(Denial { asked, is_context: true, .. }) => format!(
            "{figures} (a CUDA context takes {asked} on this GPU, and the limit has no room for it)"
        ),
        Some(Denial { asked, .. }) => format!("{figures} (the last asked for {asked})"),
        None => figures,
    }
}
