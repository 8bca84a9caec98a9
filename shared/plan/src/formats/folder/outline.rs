//! Deciding which entries of a folder are its sub-plans, and their order, from all that its readme says.
//!
//! Where the readme gives no order, sub-plans go one after another. That is slower, and drops no edge.

use foldhash::{HashMap, HashSet};

use super::columns::{Columns, TableRow};
use super::entries::Entry;
use super::lists::Lists;
use super::markdown::{self, words};
use super::references::Names;
use super::table::{Listing, Reader, depend_on};
use crate::problem::Collector;

const NAMED_IN_A_WARNING: usize = 8;

type Rows<'a> = Vec<(TableRow<'a>, usize)>;

pub struct Outline<'a> {
    readme: &'a str,
    entries: &'a [Entry],
    listings: Vec<Listing>,
    /// Of each entry that is listed.
    positions: HashMap<usize, usize>,
    warnings: Vec<String>,
}

impl<'a> Outline<'a> {
    /// Returns the sub-plans and the warnings. `readme` is the name of the file that `text` is from.
    pub fn read<'t>(
        readme: &'a str,
        text: &'t str,
        entries: &'a [Entry],
        problems: &mut Collector<'t>,
    ) -> (Vec<Listing>, Vec<String>) {
        let mut outline =
            Self { readme, entries, listings: Vec::new(), positions: HashMap::default(), warnings: Vec::new() };
        let names = Names::of(entries.iter().map(Entry::name));
        let (all_tables, lists) = (markdown::tables(text), Lists::new(markdown::lists(text), entries));
        let tables: Vec<Columns<'_>> = all_tables.iter().filter_map(|table| Columns::of(table, &names)).collect();
        let mut reader = Reader::new(text, entries, &names, problems);
        let rows: Vec<Rows<'_>> = tables.iter().map(|table| reader.rows(table)).collect();
        let all_rows = rows.concat();
        let split: HashSet<usize> =
            all_rows.iter().filter(|&&(row, entry)| reader.is_split(row, entry)).map(|&(_, entry)| entry).collect();

        let mut mentioned: Vec<usize> = all_rows.iter().map(|&(_, entry)| entry).collect();
        let (items, missing) = lists.sub_plans();
        mentioned.extend(items);

        let has_dependencies = tables.iter().any(Columns::has_dependencies);
        if has_dependencies || tables.iter().any(Columns::has_status) {
            outline.list_rows(&all_rows, &split);
        } else {
            outline.list_without_a_table(&mentioned, lists.orders());
            missing.into_iter().for_each(|item| reader.missing("item", item));
        }
        let listed: Rows<'_> =
            all_rows.iter().filter_map(|(row, entry)| Some((*row, *outline.positions.get(entry)?))).collect();
        reader.fill(&mut outline.listings, &listed);
        outline.add_ticks(&lists.ticks());
        let mut by_wave = tables.iter().zip(&rows).filter(|(table, _)| table.is_by_wave());
        if has_dependencies {
            outline.order_the_rest();
        } else if !by_wave.any(|(_, rows)| outline.order_by_waves(rows)) {
            outline.order_in_turn();
        }
        outline.warn_of_left_out(&mentioned, &split);
        (outline.listings, outline.warnings)
    }

    fn list(&mut self, entry: usize) {
        if *self.positions.entry(entry).or_insert(self.listings.len()) == self.listings.len() {
            self.listings.push(Listing { entry, ..Listing::default() });
        }
    }

    /// `mentioned` are the entries that the readme calls sub-plans. Each of `orders` may be the order to go in.
    fn list_without_a_table(&mut self, mentioned: &[usize], orders: Vec<Vec<usize>>) {
        let numbered: Vec<usize> = (0..self.entries.len()).filter(|&entry| self.entries[entry].is_numbered()).collect();
        // Numbers give the order, unless some sub-plans have none.
        let all_have_numbers = mentioned.iter().all(|entry| numbered.contains(entry));
        let is_whole = numbered.iter().all(|entry| mentioned.contains(entry));
        let members = if is_whole && !all_have_numbers { mentioned.to_vec() } else { [&numbered, mentioned].concat() };
        let stated = orders.into_iter().find(|order| members.iter().all(|entry| order.contains(entry)));
        for entry in stated.unwrap_or_default().into_iter().chain(members) {
            self.list(entry);
        }
    }

    /// A sub-plan's place is that of its row with dependencies, or else of its first row.
    fn list_rows(&mut self, rows: &Rows<'_>, split: &HashSet<usize>) {
        let has_dependencies = |row: TableRow<'_>| row.dependencies().next().is_some();
        let ordered: HashSet<usize> = rows.iter().filter(|(row, _)| has_dependencies(*row)).map(|row| row.1).collect();
        let (of_statuses, others): (Rows<'_>, Rows<'_>) =
            rows.iter().partition(|(row, _)| row.status().is_some() && !has_dependencies(*row));
        // With only statuses, their table gives the order.
        let in_order = if ordered.is_empty() { [of_statuses, others] } else { [others, of_statuses] };
        for (row, entry) in in_order.concat() {
            let is_sub_plan = row.status().is_some() || self.entries[entry].is_numbered();
            let is_its_place = if ordered.contains(&entry) { has_dependencies(row) } else { is_sub_plan };
            if is_its_place && !split.contains(&entry) {
                self.list(entry);
            }
        }
    }

    /// A box is never written, so an empty one says nothing: the sub-plan's result file then decides.
    fn add_ticks(&mut self, ticks: &HashMap<usize, bool>) {
        for listing in self.listings.iter_mut().filter(|listing| ticks.get(&listing.entry) == Some(&true)) {
            listing.is_completed.get_or_insert(true);
        }
    }

    /// For those that are only in tables with no column of dependencies, where other tables have one.
    fn order_the_rest(&mut self) {
        let rest: Vec<usize> = (0..self.listings.len()).filter(|&at| self.listings[at].deps.is_none()).collect();
        for &position in &rest {
            depend_on(&mut self.listings, position, 0..position);
        }
        let delayed: Vec<usize> = rest.into_iter().filter(|&at| at > 0).map(|at| self.listings[at].entry).collect();
        if !delayed.is_empty() {
            let (readme, delayed) = (self.readme, self.names(&delayed));
            self.warnings
                .push(format!("{readme} gives no dependencies for {delayed}, so each runs after those above it"));
        }
    }

    /// Says whether the table has each sub-plan exactly once, and so gives an order.
    fn order_by_waves(&mut self, rows: &Rows<'_>) -> bool {
        let positions: HashSet<usize> =
            rows.iter().filter_map(|(_, entry)| self.positions.get(entry).copied()).collect();
        if positions.len() != rows.len() || positions.len() != self.listings.len() {
            return false;
        }
        let mut before = Vec::new();
        for wave in rows.chunk_by(|(a, _), (b, _)| words(&a.cells()[0].text) == words(&b.cells()[0].text)) {
            let members: Vec<usize> = wave.iter().map(|(_, entry)| self.positions[entry]).collect();
            members.iter().for_each(|&position| self.listings[position].deps = Some(before.clone()));
            before = members;
        }
        true
    }

    fn order_in_turn(&mut self) {
        for position in 1..self.listings.len() {
            self.listings[position].deps = Some(vec![position - 1]);
        }
        if self.listings.len() > 1 {
            let readme = self.readme;
            self.warnings.push(format!(
                "{readme} has no table with a Depends On column, so its sub-plans run one after another"
            ));
        }
    }

    fn warn_of_left_out(&mut self, mentioned: &[usize], split: &HashSet<usize>) {
        let readme = self.readme;
        // Beside numbered sub-plans, a file that is not listed is plainly a note.
        let has_numbered = self.listings.iter().any(|listing| self.entries[listing.entry].is_numbered());
        let mut unlisted = Vec::new();
        for entry in (0..self.entries.len()).filter(|entry| !self.positions.contains_key(entry)) {
            let name = self.entries[entry].name();
            if split.contains(&entry) {
                self.warnings.push(format!("{name} is split into other rows of {readme}, so it is not run itself"));
            } else if self.entries[entry].is_numbered() || mentioned.contains(&entry) {
                self.warnings
                    .push(format!("{name} has no row with a status or dependencies in {readme}, so it is not run"));
            } else if !has_numbered || self.entries[entry].is_taken_for_log() {
                unlisted.push(entry);
            }
        }
        if unlisted.is_empty() {
            return;
        }
        let unlisted = self.names(&unlisted);
        self.warnings.push(match self.listings.is_empty() {
            true => format!("{readme} lists no sub-plans, so it runs as one unit; these are not run: {unlisted}"),
            false => format!("{readme} does not list these as sub-plans, so they are not run: {unlisted}"),
        });
    }

    fn names(&self, entries: &[usize]) -> String {
        crate::names::some(entries.iter().map(|&entry| self.entries[entry].name()), entries.len(), NAMED_IN_A_WARNING)
    }
}
