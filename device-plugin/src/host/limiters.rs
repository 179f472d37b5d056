//! The builds of the limiter that containers mount. Each has a directory named for its hash.

use std::{
    collections::HashSet,
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::Context;
use gpuquota_vulkan_files as vulkan;
use rustix::fs::{StatVfsMountFlags, statvfs};
use sha2::{Digest, Sha256};
use tracing::warn;

use super::atomic_file;

const LIBRARY: &str = "libgpuquota.so";
const PRELOAD: &str = "ld.so.preload";
const VULKAN_LAYER: &str = "libgpuquota_vulkan.so";
const VULKAN_MANIFEST: &str = "vulkan-layer.json";

pub(crate) struct Limiters {
    root: PathBuf,
    /// The same directory by its path on the node.
    on_node: PathBuf,
    /// The limiter in the agent's image.
    source: PathBuf,
    /// The Vulkan layer beside it. A `--limiter` from before there was one may have none.
    layer_source: Option<PathBuf>,
    /// The build that new containers get.
    pub current: String,
}

impl Limiters {
    pub(super) fn new(root: PathBuf, limiter: &Path) -> anyhow::Result<Self> {
        let read =
            |path: &Path| fs::read(path).with_context(|| format!("reading {}", path.display()));
        let mut build = Sha256::new_with_prefix(read(limiter)?);
        let layer_source =
            Some(limiter.with_file_name(vulkan::LIBRARY_NAME)).filter(|path| path.exists());
        if let Some(layer) = &layer_source {
            build.update(read(layer)?);
            build.update(vulkan::manifest(vulkan::LIBRARY_PATH));
        } else {
            warn!(
                ?limiter,
                "no Vulkan layer lies beside the limiter, so only the watchdog holds NVIDIA's Vulkan"
            );
        }
        Ok(Self {
            on_node: root.clone(),
            root,
            source: limiter.into(),
            layer_source,
            current: format!("{:x}", build.finalize()),
        })
    }

    /// Keeps the builds in a directory of the node's instead, if it has that one and programs can run there.
    pub(super) fn move_to_node(&mut self, node_root: &Path, programs: &Path) -> bool {
        let seen = node_root.join(programs.strip_prefix("/").unwrap_or(programs));
        let is_usable = seen.is_dir() && !is_noexec(&seen);
        if is_usable {
            [self.root, self.on_node] = [&seen, programs].map(|it| it.join("gpuquota/limiters"));
        }
        is_usable
    }

    /// Makes whatever is missing of a build, or of the current one. A lost build's place is taken by
    /// the current limiter: the runtime would mount an empty directory there, which limits nothing.
    pub(super) fn install(&self, build: Option<&str>) -> io::Result<()> {
        let is_current = build.is_none_or(|build| build == self.current);
        let build = self.root.join(build.unwrap_or(&self.current));
        fs::create_dir_all(&build)?;
        if !build.join(LIBRARY).exists() {
            atomic_file::write(&build.join(LIBRARY), &fs::read(&self.source)?)?;
        }
        if !build.join(PRELOAD).exists() {
            let preload = format!("{}\n", gpuquota_ledger::LIBRARY_PATH);
            atomic_file::write(&build.join(PRELOAD), preload.as_bytes())?;
        }
        match self.install_vulkan_layer(&build) {
            // An earlier build's containers may have no layer mounted, and must not wait for one.
            Err(error) if !is_current => warn!(%error, ?build, "cannot add the Vulkan layer"),
            installed => installed?,
        }
        Ok(())
    }

    fn install_vulkan_layer(&self, build: &Path) -> io::Result<()> {
        let Some(source) = &self.layer_source else { return Ok(()) };
        let (layer, manifest) = (build.join(VULKAN_LAYER), build.join(VULKAN_MANIFEST));
        // A release that has no layer does not replace a lost one, and the runtime makes directories.
        for lost in [&layer, &manifest].into_iter().filter(|path| path.is_dir()) {
            fs::remove_dir(lost)?;
        }
        if !layer.exists() {
            atomic_file::write(&layer, &fs::read(source)?)?;
        }
        if !manifest.exists() {
            atomic_file::write(&manifest, vulkan::manifest(vulkan::LIBRARY_PATH).as_bytes())?;
        }
        Ok(())
    }

    /// The current limiter, and the `ld.so.preload` that loads it.
    pub(crate) fn files(&self) -> [PathBuf; 2] {
        [LIBRARY, PRELOAD].map(|name| self.on_node.join(&self.current).join(name))
    }

    /// The current Vulkan layer, and its manifest.
    pub(crate) fn vulkan_files(&self) -> Option<[PathBuf; 2]> {
        let path = |name| self.on_node.join(&self.current).join(name);
        self.layer_source.is_some().then(|| [VULKAN_LAYER, VULKAN_MANIFEST].map(path))
    }

    /// Removes all builds but the current one and those `in_use`.
    pub(super) fn prune(&self, in_use: &HashSet<String>) -> io::Result<()> {
        for entry in
            self.root.exists().then(|| fs::read_dir(&self.root)).transpose()?.into_iter().flatten()
        {
            let entry = entry?;
            let is_unused = |build: &str| build != self.current && !in_use.contains(build);
            if entry.file_name().to_str().is_some_and(is_unused) {
                fs::remove_dir_all(entry.path())?;
            }
        }
        Ok(())
    }
}

pub(super) fn is_noexec(path: &Path) -> bool {
    statvfs(path).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::NOEXEC))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(root: &Path, build: &str) -> Limiters {
        fs::write(root.join("built.so"), build).unwrap();
        let limiters = Limiters::new(root.join("limiters"), &root.join("built.so")).unwrap();
        limiters.install(None).unwrap();
        limiters
    }

    fn open_with_layer(root: &Path, layer: &str) -> Limiters {
        fs::write(root.join(vulkan::LIBRARY_NAME), layer).unwrap();
        open(root, "one")
    }

    #[test]
    fn another_layer_makes_another_build() {
        let root = tempfile::tempdir().unwrap();
        let bare = open(root.path(), "one");
        assert_eq!(bare.vulkan_files(), None);
        let [first, second] = ["a", "b"].map(|layer| open_with_layer(root.path(), layer));
        assert_eq!(HashSet::from([&bare, &first, &second].map(|one| &one.current)).len(), 3);
        let layer = |one: &Limiters| fs::read_to_string(&one.vulkan_files().unwrap()[0]).unwrap();
        assert_eq!([&first, &second].map(layer), ["a", "b"]);
    }

    #[test]
    fn a_build_from_before_the_layer_is_served_even_if_none_can_be_added() {
        let root = tempfile::tempdir().unwrap();
        let old = open(root.path(), "old");
        let [library, _] = old.files();
        // It cannot be removed, since it is not empty.
        fs::create_dir_all(library.with_file_name(VULKAN_LAYER).join("obstacle")).unwrap();
        open_with_layer(root.path(), "a").install(Some(&old.current)).unwrap();
        assert_eq!(fs::read_to_string(library).unwrap(), "old");
    }

    #[test]
    fn a_lost_layer_comes_back_in_place_of_the_runtimes_empty_directory() {
        let root = tempfile::tempdir().unwrap();
        let earlier = open_with_layer(root.path(), "a");
        let files = earlier.vulkan_files().unwrap();
        for file in &files {
            fs::remove_file(file).and_then(|()| fs::create_dir(file)).unwrap();
        }
        open_with_layer(root.path(), "b").install(Some(&earlier.current)).unwrap();
        let [layer, manifest] = files.map(|file| fs::read_to_string(file).unwrap());
        let manifest: serde_json::Value = serde_json::from_str(&manifest).unwrap();
        assert_eq!(
            (&*layer, &manifest["layer"]["library_path"]),
            ("b", &vulkan::LIBRARY_PATH.into())
        );
    }

    #[test]
    fn an_old_limiter_stays_until_no_container_has_it() {
        let root = tempfile::tempdir().unwrap();
        let [old, new] = ["old", "new"].map(|build| open(root.path(), build));
        new.prune(&[old.current.clone()].into()).unwrap();
        assert_eq!(fs::read_to_string(&old.files()[0]).unwrap(), "old");
        new.prune(&HashSet::new()).unwrap();
        assert_eq!([&old, &new].map(|one| one.files()[0].exists()), [false, true]);
    }
}
