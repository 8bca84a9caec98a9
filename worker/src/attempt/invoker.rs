//! What a command is given besides its inputs: its items, its variables and its arguments.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use fanwave_blobs::at;
use fanwave_plan::{CommandLine, Invocation, Item, ItemRow, Name, Template, limits};

use super::enclosure::Enclosure;
use super::inputs::Inputs;
use super::variables::{Pairs, Resolver};
use crate::capacity::gpu_variables;
use crate::process::Folders;
use crate::system;
use crate::task::Job;
use crate::worktree::Worktree;

/// Where a task writes a sub-plan, in its folder.
pub const SUB_PLAN: &str = "fanwave-subplan";
/// The file beside its folder that a task appends its progress and metrics to.
pub const REPORT: &str = "report";
/// Left free in one exec, for a script that passes its arguments on with a few more.
const HEADROOM_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    Setup,
    Run,
    Check,
    Cleanup,
}

/// What the machine that runs it adds to a job's variables.
#[derive(Clone, Copy)]
pub struct Host<'a> {
    pub worker: &'a str,
    pub inherited: &'a [(OsString, OsString)],
}

pub struct Invoker<'a> {
    job: Job<'a>,
    folders: &'a Folders,
    of_worker: &'a [(OsString, OsString)],
    enclosure: Enclosure,
    items: Vec<Name>,
    cpus: u64,
    /// fanwave's variables, less those that name items.
    own: Pairs,
    folder: PathBuf,
    variables: Pairs,
    prompt: String,
    notes: BTreeSet<String>,
}

/// What a word or a variable takes in an exec: its bytes, a NUL and a pointer.
fn exec_size(bytes: usize) -> usize {
    bytes + 1 + size_of::<usize>()
}

impl<'a> Invoker<'a> {
    /// Writes the files that the variables name. With `tree`, the commands run at its root.
    pub fn prepare(
        job: Job<'a>,
        items: Vec<Name>,
        inputs: Inputs<'_>,
        folders: &'a Folders,
        host: Host<'a>,
        enclosure: Enclosure,
        tree: Option<&Worktree>,
    ) -> io::Result<Self> {
        let millicores = job.assignment.booking.resources.millicores;
        let mut invoker = Self {
            job,
            folders,
            of_worker: host.inherited,
            enclosure,
            items,
            cpus: millicores.div_ceil(1000).max(1),
            own: Vec::new(),
            folder: tree.map_or(folders.work(), Worktree::root).into(),
            variables: Vec::new(),
            prompt: String::new(),
            notes: BTreeSet::new(),
        };
        if job.starts_no_process() {
            return Ok(invoker);
        }
        invoker.describe(host, tree);
        invoker.add_failed_items(inputs)?;
        let all = 0..invoker.items.len();
        let prompt = job.brief().map_or("", |brief| &brief.prompt);
        invoker.prompt = Template::parse(prompt).fill(&invoker.items_at(all.clone())).map_err(io::Error::other)?;
        (invoker.variables, invoker.notes) = invoker.variables_for(all)?;
        Ok(invoker)
    }

    fn set(&mut self, name: &str, value: impl ToString) {
        self.own.push((name.to_owned(), value.to_string()));
    }

    fn describe(&mut self, host: Host<'_>, tree: Option<&Worktree>) {
        let work = self.folders.work();
        let assignment = self.job.assignment;
        self.set("PWD", self.folder.display().to_string());
        self.set("FANWAVE_IO", work.display());
        self.set("FANWAVE_REPORT", self.folders.aside(REPORT).display());
        if let Some(name) = self.job.procedure.checkpoint.as_ref().filter(|_| !self.job.is_warm_start()) {
            self.set("FANWAVE_CHECKPOINT", work.join(name).display());
        }
        if self.job.may_decompose {
            self.set("FANWAVE_SUBPLAN", work.join(SUB_PLAN).display());
        }
        if let Some(tree) = tree {
            self.set("FANWAVE_BASE", tree.base());
        }
        self.set("FANWAVE_RUN", format_args!("{:010x}", assignment.run));
        self.set("FANWAVE_UNIT", self.job.unit);
        self.set("FANWAVE_ATTEMPT", self.job.attempt_number());
        self.set("FANWAVE_WORKER", host.worker);
        self.set("FANWAVE_CPUS", self.cpus);
        self.set("FANWAVE_CACHE", self.enclosure.cache().display().to_string());
        if let Some(folder) = self.enclosure.environment() {
            self.set("FANWAVE_ENV", folder.display());
        }
        for (name, value) in gpu_variables(self.enclosure.gpus()) {
            self.set(name, value);
        }
        let (trace, span) = fanwave_proto::trace_ids(assignment.run, assignment.attempt);
        self.set("TRACEPARENT", format_args!("00-{trace:032x}-{span:016x}-01"));
    }

    /// Returns the variable that names the file.
    fn write_aside(&self, variable: &str, name: &str, content: &[u8]) -> io::Result<(String, String)> {
        let path = self.folders.aside(name);
        fs::write(&path, content).map_err(at(&path))?;
        Ok((variable.to_owned(), path.display().to_string()))
    }

    fn add_failed_items(&mut self, inputs: Inputs<'_>) -> io::Result<()> {
        let lists = inputs.list().failed_items.iter().map(|&list| inputs.source().bytes(list));
        let lists = lists.collect::<io::Result<Vec<_>>>()?;
        if !lists.is_empty() {
            self.own.push(self.write_aside("FANWAVE_FAILED_ITEMS", "failed-items", &lists.concat())?);
        }
        Ok(())
    }

    pub fn job(&self) -> Job<'a> {
        self.job
    }

    pub fn enclosure(&self) -> &Enclosure {
        &self.enclosure
    }

    fn inherited(&self) -> &[(OsString, OsString)] {
        self.enclosure.inherited().unwrap_or(self.of_worker)
    }

    pub fn folders(&self) -> &'a Folders {
        self.folders
    }

    /// Where its commands run.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// For a process that has all of its items. Of two values for a variable, the later counts.
    pub fn variables(&self) -> &[(String, String)] {
        &self.variables
    }

    /// Its outputs, as its commands know them.
    pub fn output_paths(&self) -> impl Iterator<Item = PathBuf> {
        self.job.procedure.outputs.iter().map(|output| self.folders.work().join(output))
    }

    pub fn items(&self) -> &[Name] {
        &self.items
    }

    /// The index, in the unit, of the first of its items.
    pub fn first_index(&self) -> usize {
        self.job.assignment.batch.start
    }

    /// A model's instructions, with their placeholders filled.
    pub fn prompt(&self) -> &str {
        &self.prompt
    }

    /// What its owner must be told about the unit's `env`.
    pub fn notes(&self) -> impl Iterator<Item = &String> {
        self.notes.iter()
    }

    fn items_at(&self, positions: Range<usize>) -> Vec<Item<'_>> {
        positions.map(|position| Item { text: &self.items[position], index: self.first_index() + position }).collect()
    }

    fn variables_for(&self, positions: Range<usize>) -> io::Result<(Pairs, BTreeSet<String>)> {
        let mut own = self.own.clone();
        let items = self.items_at(positions.clone());
        if let Some(first) = items.first() {
            own.push(("FANWAVE_ITEM".into(), first.text.into()));
            if !self.job.procedure.hides_index {
                own.push(("FANWAVE_ITEM_INDEX".into(), first.index.to_string()));
            }
            if let Some(row) = self.job.procedure.has_rows.then(|| ItemRow::parse(first.text)).flatten() {
                own.extend(row.variables());
            }
            let ended_by = |end: &str| items.iter().flat_map(|item| [item.text, end]).collect::<String>();
            let name = format!("items-{}-{}", positions.start, positions.end);
            own.push(self.write_aside("FANWAVE_ITEMS_FILE", &name, ended_by("\n").as_bytes())?);
            if self.job.procedure.is_batched {
                own.push(self.write_aside("FANWAVE_ITEMS_FILE0", &format!("{name}-0"), ended_by("\0").as_bytes())?);
            }
        }
        let mut defaults = vec![("TMPDIR".to_owned(), self.folders.tmp().display().to_string())];
        if self.job.is_warm_start() {
            // What Python holds in a buffer would come out in a later task's log.
            defaults.push(("PYTHONUNBUFFERED".into(), "1".into()));
        }
        defaults.extend_from_slice(self.enclosure.defaults());
        let resolver =
            Resolver::new(self.inherited(), &defaults, &self.job.procedure.env, &own, &items[..items.len().min(1)]);
        resolver.resolve(self.cpus).map_err(io::Error::other)
    }

    /// A step's command, if the unit has that step.
    pub fn command(&self, step: Step) -> Option<CommandLine<'a>> {
        let procedure = self.job.procedure;
        let words = match step {
            Step::Setup | Step::Cleanup if self.job.is_warm_task() => &[][..],
            Step::Setup => &procedure.setup,
            Step::Run => self.job.command(),
            Step::Check => &procedure.check,
            Step::Cleanup => &procedure.cleanup,
        };
        (!words.is_empty()).then(|| CommandLine::parse(&words.iter().map(String::as_str).collect::<Vec<_>>()))
    }

    /// The items of each process that a step takes, one after another. There are several where a
    /// writer's items share its worktree, and where one exec would not hold a whole batch.
    pub fn turns(&self, step: Step, command: &CommandLine<'_>) -> Vec<Range<usize>> {
        let most = match self.job.procedure.items_in_turn {
            _ if command.takes_one_item() => 1,
            Some(each) if step == Step::Run => each,
            _ => usize::MAX,
        };
        let mut turns = Vec::new();
        let mut first = 0;
        let mut used = 0;
        let room =
            if self.items.len() > 1 && command.repeats_words() { self.room_for_items(command) } else { usize::MAX };
        for (position, item) in self.items_at(0..self.items.len()).into_iter().enumerate() {
            let size: usize = command.words_for(item).map(|word| exec_size(word.len())).sum();
            if position > first && (position - first == most || used + size > room) {
                turns.push(first..position);
                first = position;
                // The first item of each process is in a variable too.
                used = item.text.len();
            }
            used += size;
        }
        turns.push(first..self.items.len());
        turns
    }

    fn room_for_items(&self, command: &CommandLine<'_>) -> usize {
        let words = command.invocation(&[]).map(|invocation| invocation.argv).unwrap_or_default();
        let inherited = self.inherited().iter().map(|(name, value)| name.len() + 1 + value.len());
        let variables = self.variables.iter().map(|(name, value)| name.len() + 1 + value.len());
        let taken: usize = words.iter().map(String::len).chain(inherited).chain(variables).map(exec_size).sum();
        system::exec_bytes().saturating_sub(taken + HEADROOM_BYTES)
    }

    /// The arguments and all the variables of the process for some of its items.
    pub fn invocation(&self, command: &CommandLine<'_>, turn: Range<usize>) -> io::Result<Invocation> {
        let mut invocation = command.invocation(&self.items_at(turn.clone())).map_err(io::Error::other)?;
        let mut variables =
            if turn.len() == self.items.len() { self.variables.clone() } else { self.variables_for(turn)?.0 };
        variables.append(&mut invocation.variables);
        let script = invocation.script.map(|position| &mut invocation.argv[position]);
        if let Some(script) = script.filter(|script| script.len() > limits::WORD_BYTES) {
            variables.push(self.write_aside(
                "FANWAVE_SCRIPT",
                blake3::hash(script.as_bytes()).to_hex().as_str(),
                script.as_bytes(),
            )?);
            *script = ". \"$FANWAVE_SCRIPT\"".into();
        }
        Ok(Invocation { variables, ..invocation })
    }

    /// The `PATH` that its commands are looked for on.
    pub fn search_path(&self) -> OsString {
        let own = self.variables.iter().rfind(|(name, _)| name == "PATH").map(|(_, value)| value.into());
        own.or_else(|| self.inherited().iter().find(|(name, _)| name == "PATH").map(|(_, value)| value.clone()))
            .unwrap_or_default()
    }
}
