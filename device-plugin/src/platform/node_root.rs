//! The node's files, as the agent's container sees them.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Component, Path, PathBuf},
};

const MAX_FILE: u64 = 1 << 20;
const MAX_FILES: usize = 256;
/// Linux's own.
const MAX_LINKS: u32 = 40;

#[derive(Clone, Debug)]
pub(crate) struct NodeRoot(pub PathBuf);

impl NodeRoot {
    /// Where the agent finds a path of the node's. An absolute link, as /var/run usually is, would
    /// otherwise lead into the agent's own image.
    pub(crate) fn resolve(&self, path: &Path) -> PathBuf {
        let (mut resolved, mut links_left) = (PathBuf::new(), MAX_LINKS);
        self.follow(&mut resolved, path, &mut links_left);
        self.0.join(resolved)
    }

    fn follow(&self, resolved: &mut PathBuf, path: &Path, links_left: &mut u32) {
        for part in path.components() {
            match part {
                Component::RootDir => resolved.clear(),
                Component::ParentDir => drop(resolved.pop()),
                Component::Normal(name) => {
                    match fs::read_link(self.0.join(&*resolved).join(name)) {
                        Ok(target) if *links_left > 0 => {
                            *links_left -= 1;
                            self.follow(resolved, &target, links_left);
                        }
                        _ => resolved.push(name),
                    }
                }
                _ => {}
            }
        }
    }

    pub(super) fn read(&self, path: impl AsRef<Path>) -> Option<String> {
        io::read_to_string(File::open(self.resolve(path.as_ref())).ok()?.take(MAX_FILE)).ok()
    }

    /// By their paths on the node, in order of name.
    pub(super) fn files_in(&self, directory: &Path) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.resolve(directory)).into_iter().flatten().flatten();
        let mut files: Vec<_> =
            entries.take(MAX_FILES).map(|it| directory.join(it.file_name())).collect();
        files.sort_unstable();
        files
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_never_lead_out_of_the_node() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("var")).unwrap();
        for (link, target) in [("var/run", "/run"), ("var/up", "../../../etc"), ("loop", "/loop")] {
            symlink(target, root.path().join(link)).unwrap();
        }
        let node = NodeRoot(root.path().into());
        for (path, expected) in
            [("/var/run/cdi", "run/cdi"), ("/var/up/a", "etc/a"), ("/loop", "loop")]
        {
            assert_eq!(node.resolve(path.as_ref()), root.path().join(expected));
        }
    }
}
