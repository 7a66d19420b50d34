//! File systems that end with this process.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, anyhow};
use erstwhile_load_tests::{Process, Scratch, wait_until};

/// A file system in a mount namespace of its own, which is reached through `/proc`. Nothing else
/// sees it. When its holder ends, however that happens, the kernel unmounts it and frees its loop
/// device.
pub struct Mount {
    _holder: Process,
    _scratch: Scratch,
    pub path: PathBuf,
}

impl Mount {
    pub async fn new(kind: &str, options: &str, device: &Path) -> Result<Self> {
        const HOLD: &str =
            r#"mount -t "$1" -o "$2" "$3" "$4" && : >"$4.mounted" && exec sleep 3600"#;
        let scratch = Scratch::new("erstwhile-disk.")?;
        let (point, log) =
            (scratch.path().canonicalize()?.join("disk"), scratch.path().join("log"));
        fs::create_dir(&point)?;
        let mut command = Command::new("unshare");
        if !rustix::process::geteuid().is_root() {
            command.arg("--map-root-user");
        }
        command.args(["--mount", "sh", "-c", HOLD, "holder", kind, options]).args([device, &point]);
        let mut holder = Process::spawn(&mut command, &log)?;
        let path = PathBuf::from(format!("/proc/{}/root{}", holder.id(), point.display()));
        wait_until(&format!("the {kind} is mounted"), async || match holder.exit_status() {
            Some(_) => {
                let reason = fs::read_to_string(&log).unwrap_or_default();
                Some(Err(anyhow!("cannot mount {kind}: {}", reason.trim().replace('\n', " "))))
            }
            None => point.with_extension("mounted").exists().then_some(Ok(())),
        })
        .await??;
        Ok(Self { _holder: holder, _scratch: scratch, path })
    }
}

pub fn size_bytes(folder: &Path) -> Result<u64> {
    let mut bytes = 0;
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        bytes += if path.is_dir() { size_bytes(&path)? } else { path.metadata()?.len() };
    }
    Ok(bytes)
}
