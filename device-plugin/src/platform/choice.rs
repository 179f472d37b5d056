//! From what was found on a node to the way in which its containers get NVIDIA GPUs. Pure.

use std::path::{Path, PathBuf};

use gpuquota_crds::node::{NvidiaSetup, Problem};

use super::{
    cdi::OWN_KIND,
    runtimes::Runtime,
    settings::{Driver, Method, OPERATOR_DRIVER, Settings, nvidia},
    toolkit::{self, Toolkit},
};

/// Has the toolkit make a CDI spec for that one container.
const ON_DEMAND: &str = "runtime.nvidia.com/gpu=";

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Access {
    Cdi {
        kind: &'static str,
    },
    /// `prefix` goes before each GPU's identity.
    Env {
        prefix: &'static str,
    },
    VolumeMounts,
    Direct {
        driver: Option<PathBuf>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Choice {
    pub access: Access,
    pub reason: String,
    pub problem: Option<Problem>,
    /// The GPU Operator has installed its driver, and not yet its toolkit. A container that was
    /// made now would never get its GPU.
    pub awaits_toolkit: bool,
    driver_root: Option<PathBuf>,
}

#[derive(Default)]
pub(super) struct Facts {
    pub driver: Option<Driver>,
    /// The driver has a directory to itself.
    pub is_driver_apart: bool,
    pub runtime: Option<Runtime>,
    /// `None` where the handler that GPU pods get is not NVIDIA's.
    pub toolkit: Option<Toolkit>,
    /// That of a spec which names every GPU, where CDI is on.
    pub cdi_kind: Option<&'static str>,
    /// How making such a spec went, if that was tried.
    pub generated: Option<Result<(), String>>,
}

impl Settings {
    /// The choice before the node has been looked at.
    pub(crate) fn first_choice(&self) -> Choice {
        choose(self, &Facts::default())
    }
}

pub(super) fn choose(settings: &Settings, facts: &Facts) -> Choice {
    let found = facts.driver.as_ref().map(|driver| driver.root.clone());
    let driver_root = settings.nvidia_driver_dir.clone().or(found);
    // The node's whole root must never be mounted into a container.
    let direct =
        Access::Direct { driver: driver_root.clone().filter(|root| root.parent().is_some()) };
    let (plain_env, set) = (Access::Env { prefix: "" }, "the chart's gpuAccess says so");
    let toolkit = facts.toolkit.unwrap_or_default();
    let (access, reason, problem) = match (settings.method, facts.cdi_kind) {
        (Method::Env, _) => (plain_env, set, None),
        (Method::Cdi, _) => {
            (Access::Cdi { kind: nvidia().map_or("", |it| it.cdi_kind) }, set, None)
        }
        (Method::VolumeMounts, _) => (Access::VolumeMounts, set, None),
        (Method::Direct, _) => {
            let problem = (direct == Access::Direct { driver: None }).then(|| Problem {
                cause: "the driver has no directory of its own to mount into containers".into(),
                fix: "set gpuAccess=auto, or set nvidia.driverRoot to such a directory".into(),
            });
            (direct, set, problem)
        }
        _ if toolkit.accepts_variable => (
            Access::Env { prefix: if toolkit.is_in_cdi_mode { ON_DEMAND } else { "" } },
            "GPU pods run under NVIDIA's container runtime, which accepts NVIDIA_VISIBLE_DEVICES",
            None,
        ),
        (_, Some(kind)) => (
            Access::Cdi { kind },
            "the container runtime has CDI on, and a spec names every GPU",
            None,
        ),
        _ if toolkit.accepts_mounts => (
            Access::VolumeMounts,
            "GPU pods run under NVIDIA's container runtime, which accepts GPUs only as mounts",
            None,
        ),
        _ if facts.is_driver_apart => {
            (direct, "the driver has a directory of its own, as on GKE", None)
        }
        _ if facts.generated == Some(Ok(())) => (
            Access::Cdi { kind: OWN_KIND },
            "the container runtime has CDI on, and the agent had NVIDIA's toolkit write a spec",
            None,
        ),
        _ => (
            plain_env,
            "no method was found to work, and this is the most common",
            Some(problem(facts)),
        ),
    };
    let lacks_handler = |it: &Runtime| !it.programs.iter().any(|(_, it)| toolkit::is_runtime(it));
    let awaits_toolkit = problem.is_some()
        && driver_root.as_deref() == Some(Path::new(OPERATOR_DRIVER))
        && facts.runtime.as_ref().is_some_and(lacks_handler);
    Choice { access, reason: reason.into(), problem, awaits_toolkit, driver_root }
}

fn problem(facts: &Facts) -> Problem {
    let Some(runtime) = &facts.runtime else {
        return Problem {
            cause: "the container runtime's configuration is not in a place that the agent knows"
                .into(),
            fix: "set gpuAccess to env, cdi, volumeMounts or direct, as your nodes need".into(),
        };
    };
    let cdi = match &facts.generated {
        Some(Err(error)) => format!("no CDI spec could be made: {error}"),
        _ if runtime.cdi_dirs.is_empty() => "CDI is off".into(),
        _ => "no CDI spec names every GPU".into(),
    };
    let mut handlers = runtime.programs.iter().filter(|(_, program)| toolkit::is_runtime(program));
    let (cause, fix) = match (facts.toolkit, handlers.next()) {
        (Some(_), _) => (
            "NVIDIA's container runtime is set to accept neither the variable nor mounts",
            "turn CDI on in the container runtime, or set accept-nvidia-visible-devices-as-volume-mounts on the node".into(),
        ),
        (None, Some((name, _))) => (
            "GPU pods do not run under NVIDIA's container runtime",
            format!("set runtimeClassName={name}, and make a RuntimeClass of that name with the handler {name} if there is none"),
        ),
        (None, None) => (
            "the container runtime has no handler of NVIDIA's",
            "install NVIDIA's container toolkit on the node, and run `nvidia-ctk runtime configure` there".into(),
        ),
    };
    Problem { cause: format!("{cause}, and {cdi}"), fix }
}

impl Choice {
    pub(crate) fn report(&self) -> NvidiaSetup {
        let method = match self.access {
            Access::Cdi { .. } => "cdi",
            Access::Env { .. } => "env",
            Access::VolumeMounts => "volumeMounts",
            Access::Direct { .. } => "direct",
        };
        NvidiaSetup {
            driver_root: self.driver_root.clone().unwrap_or_default().display().to_string(),
            gpu_access: method.into(),
            reason: self.reason.clone(),
            problem: self.problem.clone(),
        }
    }
}
