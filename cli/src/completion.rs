//! Completion: scripts for the shells, and answers for kubectl, which asks as each word is typed.

use std::{process::ExitCode, time::Duration};

use clap::{Arg, Command};
use gpuquota_crds::GpuNode;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, api::ListParams};

use crate::{
    cluster::Connection,
    output::print,
    page::is_control,
    selection::{Selection, one_pod, pod_name},
    usage::Usage,
    words::{Scan, cluster_flags, command_index},
};

/// A shell waits for the answer, so a slow cluster gives none.
const TIMEOUT: Duration = Duration::from_secs(3);
/// The last line of an answer, as cobra's `ShellCompDirective`.
const OFFER_FILES: &str = ":0\n";
const NO_FILES: &str = ":4\n";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The shell to print the script for
    shell: clap_complete::Shell,
}

pub(crate) fn script(args: &Args, mut root: Command) -> anyhow::Result<ExitCode> {
    // The generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut root, "gpuquota", &mut script);
    print(&String::from_utf8_lossy(&script))?;
    Ok(ExitCode::SUCCESS)
}

#[derive(Debug, PartialEq)]
enum Wanted {
    /// Each may be followed by a tab and a description.
    Words(Vec<String>),
    Files,
    Contexts,
    Namespaces,
    Nodes,
    Pods,
    ContainersOf(String),
}

struct Question {
    wanted: Wanted,
    /// What each answer must begin with.
    typed: String,
    /// Goes before each pod's or node's name: `pod/`, or nothing.
    kind: String,
    connection: Connection,
}

/// `words` are those after `kubectl gpuquota`; the last is the one being typed, and may be empty.
pub(crate) async fn answer(mut root: Command, words: Vec<String>) -> anyhow::Result<ExitCode> {
    root.build();
    let question = question(&root, words);
    let found = tokio::time::timeout(TIMEOUT, look_up(&question)).await;
    let found = found.ok().and_then(Result::ok).unwrap_or_default();
    let lines = found.iter().map(|word| format!("{}{word}", question.kind));
    let lines = lines.filter(|line| {
        line.starts_with(&question.typed) && !line.replace('\t', "").contains(is_control)
    });
    let directive = if question.wanted == Wanted::Files { OFFER_FILES } else { NO_FILES };
    print(&(lines.map(|line| line + "\n").collect::<String>() + directive))?;
    Ok(ExitCode::SUCCESS)
}

fn question(root: &Command, mut words: Vec<String>) -> Question {
    let mut typed = words.pop().unwrap_or_default();
    // After `--output=`, kubectl's scripts expect the value alone.
    if let Some((flag, value)) = typed.clone().split_once('=').filter(|_| typed.starts_with('-')) {
        words.push(flag.into());
        typed = value.into();
    }
    let command =
        command_index(root, &words).and_then(|index| root.find_subcommand(words.remove(index)));
    let flags =
        command.map_or_else(|| cluster_flags(root), |command| command.get_arguments().collect());
    let scan = Scan::new(&flags, &words);
    let wanted = match (scan.pending, command) {
        (Some(flag), _) => values_of(flag, &scan),
        _ if typed.starts_with('-') => Wanted::Words(flag_names(&flags)),
        (None, None) => {
            let commands = root.get_subcommands().filter(|command| !command.is_hide_set());
            Wanted::Words(commands.map(|one| described(one.get_name(), one.get_about())).collect())
        }
        (None, Some(command)) => {
            let last = command
                .get_positionals()
                .last()
                .filter(|last| matches!(last.get_action(), clap::ArgAction::Append));
            let next = command.get_positionals().nth(scan.positionals.len()).or(last);
            next.map_or(Wanted::Words(Vec::new()), |next| values_of(next, &scan))
        }
    };
    let kind = typed.split_once('/').filter(|_| matches!(wanted, Wanted::Pods | Wanted::Nodes));
    let value = |long| scan.value(long).map(String::from);
    let connection = Connection {
        namespace: value("namespace"),
        kubeconfig: value("kubeconfig").map(Into::into),
        context: value("context"),
        cluster: value("cluster"),
        user: value("user"),
        as_user: value("as"),
        ..Connection::default()
    };
    Question {
        kind: kind.map(|(kind, _)| format!("{kind}/")).unwrap_or_default(),
        wanted,
        typed,
        connection,
    }
}

fn described(word: &str, description: Option<impl ToString>) -> String {
    description.map_or(word.into(), |text| format!("{word}\t{}", text.to_string()))
}

fn flag_names(flags: &[&Arg]) -> Vec<String> {
    let shown = flags.iter().filter(|flag| !flag.is_hide_set());
    let mut names: Vec<_> =
        shown.filter_map(|flag| Some((flag.get_long()?, flag.get_help()))).collect();
    names.sort_by_key(|(long, _)| *long);
    names.dedup_by_key(|(long, _)| *long);
    names.into_iter().map(|(long, help)| described(&format!("--{long}"), help)).collect()
}

fn values_of(argument: &Arg, scan: &Scan) -> Wanted {
    match (argument.get_id().as_str(), scan.positionals.first()) {
        ("kubeconfig" | "command" | "nvidia_driver_root" | "file", _) => Wanted::Files,
        ("context", _) => Wanted::Contexts,
        ("namespace", _) => Wanted::Namespaces,
        ("nodes" | "node", _) => Wanted::Nodes,
        ("pod", _) => Wanted::Pods,
        ("container", Some(pod)) => Wanted::ContainersOf((*pod).into()),
        _ => Wanted::Words(
            argument.get_possible_values().iter().map(|one| one.get_name().into()).collect(),
        ),
    }
}

async fn look_up(Question { wanted, connection, .. }: &Question) -> anyhow::Result<Vec<String>> {
    let all = ListParams::default();
    Ok(match wanted {
        Wanted::Words(words) => words.clone(),
        Wanted::Files => Vec::new(),
        Wanted::Contexts => {
            connection.read_kubeconfig()?.contexts.into_iter().map(|one| one.name).collect()
        }
        Wanted::Namespaces => {
            let cluster = connection.open().await?;
            cluster
                .list(&Api::<Namespace>::all(cluster.client.clone()), all, |one| one.metadata.name)
                .await?
        }
        Wanted::Nodes => {
            let cluster = connection.open().await?;
            cluster
                .list(&Api::<GpuNode>::all(cluster.client.clone()), all, |one| one.metadata.name)
                .await?
        }
        Wanted::Pods => {
            let name =
                |pod: &_| Usage::of(pod).into_iter().take(1).map(|usage| usage.pod).collect();
            Selection::default().pods(&connection.open().await?, name).await?
        }
        Wanted::ContainersOf(pod) => {
            let pod = one_pod(&connection.open().await?, &pod_name(pod)?).await?;
            Usage::of(&pod).into_iter().map(|usage| usage.container).collect()
        }
    })
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    fn ask(line: &str) -> Question {
        let mut root = crate::Cli::command();
        root.build();
        question(&root, line.split(' ').map(Into::into).collect())
    }

    #[test]
    fn the_word_being_typed_decides_what_is_offered() {
        let words = |words: &[&str]| Wanted::Words(words.iter().map(|&word| word.into()).collect());
        for (line, wanted) in [
            ("explain ", Wanted::Pods),
            ("-n team resize pod/w", Wanted::Pods),
            ("resize web ", words(&[])),
            ("resize web 4Gi -c ", Wanted::ContainersOf("web".into())),
            ("nodes a ", Wanted::Nodes),
            ("-n ", Wanted::Namespaces),
            ("top --context=", Wanted::Contexts),
            ("top --kubeconfig ", Wanted::Files),
            ("top -A -o ", words(&["wide", "json", "yaml"])),
        ] {
            assert_eq!(ask(line).wanted, wanted, "{line}");
        }
        for (line, offered, left_out) in
            [("-n a ", "doctor\t", "__complete"), ("top --", "--watch\t", "--timeout")]
        {
            let Wanted::Words(words) = ask(line).wanted else { panic!("{line}") };
            let has = |start| words.iter().any(|word| word.starts_with(start));
            assert!(has(offered) && !has(left_out), "{words:?}");
        }
    }

    #[test]
    fn names_are_looked_up_where_the_line_says() {
        let Question { connection, kind, .. } = ask("-nteam explain --context prod pod/w");
        let place = (connection.namespace.as_deref(), connection.context.as_deref());
        assert_eq!((place, kind.as_str()), ((Some("team"), Some("prod")), "pod/"));
    }
}
