//! A question of fanwave's own for a model. It runs as a map of one unit, like any other.

use anyhow::{Context, bail};
use fanwave_plan::{Budget, Spend, UnitSpec};
use fanwave_proto::v1;

use super::attend::cancel_on;
use super::follow::await_end_here;
use super::{Job, Orders, deliver, hand_in, interrupts, orders};
use crate::args::{Capacity, Global, Models, Submit};
use crate::exit::Interrupted;
use crate::map_file::Checked;
use crate::show::report::Report;

pub struct Errand<'a> {
    pub global: &'a Global,
    pub models: &'a Models,
    /// What is left for further calls.
    pub budget: Budget,
}

pub struct Answer {
    pub unit: v1::UnitView,
    /// Its one output, if it completed.
    pub text: Option<String>,
}

impl Answer {
    pub fn into_text(self) -> anyhow::Result<String> {
        self.text.with_context(|| self.unit.error.unwrap_or_else(|| "it was cancelled".into()))
    }
}

impl<'a> Errand<'a> {
    pub fn new(global: &'a Global, models: &'a Models) -> Self {
        Self { global, models, budget: models.budget() }
    }

    /// Runs `unit` with `files` as its inputs, each a name and its content.
    pub async fn ask(&mut self, unit: UnitSpec, files: &[(&str, &str)]) -> anyhow::Result<Answer> {
        let (folder, interrupt) = (tempfile::tempdir()?, interrupts()?);
        files.iter().try_for_each(|(name, content)| std::fs::write(folder.path().join(name), content))?;
        let unit = UnitSpec {
            inputs: (!files.is_empty()).then(|| files.iter().map(|(name, _)| (*name).into()).collect()),
            ..unit
        };
        let (title, submit) = (unit.id.clone().unwrap_or_default(), Submit::default());
        let checked = Checked::of_unit(unit)?;
        let job = Job::new(checked, &title, Orders::new(&submit, folder.path(), &Capacity::default())?, &submit);
        let Some(mut submitter) =
            hand_in(self.global, job.with_models(self.models, self.budget), false, None, &interrupt).await?
        else {
            bail!(Interrupted)
        };
        let cancelling = cancel_on(interrupt.clone(), submitter.run.client(), submitter.run.run());
        tokio::select! {
            ended = await_end_here(&mut submitter.run) => ended?,
            _ = cancelling => {}
        }
        let run = &submitter.run;
        let (mut report, (outputs, _)) = (Report::eventually(run, true).await?, deliver::list(run, "").await?);
        let read = move |blobs: &dyn fanwave_blobs::Source| {
            outputs
                .first()
                .map(|output| Ok(fanwave_plan::text::decode(&blobs.bytes(output.content()?.digest())?)?))
                .transpose()
        };
        let text = run.with_blobs(read).await?;
        run.client().mark_fetched(run.run()).await?;
        std::fs::write(orders::receipt(&run.folder), "{}")?;
        submitter.stop().await?;
        self.budget =
            self.budget.less(report.summary.usage.and_then(|used| used.charged).map_or(Spend::NOTHING, Into::into));
        if interrupt.is_cancelled() {
            bail!(Interrupted);
        }
        Ok(Answer { unit: report.units.pop().unwrap_or_default().view, text })
    }
}
