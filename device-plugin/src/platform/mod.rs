//! What kind of node this is: where NVIDIA's driver is, and how a container can be given a GPU.

mod cdi;
mod choice;
mod node_root;
mod runtimes;
mod settings;
mod toolkit;

use std::path::Path;

use self::{choice::Facts, settings::GKE_DRIVER, toolkit::Toolkit};
pub(crate) use self::{
    choice::{Access, Choice},
    settings::{Method, Settings},
};

/// Looks at the node again whenever it is asked. It blocks.
#[derive(Default)]
pub(crate) struct Survey {
    generator: cdi::Generator,
}

impl Survey {
    /// `runtime` is the node's `containerRuntimeVersion`, and `gpus` are the identities of NVIDIA's.
    pub(crate) fn choose(&mut self, settings: &Settings, runtime: &str, gpus: &[String]) -> Choice {
        let Some(node) = settings.node() else { return settings.first_choice() };
        let mut facts = Facts { driver: settings.driver(&node), ..Facts::default() };
        if settings.method != Method::Auto {
            return choice::choose(settings, &facts);
        }
        facts.is_driver_apart =
            facts.driver.as_ref().is_some_and(|it| it.root == Path::new(GKE_DRIVER));
        facts.runtime = runtimes::read(&node, runtime);
        if let Some(runtime) = &facts.runtime {
            let handler = settings.runtime_class.as_ref().unwrap_or(&runtime.default_handler);
            facts.toolkit =
                runtime.program(handler).and_then(|program| Toolkit::behind(&node, program));
            facts.cdi_kind = cdi::kind_that_names(&node, &runtime.cdi_dirs, gpus);
        }
        let choice = choice::choose(settings, &facts);
        let has_cdi = facts.runtime.as_ref().is_some_and(|it| !it.cdi_dirs.is_empty());
        if let (Some(driver), Some(dir)) = (&facts.driver, &settings.cdi_dir)
            && has_cdi
            && choice.problem.is_some()
        {
            facts.generated = self.generator.keep_current(&node, driver, gpus, dir);
            return choice::choose(settings, &facts);
        }
        choice
    }
}
