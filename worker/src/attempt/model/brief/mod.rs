//! What a model is told: about its work, about its files, and how to answer.

mod answering;
mod files;
mod work;

use std::fmt::Write;
use std::path::Path;

use fanwave_plan::{Name, names};
use serde_json::{Value, json};

pub use answering::for_group;

use crate::attempt::draft::Draft;
use crate::attempt::invoker::Invoker;
use crate::attempt::stage::{REVIEWED, StagedJob};
use crate::task::{Assignment, Brief, Job, Procedure, Role};
use crate::worktree::Worktree;

/// Writes the texts for one job that has a brief.
pub struct Briefing<'a> {
    job: Job<'a>,
    /// The folder with its inputs and outputs.
    work: &'a Path,
    items: &'a [Name],
    /// With its placeholders filled.
    prompt: &'a str,
    inputs: &'a [(Name, Role)],
    tree: Option<&'a Worktree>,
    draft: Option<&'a Draft>,
}

/// A task's name in its group, and that of its folder.
pub fn label(assignment: &Assignment) -> String {
    if assignment.batch.is_empty() {
        names::staged(&assignment.unit).into()
    } else {
        format!("{}[{}]", assignment.unit, assignment.batch.start)
    }
}

fn section(out: &mut String, title: &str, lines: impl IntoIterator<Item = String>) {
    let body: Vec<String> = lines.into_iter().filter(|line| !line.is_empty()).collect();
    if !body.is_empty() {
        write!(out, "## {title}\n\n{}\n\n", body.join("\n")).expect("a string takes any text");
    }
}

/// In a fence longer than any inside it.
pub fn fenced(content: &str) -> String {
    let longest = content.split(|character| character != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}\n{}\n{fence}", content.trim_end_matches('\n'))
}

/// What an agent would be told, before there are any files. `None` unless the assignment is a model's.
pub fn preview_brief(assignment: &Assignment, inputs: Vec<Name>) -> Option<String> {
    let job = Job::of(assignment)?;
    let has_tree = job.procedure.worktree.is_some();
    let reviewed = (has_tree && !job.reviews().is_empty()).then(|| (REVIEWED.into(), Role::ToCheck));
    let inputs: Vec<_> = inputs.into_iter().map(|name| (name, Role::Read)).chain(reviewed).collect();
    let has_items = !assignment.batch.is_empty() || job.procedure.items_in_turn.is_some();
    let items = [Name::from("{item}")];
    let work = Path::new("$FANWAVE_IO");
    let briefing = Briefing {
        job,
        work,
        items: if has_items { &items } else { &[] },
        prompt: &job.brief()?.prompt,
        inputs: &inputs,
        tree: None,
        draft: None,
    };
    Some(briefing.for_agent(if has_tree { Path::new("/") } else { work }))
}

impl<'a> Briefing<'a> {
    pub fn new(invoker: &'a Invoker<'a>, inputs: &'a [(Name, Role)], tree: Option<&'a Worktree>) -> Self {
        let (job, work) = (invoker.job(), invoker.folders().work());
        Self { job, work, items: invoker.items(), prompt: invoker.prompt(), inputs, tree, draft: None }
    }

    pub fn of(staged: &'a StagedJob<'a>) -> Self {
        Self { draft: Some(staged.draft()), ..Self::new(staged.invoker(), staged.given(), staged.worktree()) }
    }

    pub fn procedure(&self) -> &'a Procedure {
        self.job.procedure
    }

    pub fn brief(&self) -> &'a Brief {
        self.job.brief().expect("a model's job has a brief")
    }

    fn first_index(&self) -> usize {
        self.job.assignment.batch.start
    }

    /// All but how to answer, with its files named as seen from the folder `from`.
    fn with_files(&self, from: &Path) -> String {
        [self.common_part(), self.about_repository(), self.own_part(), self.about_files(from)].concat()
    }

    pub fn for_agent(&self, from: &Path) -> String {
        [self.with_files(from), self.about_sub_plans(from), self.about_verdict()].concat()
    }

    /// One line of a local program's input. Its paths are absolute.
    pub fn for_program(&self) -> Value {
        let path = |name: &str| self.work.join(name);
        json!({
            "task": label(self.job.assignment),
            "type": self.brief().type_name(),
            "prompt": self.prompt,
            "items": self.items,
            "index": self.first_index(),
            "folder": self.work,
            "inputs": self.inputs.iter().map(|(name, _)| path(name)).collect::<Vec<_>>(),
            "outputs": self.procedure().outputs.iter().map(|name| path(name)).collect::<Vec<_>>(),
            "brief": self.common_part() + &self.own_part(),
        })
    }
}
