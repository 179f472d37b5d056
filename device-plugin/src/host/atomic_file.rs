//! Writing a file so that after a crash it is the old one or the new one, never a part.

use std::{
    fs::Permissions,
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use tempfile::NamedTempFile;

pub(crate) fn write(path: &Path, content: &[u8]) -> io::Result<()> {
    // Without the draft's random name, or a lasting failure would read as a new one each time.
    let plain = |error: io::Error| io::Error::from(error.kind());
    let mut draft = NamedTempFile::new_in(path.with_file_name("")).map_err(plain)?;
    let file = draft.as_file_mut();
    file.write_all(content)?;
    file.set_permissions(Permissions::from_mode(0o644))?;
    file.sync_data()?;
    draft.persist(path).map(drop).map_err(|failure| failure.error)
}
