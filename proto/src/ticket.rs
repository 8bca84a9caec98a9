//! Tickets: one line that says where a lab is, how to recognise it, and who is asking.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

const PREFIX: &str = "fanwave1-";
const LONGEST: usize = 1024;
const CHECK_BYTES: usize = 4;

/// Bytes from the operating system's generator.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    bytes
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Role {
    Worker,
    Client,
    Viewer,
}

/// The hash of a coordinator's or a worker's certificate.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint([u8; 32]);

impl Fingerprint {
    pub fn of(certificate: &[u8]) -> Self {
        Self(blake3::hash(certificate).into())
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().ok().map(Self)
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        blake3::Hash::from(self.0).fmt(f)
    }
}

/// Has no `Display`, and its `Debug` hides it, so that it reaches no log.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Secret([u8; 32]);

impl Secret {
    pub fn generate() -> Self {
        Self(random())
    }

    /// What a coordinator keeps in its place.
    pub fn hash(&self) -> String {
        blake3::hash(&self.0).to_hex().to_string()
    }

    /// The value of the `authorization` header.
    pub fn header(&self) -> String {
        format!("Bearer {}", URL_SAFE_NO_PAD.encode(self.0))
    }

    pub fn from_header(header: &[u8]) -> Option<Self> {
        Some(Self(URL_SAFE_NO_PAD.decode(header.strip_prefix(b"Bearer ")?).ok()?.try_into().ok()?))
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ticket {
    pub role: Role,
    /// `HOST:PORT`.
    pub address: String,
    pub fingerprint: Fingerprint,
    pub secret: Secret,
    /// A file of the holder's with the address to try when nothing answers at the ticket's own.
    #[serde(skip)]
    pub forwarding: Option<std::path::PathBuf>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum TicketError {
    #[error("this is not a ticket; `fanwave invite` prints one, which starts with {PREFIX}")]
    NotATicket,
    #[error("the ticket is cut short or mistyped; copy the whole line again")]
    Damaged,
}

impl Ticket {
    /// The line to hand to the ticket's holder. It contains the secret.
    pub fn reveal(&self) -> String {
        Self::line_of(postcard::to_vec(self).expect("a vector grows as needed"))
    }

    /// Wraps a ticket's encoded fields with the prefix and a checksum.
    pub(crate) fn line_of(mut bytes: Vec<u8>) -> String {
        bytes.extend_from_slice(&blake3::hash(&bytes).as_bytes()[..CHECK_BYTES]);
        format!("{PREFIX}{}", URL_SAFE_NO_PAD.encode(bytes))
    }
}

impl FromStr for Ticket {
    type Err = TicketError;

    fn from_str(line: &str) -> Result<Self, TicketError> {
        let body =
            line.trim().strip_prefix(PREFIX).filter(|body| body.len() <= LONGEST).ok_or(TicketError::NotATicket)?;
        let bytes = URL_SAFE_NO_PAD.decode(body).map_err(|_| TicketError::Damaged)?;
        let checked = bytes
            .split_last_chunk::<CHECK_BYTES>()
            .filter(|(body, check)| blake3::hash(body).as_bytes().starts_with(*check));
        checked.and_then(|(body, _)| postcard::from_bytes(body).ok()).ok_or(TicketError::Damaged)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ticket() -> Ticket {
        Ticket {
            role: Role::Client,
            address: "lab.example:7420".into(),
            fingerprint: Fingerprint::of(b"x"),
            secret: Secret::generate(),
            forwarding: None,
        }
    }

    #[test]
    fn a_ticket_reads_back_with_its_line_end() {
        let ticket = ticket();
        assert_eq!(format!("{}\r\n", ticket.reveal()).parse(), Ok(ticket));
    }

    #[test]
    fn a_ticket_that_is_cut_anywhere_is_refused() {
        let line = ticket().reveal();
        assert!((0..line.len()).all(|end| line[..end].parse::<Ticket>().is_err()));
    }

    #[test]
    fn debug_output_hides_the_secret() {
        assert!(format!("{:?}", ticket()).contains("secret: Secret(..)"));
    }
}
