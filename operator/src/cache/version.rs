//! The order of resource versions.

/// Versions of one kind of object are rising integers. Where they are not, nothing is older.
pub(crate) fn is_older(version: &str, than: &str) -> bool {
    matches!((version.parse::<u128>(), than.parse::<u128>()), (Ok(version), Ok(than)) if version < than)
}
