//! Reading an assignment.

use std::time::Duration;

use fanwave_plan::{Effort, names};
use fanwave_proto::v1::assignment::Work as WorkMessage;

use fanwave_proto::{Malformed, v1};

use super::header::Header;
use super::input::read_input;
use crate::task::{
    Assignment, Brief, Check, Exchange, ItemSource, Join, Private, Procedure, Recipe, Regenerated, Work, WorktreeSpec,
};

/// How many assignments, this one and those right after it, go to one process.
pub fn group_size(message: &v1::Assignment) -> usize {
    match &message.work {
        Some(WorkMessage::Model(model)) => model.group_size.max(1) as usize,
        _ => 1,
    }
}

pub fn read_assignment(message: v1::Assignment) -> Result<Assignment, Malformed> {
    let header = Header::new(message.attempt.ok_or(Malformed("assignment"))?);
    let first = header.message().first as usize;
    let inputs = message.inputs.into_iter().map(read_input).collect::<Result<_, _>>()?;
    Ok(Assignment {
        attempt: header.attempt(),
        run: header.message().run,
        unit: message.unit,
        number: message.number,
        batch: first..first + header.message().count as usize,
        booking: header.booking(),
        inputs: (!message.more_inputs).then_some(inputs),
        inline: message.inline,
        may_keep: message.may_keep,
        private: message.private.map(private).unwrap_or_default(),
        work: work(message.work.ok_or(Malformed("kind of work"))?)?,
    })
}

pub(super) fn read_check(message: v1::Check) -> Result<Check, Malformed> {
    Ok(Check { writer: message.writer, procedure: procedure(message.procedure)? })
}

fn work(message: WorkMessage) -> Result<Work, Malformed> {
    Ok(match message {
        WorkMessage::Command(work) => {
            Work::Command { procedure: procedure(work.procedure)?, run: work.run, may_decompose: work.may_decompose }
        }
        WorkMessage::Model(work) => Work::Model {
            procedure: procedure(work.procedure)?,
            brief: brief(work.brief),
            may_decompose: work.may_decompose,
        },
        WorkMessage::Judge(work) => Work::Judge {
            procedure: Procedure { worktree: work.worktree.map(worktree), ..Procedure::default() },
            brief: brief(work.brief),
        },
        WorkMessage::Finish(work) => {
            Work::Finish { procedure: procedure(work.procedure)?, join_stdout: work.join_stdout }
        }
        WorkMessage::Merge(work) => {
            Work::Merge { procedure: procedure(work.procedure)?, brief: work.brief.map(|message| brief(Some(message))) }
        }
        WorkMessage::List(work) => {
            Work::List { source: item_source(work.source)?, tells_repeats_apart: work.tells_repeats_apart }
        }
        WorkMessage::Join(work) => Work::Join(Join {
            outputs: work.outputs,
            item_limit: work.item_limit.map(|limit| limit as usize),
            stream: item_source(work.stream)?,
        }),
    })
}

fn procedure(message: Option<v1::Procedure>) -> Result<Procedure, Malformed> {
    let message = message.unwrap_or_default();
    let checkpoint = message.checkpoint.map(|name| names::relative_path(&name).ok_or(Malformed("checkpoint")));
    Ok(Procedure {
        setup: message.setup,
        check: message.check,
        cleanup: message.cleanup,
        env: message.env,
        timeout: message.timeout_micros.map(Duration::from_micros),
        outputs: message.outputs,
        schemas: message.schemas,
        keeps_stdout: message.keeps_stdout,
        own_name: message.own_name,
        item_source: item_source(message.item_source)?,
        is_batched: message.batched,
        items_in_turn: (message.items_in_turn > 0).then_some(message.items_in_turn as usize),
        item_limit: message.item_limit.map(|limit| limit as usize),
        has_rows: message.has_rows,
        hides_index: message.hides_index,
        checkpoint: checkpoint.transpose()?,
        worktree: message.worktree.map(worktree),
        environment: message.environment.map(read_recipe).transpose()?,
        is_confined: message.confined,
        in_place: message.in_place,
    })
}

pub fn read_recipe(message: v1::Environment) -> Result<Recipe, Malformed> {
    let method = serde_json::from_str(&message.method).ok().filter(|_| message.recipe != 0);
    Ok(Recipe { id: message.recipe, method: method.ok_or(Malformed("environment"))? })
}

fn item_source(message: Option<v1::ItemSource>) -> Result<Option<ItemSource>, Malformed> {
    let Some(message) = message else { return Ok(None) };
    let items = serde_json::from_str(&message.items).map_err(|_| Malformed("source of items"))?;
    Ok(Some(ItemSource::new(items, message.named_fields)))
}

fn worktree(message: v1::Worktree) -> WorktreeSpec {
    WorktreeSpec {
        base: message.base,
        head: message.head,
        may_change: message.is_writer.then_some(message.paths),
        setup: message.setup,
        regenerated: message
            .regenerated
            .into_iter()
            .map(|file| Regenerated { path: file.path, command: file.command })
            .collect(),
    }
}

fn private(message: v1::Private) -> Private {
    Private {
        details: true,
        outputs: message.outputs.into_iter().collect(),
        stdout: message.stdout,
        changes: message.changes,
        items: message.items,
        failed_items: message.failed_items,
    }
}

fn brief(message: Option<v1::Brief>) -> Brief {
    let message = message.unwrap_or_default();
    Brief {
        ask: message.ask,
        clauses: message.clauses,
        unit_type: message.r#type.parse().ok(),
        prompt: message.prompt,
        note: message.note,
        verify: message.verify,
        described: message.described,
        true_names: message.true_names,
        item_count: (message.item_count > 0).then_some(message.item_count),
        effort: message.effort.parse().unwrap_or(Effort::Medium),
        capabilities: message.capabilities,

        last_error: message.last_error,
        is_budgeted: message.budgeted,
        has_dollar_budget: message.has_dollar_budget,
        tools_allowed: message.tools_allowed.map(|tools| tools.names),
        tools_denied: message.tools_denied,
        is_invalidator: message.is_invalidator,
        makers: message.makers,
        reviews: message.reviews,
        may_ask: message.may_ask,
        exchanges: message
            .exchanges
            .into_iter()
            .map(|v1::Exchange { question, answer }| Exchange { question, answer })
            .collect(),
        may_be_sent_back: message.may_be_sent_back,
        purposes: message.purposes,
    }
}
