//! What the worker's own variables mean to the units that inherit them.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use fanwave_blobs::short_hash;
use fanwave_plan::variables;

/// These name the certificates that a machine trusts.
pub(crate) const CERTIFICATES: &[&str] =
    &["SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"];
const PROXIES: &[&str] = &["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"];

/// Whether every unit and every runner gets this variable.
pub(crate) fn is_basic(name: &str) -> bool {
    ["PATH", "HOME", "USER", "LOGNAME", "LANG", "LANGUAGE", "TZ"].contains(&name)
        || CERTIFICATES.contains(&name)
        || name.starts_with("LC_")
}

/// Whether it says how this machine reaches the internet. Agents and builds need those.
pub(crate) fn is_about_network(name: &str) -> bool {
    CERTIFICATES.contains(&name) || PROXIES.contains(&name)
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
    short_hash(&all)
}
