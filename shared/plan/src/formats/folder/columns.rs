//! Telling which tables of a readme are about its sub-plans, and what each of their columns holds.

use super::markdown::{Cell, Table, words};
use super::references::{Likeness, Names};

const DEPENDENCIES: [&str; 9] =
    ["depends", "dependenc", "deps", "requires", "prereq", "after", "blocked by", "needs", "waits"];
/// With one of these, a column of dependencies is about something other than sub-plans.
const FOREIGN: [&str; 6] = ["npm", "external", "package", "crate", "librar", "new"];
/// These columns name sub-plans other than their row's, and are no dependencies of it.
const NEIGHBOURS: [&str; 4] = ["parallel", "blocks", "unblocks", "enables"];
const STATUS: [&str; 4] = ["status", "state", "progress", "done"];
/// A column of nothing but these is one of statuses, whatever its header.
const STATES: [&str; 9] =
    ["pending", "in progress", "completed", "complete", "done", "blocked", "failed", "not started", "todo"];
const SUBJECTS: [&str; 6] = ["sub plan", "subplan", "plan", "sub plans", "subplans", "plans"];
/// Columns that give a row another name.
const LABELS: [&str; 9] = ["#", "id", "no", "", "track", "step", "stream", "order", "workstream"];
/// Columns that put rows in groups, which are numbered apart from the files.
const GROUPS: [&str; 5] = ["phase", "wave", "layer", "stage", "group"];
/// The first column of a table whose rows run one after another.
const SEQUENCES: [&str; 5] = ["phase", "wave", "layer", "stage", "step"];

pub struct Columns<'a> {
    table: &'a Table,
    subject: usize,
    dependencies: Vec<usize>,
    status: Option<usize>,
}

/// How well a column would do as the one that says which sub-plan a row is about. Fields compare in order.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Fit {
    /// The cells that are file names, if most are. One name with a slip is then an error, whatever number is beside it.
    file_names: usize,
    found: usize,
    /// Those of `found` that are more than a number.
    named: usize,
    is_headed_plan: bool,
}

fn mentions(header: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| header.starts_with(start) || header.contains(&format!(" {start}")))
}

fn holds_dependencies(header: &str) -> bool {
    let is_other = mentions(header, &FOREIGN) || (mentions(header, &NEIGHBOURS) && !header.ends_with(" after"));
    mentions(header, &DEPENDENCIES) && !is_other
}

impl Fit {
    fn of(table: &Table, column: usize, names: &Names, numbers_count: bool) -> Self {
        let is_headed_plan = SUBJECTS.contains(&table.header[column].as_str());
        let mut fit = Self { is_headed_plan, ..Self::default() };
        for (likeness, subjects) in table.rows.iter().filter_map(|row| names.subjects(&row[column])) {
            let is_named = likeness < Likeness::Number;
            if is_headed_plan || (subjects.len() == 1 && (is_named || numbers_count)) {
                fit.file_names += usize::from(likeness < Likeness::Title);
                fit.named += usize::from(is_named);
                fit.found += 1;
            }
        }
        if fit.file_names * 2 <= table.rows.len() {
            fit.file_names = 0;
        }
        fit
    }
}

impl<'a> Columns<'a> {
    /// `None` for a table about something else.
    pub fn of(table: &'a Table, names: &Names) -> Option<Self> {
        let header = |column: &usize| table.header[*column].as_str();
        let columns = || 0..table.header.len();
        let dependencies: Vec<usize> = columns().filter(|column| holds_dependencies(header(column))).collect();
        let has_only_states =
            |column: &usize| table.rows.iter().all(|row| STATES.contains(&words(&row[*column].text).as_str()));
        let status = columns()
            .find(|column| STATUS.contains(&header(column)) || header(column).ends_with(" status"))
            .or_else(|| columns().find(has_only_states));
        let may_be_subject = |column: &usize| {
            !dependencies.contains(column) && Some(*column) != status && !mentions(header(column), &NEIGHBOURS)
        };
        let fit = |column: usize| {
            let numbers_count = !dependencies.is_empty() && !GROUPS.contains(&header(&column));
            (column, Fit::of(table, column, names, numbers_count))
        };
        let (subject, fit) = columns().rev().filter(may_be_subject).map(fit).max_by_key(|(_, fit)| *fit)?;
        let most_are_found = fit.found * 2 > table.rows.len();
        let is_about_them = match (dependencies.is_empty(), status) {
            (false, _) => fit.found > 0 || fit.is_headed_plan,
            (true, Some(_)) => most_are_found,
            (true, None) => most_are_found && fit.is_headed_plan,
        };
        is_about_them.then_some(Self { table, subject, dependencies, status })
    }

    pub fn has_dependencies(&self) -> bool {
        !self.dependencies.is_empty()
    }

    pub fn has_status(&self) -> bool {
        self.status.is_some()
    }

    /// Whether each row is a wave, or is in the wave that its first cell names.
    pub fn is_by_wave(&self) -> bool {
        self.subject != 0 && SEQUENCES.contains(&self.table.header[0].as_str())
    }

    pub fn rows(&self) -> impl Iterator<Item = TableRow<'_>> {
        self.table.rows.iter().map(|cells| TableRow { columns: self, cells })
    }
}

#[derive(Clone, Copy)]
pub struct TableRow<'a> {
    columns: &'a Columns<'a>,
    cells: &'a [Cell],
}

impl<'a> TableRow<'a> {
    pub fn cells(self) -> &'a [Cell] {
        self.cells
    }

    pub fn subject(self) -> &'a Cell {
        &self.cells[self.columns.subject]
    }

    pub fn dependencies(self) -> impl Iterator<Item = &'a Cell> {
        self.columns.dependencies.iter().map(move |&column| &self.cells[column])
    }

    pub fn status(self) -> Option<&'a Cell> {
        self.columns.status.map(|column| &self.cells[column])
    }

    /// The cells that may describe its own sub-plan.
    pub fn descriptions(self) -> impl Iterator<Item = &'a Cell> {
        let describes = |header: &str| !holds_dependencies(header) && !mentions(header, &NEIGHBOURS);
        self.columns
            .table
            .header
            .iter()
            .zip(self.cells)
            .filter(move |(header, _)| describes(header))
            .map(|(_, cell)| cell)
    }

    /// Lets other rows call the sub-plan at `position` what this row does.
    pub fn add_labels(self, names: &mut Names, position: usize) {
        for (column, (header, cell)) in self.columns.table.header.iter().zip(self.cells).enumerate() {
            let is_group = GROUPS.contains(&header.as_str());
            if column != self.columns.subject && !is_group && !LABELS.contains(&header.as_str()) {
                continue;
            }
            names.add(&format!("{header} {}", cell.text), Likeness::Label, position);
            names.add(&cell.text, if is_group { Likeness::Family } else { Likeness::Label }, position);
            // `B` stands for `B1` and `B2`.
            let family = cell.text.trim().trim_end_matches(|c: char| c.is_ascii_digit());
            if family.len() == 1 {
                names.add(family, Likeness::Family, position);
            }
        }
    }
}
