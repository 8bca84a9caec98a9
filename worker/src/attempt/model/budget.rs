//! Reserving a call's cost from the run's budget, and counting what it came to.

use std::time::Duration;

use fanwave_plan::{Runner, Spend};

use crate::attempt::context::Attempt;
use crate::task::{FailureKind, Incomplete, failed, failed_by};
use crate::wire::Grant;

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

/// What a call cost. For any figure that it did not report, the whole amount `reserved` is charged.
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

/// Returns what was set aside, which with `can_be_capped` may be fewer dollars than `call` has.
pub fn reserve(attempt: &Attempt<'_>, call: Spend, can_be_capped: bool) -> Result<Spend, Incomplete> {
    if !attempt.assignment().work.brief().is_some_and(|brief| brief.is_budgeted) {
        return Ok(call);
    }
    let mut pause = FIRST_PAUSE;
    loop {
        match attempt
            .coordinator()
            .reserve(attempt.spent(), call, can_be_capped)
            .map_err(failed_by(FailureKind::Budget))?
        {
            Grant::Granted(granted) => return Ok(granted),
            Grant::Refused(why) => return Err(failed(FailureKind::Budget, why)),
            Grant::Wait => attempt.wait_for(async { tokio::time::sleep(pause).await })?,
        }
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}
