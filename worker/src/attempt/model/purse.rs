//! Reserving a call's cost from the run's budget, and counting what it came to.

use std::time::Duration;

use fanwave_plan::{Runner, Spend};
use fanwave_proto::v1;
use fanwave_proto::v1::failed::Kind;
use fanwave_proto::v1::result::Outcome;

use crate::attempt::{Attempt, failed, failed_by};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// One call with these tokens, at the runner's price if it has one.
pub fn priced(runner: &Runner, (input_tokens, output_tokens): (u64, u64)) -> Spend {
    let nanodollars = runner.price.map_or(0, |price| price.of_call(input_tokens, output_tokens));
    Spend {
        calls: 1,
        input_tokens,
        output_tokens,
        nanodollars,
        tokens_unknown: false,
        cost_unknown: runner.price.is_none(),
    }
}

/// What a call came to, by what it reported. Anything that it did not is taken to be all that was `reserved`.
pub fn settled(runner: &Runner, reserved: Spend, tokens: Option<(u64, u64)>, dollars: Option<f64>) -> Spend {
    let is_flat = runner.price.is_some_and(|price| !price.is_by_token());
    let spend = tokens.map_or(Spend { cost_unknown: !is_flat, ..reserved.unknown() }, |tokens| priced(runner, tokens));
    match dollars {
        Some(dollars) if spend.cost_unknown => {
            Spend { nanodollars: Spend::nanodollars_from(dollars), cost_unknown: false, ..spend }
        }
        None if spend.cost_unknown => Spend { nanodollars: reserved.nanodollars, ..spend },
        _ => spend,
    }
}

impl Attempt<'_> {
    /// Returns what was set aside, which with `can_be_capped` may be fewer dollars than `call` has.
    pub(super) fn reserve(&self, call: Spend, can_be_capped: bool) -> Result<Spend, Outcome> {
        if !self.spec.brief.as_ref().is_some_and(|brief| brief.budgeted) {
            return Ok(call);
        }
        let (remote, mut pause) = (self.remote, FIRST_PAUSE);
        let request = v1::Reservation {
            attempt: remote.attempt,
            spent: Some(self.spent.get().into()),
            call: Some(call.into()),
            can_be_capped,
        };
        loop {
            let grant = remote
                .persist(|| remote.call(remote.client.clone().reserve(request)))
                .map_err(failed_by(Kind::Budget))?;
            match grant.into_inner() {
                v1::Grant { granted: Some(granted), .. } => return Ok(granted.into()),
                v1::Grant { refused: Some(why), .. } => return Err(failed(Kind::Budget, why)),
                _ => self.wait_for(async { tokio::time::sleep(pause).await })?,
            }
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    pub(super) fn pay(&self, spend: Spend) {
        self.spent.set(self.spent.get() + spend);
    }

    /// Gives up if the attempt is stopped.
    pub(in crate::attempt) fn wait_for<T>(&self, work: impl Future<Output = T>) -> Result<T, Outcome> {
        self.remote
            .runtime
            .block_on(self.control.transfers.run_until_cancelled(work))
            .ok_or(Outcome::Interrupted(v1::Nothing {}))
    }
}
