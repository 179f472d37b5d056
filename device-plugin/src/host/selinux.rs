//! Lets containers use the agent's files on a node that has SELinux.

use std::{fs, io, path::Path};

use rustix::fs::{XattrFlags, lgetxattr, lsetxattr};

const ATTRIBUTE: &str = "security.selinux";
/// With no categories, every container may use it. Their mounts keep them apart, as without SELinux.
const SHARED: &str = "system_u:object_r:container_file_t:s0";

/// New files take their directory's type, so once at each start is enough. Files have no label
/// where there is no SELinux, and are then left alone.
pub(super) fn share(path: &Path) -> io::Result<()> {
    if lgetxattr(path, ATTRIBUTE, &mut [0u8; 0][..]).is_err() {
        return Ok(());
    }
    lsetxattr(path, ATTRIBUTE, SHARED.as_bytes(), XattrFlags::empty())?;
    if path.symlink_metadata()?.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| share(&entry?.path()))?;
    }
    Ok(())
}
