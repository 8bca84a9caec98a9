//! What the worker's own variables mean to the units that inherit them.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use fanwave_plan::variables;

/// Whether every unit and every runner gets this variable.
pub(crate) fn is_basic(name: &str) -> bool {
    const CERTIFICATES: [&str; 4] = ["SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"];
    ["PATH", "HOME", "USER", "LOGNAME", "LANG", "LANGUAGE", "TZ"].contains(&name)
        || CERTIFICATES.contains(&name)
        || name.starts_with("LC_")
}

/// Whether a unit gets another value than the worker's own.
pub fn is_replaced(name: &str) -> bool {
    variables::is_fanwaves(name) || name == "TMPDIR"
}

/// Whether a unit that inherits this variable may give another result when its value changes.
pub fn can_change_results(name: &str) -> bool {
    !variables::describes_terminal(name) && !is_replaced(name) && name != "FANWAVE_HOME"
}

/// A hash of all that a worker brings to a result: its system, and the variables that its units inherit.
pub(crate) fn surroundings(inherited: &[(OsString, OsString)]) -> u64 {
    let counted = inherited.iter().filter(|(name, _)| can_change_results(&name.to_string_lossy()));
    let sorted: BTreeSet<_> = counted.map(|(name, value)| (name.as_bytes(), value.as_bytes())).collect();
    let all =
        postcard::to_vec(&(std::env::consts::OS, std::env::consts::ARCH, sorted)).expect("a vector grows as needed");
    u64::from_le_bytes(*blake3::hash(&all).as_bytes().first_chunk().expect("a hash is longer"))
}
