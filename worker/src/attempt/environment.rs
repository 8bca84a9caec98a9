//! What a command is given besides its inputs: its folders for outputs, its items, its variables.

use std::fs;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use fanwave_blobs::{Layout, at};
use fanwave_plan::{Name, names};
use fanwave_proto::v1::input::Role;
use fanwave_proto::{Malformed, v1};

use super::inputs::Inputs;
use crate::capacity::{BookedGpu, gpu_variables};
use crate::process::Folders;
use crate::worktree::Worktree;

const PLACEHOLDER: &str = "{item}";
/// Where a task writes a sub-plan, in its folder.
pub const SUB_PLAN: &str = "fanwave-subplan";

#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    Setup,
    Run,
    Check,
    Cleanup,
}

pub struct Environment<'a> {
    spec: &'a v1::Assignment,
    items: Vec<Name>,
    /// Those of `items` that the next process is for.
    focus: Range<usize>,
    /// Where its commands run.
    pub folder: PathBuf,
    pub variables: Vec<(String, String)>,
}

/// What the machine that runs it adds to an attempt's environment.
pub struct Host<'a> {
    pub worker: &'a str,
    pub cache: &'a Path,
    pub gpus: &'a [BookedGpu],
}

impl<'a> Environment<'a> {
    /// Writes the files that the variables name, and says what else to lay out.
    pub fn prepare(
        spec: &'a v1::Assignment,
        own_items: Option<Vec<Name>>,
        inputs: &Inputs<'_>,
        folders: &Folders,
        host: &Host<'_>,
    ) -> io::Result<(Self, Layout)> {
        let head = spec.attempt.as_ref().ok_or(Malformed("assignment"))?;
        let range = head.first as usize..head.first as usize + head.count as usize;
        let items = match own_items {
            Some(items) => items,
            None => inputs.items()?.get(range).ok_or(Malformed("batch"))?.to_vec(),
        };
        let mut layout = inputs.layout(&items)?;
        layout.remove(SUB_PLAN.as_bytes());
        for output in spec.outputs.iter().filter(|_| head.part() != v1::Part::Finish) {
            let path = names::relative_path(output).ok_or(Malformed("output name"))?;
            // An old copy inside an input must not pass for the output.
            layout.remove(path.as_bytes());
            if items.is_empty() {
                layout.add_folders_above(path.as_bytes())
            } else {
                layout.add_folder(path.as_bytes())
            }
        }
        let variables =
            [("TMPDIR".to_owned(), folders.tmp.display().to_string())].into_iter().chain(spec.env.clone()).collect();
        let mut environment = Self { spec, focus: 0..0, folder: folders.work.clone(), items, variables };
        environment.describe(head, folders, host);
        environment.focus(0..environment.items.len(), folders)?;
        environment.add_failed_items(inputs, folders)?;
        Ok((environment, layout))
    }

    fn set(&mut self, name: &str, value: impl ToString) {
        self.variables.push((name.to_owned(), value.to_string()));
    }

    fn describe(&mut self, head: &v1::Attempt, folders: &Folders, host: &Host<'_>) {
        let millicores = head.booking.as_ref().and_then(|booking| booking.resources).unwrap_or_default().millicores;
        self.set("PWD", folders.work.display());
        self.set("FANWAVE_IO", folders.work.display());
        if self.spec.may_decompose {
            self.set("FANWAVE_SUBPLAN", folders.work.join(SUB_PLAN).display());
        }
        self.set("FANWAVE_RUN", format_args!("{:010x}", head.run));
        self.set("FANWAVE_UNIT", &self.spec.unit);
        self.set("FANWAVE_ATTEMPT", self.spec.number);
        self.set("FANWAVE_WORKER", host.worker);
        self.set("FANWAVE_CPUS", millicores.div_ceil(1000).max(1));
        self.set("FANWAVE_CACHE", host.cache.display());
        for (name, value) in gpu_variables(host.gpus) {
            self.set(name, value);
        }
        let (trace, span) = fanwave_proto::trace_ids(head.run, head.id);
        self.set("TRACEPARENT", format_args!("00-{trace:032x}-{span:016x}-01"));
    }

    fn write_aside(&mut self, variable: &str, folders: &Folders, name: &str, content: &[u8]) -> io::Result<()> {
        let path = folders.aside(name);
        self.set(variable, path.display());
        fs::write(&path, content).map_err(at(&path))
    }

    /// Moves it to the root of a worktree. Of two values for a variable, the later counts.
    pub fn enter(&mut self, tree: &Worktree) {
        self.folder.clone_from(&tree.root);
        self.set("PWD", tree.root.display());
        self.set("FANWAVE_BASE", &tree.base);
    }

    pub fn items(&self) -> &[Name] {
        &self.items
    }

    /// The index, in the unit, of the first of its items.
    pub fn first_index(&self) -> usize {
        self.spec.attempt.as_ref().map_or(0, |head| head.first as usize)
    }

    pub fn focus(&mut self, items: Range<usize>, folders: &Folders) -> io::Result<()> {
        let Some(first) = self.items.get(items.start).cloned() else { return Ok(()) };
        self.variables.retain(|(name, _)| !name.starts_with("FANWAVE_ITEM"));
        self.set("FANWAVE_ITEM", first);
        self.set("FANWAVE_ITEM_INDEX", self.first_index() + items.start);
        self.focus = items.clone();
        let ended_by = |end: &str| self.items[items.clone()].iter().flat_map(|item| [item, end]).collect::<String>();
        let (lines, with_nuls) = (ended_by("\n"), self.spec.batched.then(|| ended_by("\0")));
        self.write_aside("FANWAVE_ITEMS_FILE", folders, "items", lines.as_bytes())?;
        with_nuls.map_or(Ok(()), |items| self.write_aside("FANWAVE_ITEMS_FILE0", folders, "items0", items.as_bytes()))
    }

    fn add_failed_items(&mut self, inputs: &Inputs<'_>, folders: &Folders) -> io::Result<()> {
        let lists = inputs.with_role(Role::FailedItems).map(|list| inputs.source.bytes(list.content()?.digest()));
        match &lists.collect::<io::Result<Vec<_>>>()?[..] {
            [] => Ok(()),
            lists => self.write_aside("FANWAVE_FAILED_ITEMS", folders, "failed-items", &lists.concat()),
        }
    }

    /// The program and arguments of a step, if the unit has that step. An argument that holds
    /// `{item}` is given once for each item.
    pub fn argv(&self, step: Step) -> Option<Vec<String>> {
        let spec = self.spec;
        let words = [&spec.setup, &spec.run, &spec.check, &spec.cleanup][step as usize];
        let takes_items = spec.takes_items.get(step as usize) == Some(&true) && !self.items.is_empty();
        let expand = |word: &String| match takes_items && word.contains(PLACEHOLDER) {
            true => self.items[self.focus.clone()].iter().map(|item| word.replace(PLACEHOLDER, item)).collect(),
            false => vec![word.clone()],
        };
        (!words.is_empty()).then(|| words.iter().flat_map(expand).collect())
    }
}
