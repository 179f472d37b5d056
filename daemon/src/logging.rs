//! The flags for logs, and the logger that they set up.

use std::io;

use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

#[derive(Clone, Copy, clap::Args)]
pub struct Logging {
    /// How much to log: error, warn, info or debug
    #[arg(long, default_value = "info")]
    log_level: Level,
    /// The format of the log, which goes to stderr
    #[arg(long, value_enum, default_value_t = Format::Text)]
    log_format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Json,
    Text,
}

impl Logging {
    /// Logs to stderr our own crates at the chosen level, and the libraries' warnings.
    pub fn start(self) {
        let level = self.log_level;
        let filter =
            Targets::new().with_default(level.min(Level::WARN)).with_target("gpuquota", level);
        let (logger, lines) =
            (tracing_subscriber::registry().with(filter), fmt::layer().with_writer(io::stderr));
        match self.log_format {
            Format::Json => logger.with(lines.json().flatten_event(true)).init(),
            Format::Text => logger.with(lines).init(),
        }
    }
}
