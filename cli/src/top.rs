//! `gpuquota top`: what each container uses of its GPU memory.

mod view;
mod watch;

use std::process::ExitCode;

use anyhow::ensure;

use self::view::KIND;
pub(crate) use self::view::{Args, table};
use crate::{selection::one_pod, usage::Usage};

pub(crate) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let cluster = args.connection.open().await?;
    let usages = match &args.pod {
        Some(name) => {
            let usages = Usage::of(&one_pod(&cluster, name).await?);
            ensure!(!usages.is_empty(), "pod {name} asks for no GPU memory");
            usages
        }
        None => args.selection.pods(&cluster, Usage::of).await?,
    };
    let when_empty = args
        .selection
        .none_found(&cluster, if args.idle.is_some() { "idle GPU pods" } else { "GPU pods" });
    if args.watch {
        return watch::follow(&args, &when_empty).await;
    }
    let rows = args.rows(usages);
    args.output.show(KIND, &rows, &when_empty, |screen| args.page(&rows, screen))?;
    Ok(ExitCode::SUCCESS)
}
