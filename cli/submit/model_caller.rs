//! Model calls that fanwave makes for itself, such as a review. Each runs as a map of one unit.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use fanwave_plan::{Budget, Spend, UnitSpec};
use fanwave_proto::v1;

use super::attend::cancel_on;
use super::follow::await_end_as_submitter;
use super::{Accepted, Job, Orders, Report, deliver, interrupts, orders, prepare_and_submit};
use crate::args::{Capacity, Global, Models, Reads, Submit};
use crate::exit::Interrupted;
use crate::lab::Handle;
use crate::map_file::Checked;
use crate::show::note;

pub struct ModelCaller<'a> {
    pub global: &'a Global,
    pub models: &'a Models,
    /// What is left for further calls.
    pub budget: Budget,
    /// For a unit that asks for a worktree.
    pub repository: Option<PathBuf>,
}

pub struct Answer {
    pub unit: v1::UnitView,
    /// Its one output, if it completed.
    pub text: Option<String>,
}

/// Why an answer goes back to the model.
pub struct Rejection {
    /// Is added to the prompt for the next call.
    pub feedback: String,
    /// Is returned if no repair is left.
    pub error: anyhow::Error,
}

impl Answer {
    pub fn into_text(self) -> anyhow::Result<String> {
        self.text.with_context(|| self.unit.error.unwrap_or_else(|| "it was cancelled".into()))
    }
}

impl<'a> ModelCaller<'a> {
    pub fn new(global: &'a Global, models: &'a Models) -> Self {
        Self { global, models, budget: models.budget(), repository: None }
    }

    /// Runs `unit` with `files` as its inputs, each a name and its content.
    pub async fn ask(&mut self, unit: UnitSpec, files: &[(&str, &str)]) -> anyhow::Result<Answer> {
        let folder = tempfile::tempdir()?;
        let interrupt = interrupts()?;
        for (name, content) in files {
            std::fs::write(folder.path().join(name), content)?;
        }
        let inputs = (!files.is_empty()).then(|| files.iter().map(|(name, _)| (*name).into()).collect());
        let job = self.job(UnitSpec { inputs, ..unit }, folder.path())?;
        let Some(Accepted { mut submitter, .. }) =
            prepare_and_submit(self.global, job, false, None, &interrupt).await?
        else {
            bail!(Interrupted)
        };
        let cancelling = cancel_on(interrupt.clone(), submitter.run.client(), submitter.run.run());
        tokio::select! {
            ended = await_end_as_submitter(&mut submitter.run) => ended?,
            _ = cancelling => {}
        }
        let run = &submitter.run;
        let mut report = Report::eventually(run, true).await?;
        let text = read_output(run).await?;
        run.client().mark_fetched(run.run()).await?;
        std::fs::write(orders::receipt(&run.folder), "{}")?;
        submitter.stop().await?;
        let charged = report.summary.usage.and_then(|used| used.charged);
        self.budget = self.budget.less(charged.map_or(Spend::NOTHING, Into::into));
        if interrupt.is_cancelled() {
            bail!(Interrupted);
        }
        Ok(Answer { unit: report.units.pop().unwrap_or_default().view, text })
    }

    /// Asks for `what` until `check` takes the answer, and sends it back at most `repairs` times.
    pub async fn ask_with_repairs<T>(
        &mut self,
        what: &str,
        mut unit: UnitSpec,
        files: &[(&str, &str)],
        mut repairs: u8,
        check: impl Fn(Answer) -> anyhow::Result<Result<T, Rejection>>,
    ) -> anyhow::Result<T> {
        loop {
            note(format_args!("Asking for {what}."));
            match check(self.ask(unit.clone(), files).await?)? {
                Ok(accepted) => return Ok(accepted),
                Err(rejection) if repairs == 0 => return Err(rejection.error),
                Err(rejection) => unit.prompt.get_or_insert_default().push_str(&rejection.feedback),
            }
            repairs -= 1;
        }
    }

    fn job(&self, unit: UnitSpec, folder: &Path) -> anyhow::Result<Job> {
        let title = unit.id.clone().unwrap_or_default();
        let repo = self.repository.clone().filter(|_| unit.worktree.is_some());
        let checked = Checked::of_unit(unit)?;
        let submit = Submit::default();
        let orders =
            Orders::new(&submit, folder, &Capacity::default())?.reading(&Reads { repo, ..Reads::default() })?;
        let mut job = Job::new(checked, &title, orders, &submit).with_models(self.models, self.budget);
        job.submission.unattended = true;
        Ok(job)
    }
}

async fn read_output(run: &Handle) -> anyhow::Result<Option<String>> {
    let (outputs, _) = deliver::list(run, "").await?;
    let Some(output) = outputs.first() else { return Ok(None) };
    let digest = output.content()?.digest();
    run.with_blobs(move |blobs| Ok(Some(fanwave_plan::text::decode(&blobs.bytes(digest)?)?))).await
}
