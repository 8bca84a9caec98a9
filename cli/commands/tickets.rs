//! `invite`, `revoke` and `login`.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use fanwave_coordinator::{Issued, LabHome};
use fanwave_plan::text;
use fanwave_proto::{Ticket, v1};
use serde_json::json;

use crate::args::{Global, Invite, Revoke};
use crate::home::{Home, given_ticket};
use crate::lab::Lab;
use crate::show::{self, note, table};

/// A script may invite just after it has started the coordinator.
const FIRST_START: Duration = Duration::from_secs(3);

pub async fn invite(global: &Global, args: Invite) -> anyhow::Result<()> {
    let (home, start) = (LabHome::new(&args.state.state), Instant::now());
    while home.address().is_none() && start.elapsed() < FIRST_START {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    for &role in &args.roles {
        let (mut ticket, issued) = home.invite(role)?;
        ticket.address = args.advertise.clone().unwrap_or(ticket.address);
        if global.json {
            show::print_json(
                &json!({"ticket": ticket.reveal(), "id": issued.id(), "role": role, "address": ticket.address}),
            )?;
            continue;
        }
        note(format_args!("A {role} ticket for {}, with the id {}. Keep it secret.", ticket.address, issued.id()));
        show::print(if args.roles.len() > 1 { format!("{role} {}", ticket.reveal()) } else { ticket.reveal() })?;
    }
    Ok(())
}

pub fn revoke(global: &Global, args: Revoke) -> anyhow::Result<()> {
    let home = LabHome::new(&args.state.state);
    let mut tickets = home.issued()?;
    if !args.list {
        tickets = chosen(global, &home, tickets, args.which.as_deref())?;
        tickets.iter().try_for_each(|ticket| home.revoke(ticket))?;
    }
    let state = if args.list { "valid" } else { "revoked" };
    Ok(match global.json {
        true => show::print_json(
            &json!({"tickets": tickets.iter().map(|one| json!({"id": one.id(), "role": one.role, "state": state})).collect::<Vec<_>>()}),
        ),
        false => show::print(table(
            ["ID", "ROLE", "STATE"],
            tickets.iter().map(|one| [one.id().into(), one.role.to_string(), state.into()]),
        )),
    }?)
}

fn chosen(
    global: &Global,
    home: &LabHome,
    mut tickets: Vec<Issued>,
    which: Option<&str>,
) -> anyhow::Result<Vec<Issued>> {
    match which {
        Some(which) => tickets.retain(|ticket| ticket.id() == which || which.parse() == Ok(ticket.role)),
        None => {
            let ticket = given_ticket(global)?
                .context("say which ticket: its id, a role, or --ticket-file; --list shows the ids")?;
            tickets = home.recognise(&ticket.secret).into_iter().collect();
        }
    }
    if tickets.is_empty() {
        bail!("this lab has no such ticket; --list shows their ids");
    }
    Ok(tickets)
}

pub async fn login(global: &Global, forget: bool) -> anyhow::Result<()> {
    let home = Home::find()?;
    if forget {
        return Ok(home.forget_tickets()?);
    }
    let ticket = given_ticket(global)?.map_or_else(from_stdin, Ok)?;
    let identity = Lab::remote(ticket.clone()).client.identify(v1::Nothing {}).await?.into_inner();
    let path = home.save_ticket(&ticket)?;
    home.note_address(&ticket)?;
    Ok(match global.json {
        true => show::print_json(&identity),
        false => {
            show::print(format_args!("Saved a {} ticket for {} in {}", identity.role, ticket.address, path.display()))
        }
    }?)
}

fn from_stdin() -> anyhow::Result<Ticket> {
    if !std::io::stdin().is_terminal() {
        return Ok(text::read("/dev/stdin".as_ref())?.parse()?);
    }
    note("Paste the ticket:");
    Ok(std::io::stdin().lines().next().transpose()?.unwrap_or_default().parse()?)
}
