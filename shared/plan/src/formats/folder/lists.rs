//! The lists of a readme that are about its sub-plans: those under a heading such as Sub-Plans, and checklists.

use foldhash::HashMap;

use super::entries::{Entry, is_readme, stem};
use super::markdown::{Cell, List};
use super::references::own_target;

const HEADINGS: [&str; 5] = ["plans", "subplans", "phases", "steps", "tasks"];
/// With one of these, a heading is about the plans of some other work.
const FOREIGN: [&str; 7] = ["related", "other", "parent", "previous", "original", "future", "next"];

pub struct Lists<'a> {
    lists: Vec<List>,
    by_name: HashMap<&'a str, usize>,
}

impl<'a> Lists<'a> {
    pub fn new(lists: Vec<List>, entries: &'a [Entry]) -> Self {
        Self { lists, by_name: entries.iter().map(Entry::name).zip(0..).collect() }
    }

    /// The entries that the lists give as sub-plans, in their order, and each item whose file is missing.
    pub fn sub_plans(&self) -> (Vec<usize>, Vec<&Cell>) {
        let (mut listed, mut missing) = (Vec::new(), Vec::new());
        for list in &self.lists {
            let has = |words: &[&str]| list.heading.split(' ').any(|word| words.contains(&word));
            let checklist = self.checklist(list);
            let is_about_them = !checklist.is_empty() || (has(&HEADINGS) && !has(&FOREIGN));
            listed.extend(checklist.into_iter().map(|(entry, _)| entry));
            for item in list.items.iter().filter(|_| is_about_them) {
                match self.opening_name(&item.cell) {
                    Some(Ok(entry)) => listed.push(entry),
                    Some(Err(cell)) => missing.push(cell),
                    None => {}
                }
            }
        }
        (listed, missing)
    }

    /// The entries of each list under a heading such as Implementation Order.
    pub fn orders(&self) -> Vec<Vec<usize>> {
        let ordering = self.lists.iter().filter(|list| list.heading.split(' ').any(|word| word == "order"));
        ordering
            .map(|list| list.items.iter().filter_map(|item| self.opening_name(&item.cell)?.ok()).collect())
            .collect()
    }

    /// Whether every box of each entry that has one is ticked.
    pub fn ticks(&self) -> HashMap<usize, bool> {
        let mut ticks = HashMap::default();
        for (entry, is_ticked) in self.lists.iter().flat_map(|list| self.checklist(list)) {
            *ticks.entry(entry).or_insert(true) &= is_ticked;
        }
        ticks
    }

    /// Empty unless most items have a box and an entry of their own. Other checklists only mention a file.
    fn checklist(&self, list: &List) -> Vec<(usize, bool)> {
        let boxes: Vec<(usize, bool)> =
            list.items.iter().filter_map(|item| Some((self.only_name(&item.cell)?, item.is_ticked?))).collect();
        let entries: foldhash::HashSet<usize> = boxes.iter().map(|(entry, _)| *entry).collect();
        if entries.len() >= 2 && boxes.len() * 2 > list.items.len() { boxes } else { Vec::new() }
    }

    fn only_name(&self, item: &Cell) -> Option<usize> {
        let linked = item.links.iter().filter_map(|(target, _)| self.entry_at(own_target(target)?));
        let mut named = linked.chain(file_words(&item.text).filter_map(|word| self.entry_at(word)));
        let first = named.next()?;
        named.all(|other| other == first).then_some(first)
    }

    /// `None` for an item that does not start with a file of this folder.
    fn opening_name<'c>(&self, item: &'c Cell) -> Option<Result<usize, &'c Cell>> {
        match item.links.first().filter(|(_, words)| words.start == 0) {
            Some((target, _)) => {
                let target = own_target(target)?;
                let is_here = !target.trim_start_matches("./").contains('/') && stem(target).is_some();
                self.entry_at(target).map(Ok).or(is_here.then_some(Err(item)))
            }
            None => file_words(item.text.split_whitespace().next()?).find_map(|word| self.entry_at(word)).map(Ok),
        }
    }

    fn entry_at(&self, path: &str) -> Option<usize> {
        let path = path.trim_start_matches("./");
        let name = match path.split_once('/') {
            Some((folder, rest)) if rest.is_empty() || is_readme(rest) => folder,
            _ => stem(path).unwrap_or(path),
        };
        self.by_name.get(name).copied()
    }
}

/// The words that could be a file's name. A plain word such as `testing` is taken for prose.
fn file_words(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_alphanumeric() && !"-_./".contains(c));
    words.map(|word| word.trim_end_matches('.')).filter(|word| word.contains(['-', '_', '.', '/']))
}
