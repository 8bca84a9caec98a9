//! A line as it comes, and any bytes behind a valid checksum.
#![no_main]

// The parser alone, without gRPC and TLS around it.
#[path = "../../proto/src/ticket.rs"]
#[allow(dead_code)]
mod ticket;

use ticket::Ticket;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for line in [String::from_utf8_lossy(bytes).into_owned(), Ticket::line_of(bytes.into())] {
        if let Ok(ticket) = line.parse::<Ticket>() {
            assert_eq!(ticket.reveal().parse(), Ok(ticket));
        }
    }
});
