//! Which file a URL names.

use std::path::{Path, PathBuf};

use erstwhile_schemas::Problem;
use percent_encoding::percent_decode_str;

use crate::ingest::Failure;

/// The file that `sqlite://relative` or `sqlite:///absolute` names, with every link followed.
pub fn sqlite_path(url: &str, folder: Option<&Path>) -> Result<PathBuf, Failure> {
    let folder = folder.ok_or_else(|| {
        Failure::fatal("this broker reads no SQLite files; start it with --sqlite-dir DIR")
    })?;
    let folder = folder
        .canonicalize()
        .map_err(|error| Failure::retry(format!("cannot open the --sqlite-dir: {error}")))?;
    let name = percent_decode_str(url.split_once("://").unwrap_or_default().1).decode_utf8_lossy();
    // One answer for both, so that it does not tell which files exist elsewhere.
    let path = folder.join(&*name).canonicalize().ok();
    path.filter(|path| path.starts_with(&folder) && path.is_file()).ok_or_else(|| {
        // A file that is being replaced comes back by itself.
        Failure::Retry(Problem::invalid(format!(
            "there is no file {name:?} under the broker's --sqlite-dir, {}; a link may not lead \
             out of it",
            folder.display()
        )))
    })
}
