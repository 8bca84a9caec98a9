//! A command's variables: the worker's, the defaults that follow from its booking, the unit's, and fanwave's own.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;

use fanwave_plan::{Item, Template, variables};

const OPENMP: &str = "OMP_NUM_THREADS";
/// Without these, each library starts a thread for every core of the machine.
const THREAD_POOLS: &[&str] = &[
    OPENMP,
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "NUMEXPR_MAX_THREADS",
    "NUMBA_NUM_THREADS",
    "TF_NUM_INTRAOP_THREADS",
    "RAYON_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "GOMAXPROCS",
];

pub type Pairs = Vec<(String, String)>;

/// Works out the variables of one process.
pub struct Resolver<'a> {
    inherited: &'a [(OsString, OsString)],
    /// What the unit's `env` may replace.
    defaults: &'a [(String, String)],
    env: &'a HashMap<String, String>,
    /// What it may not.
    own: &'a [(String, String)],
    items: &'a [Item<'a>],
    /// The values of `env` that are done. `None` while one is being worked out.
    expanded: HashMap<&'a str, Option<String>>,
    depth: usize,
    notes: BTreeSet<String>,
}

/// Bounds on values of `env` that refer to each other.
const DEPTH: usize = 32;

impl<'a> Resolver<'a> {
    pub fn new(
        inherited: &'a [(OsString, OsString)],
        defaults: &'a [(String, String)],
        env: &'a HashMap<String, String>,
        own: &'a [(String, String)],
        items: &'a [Item<'a>],
    ) -> Self {
        Self { inherited, defaults, env, own, items, expanded: HashMap::new(), depth: 0, notes: BTreeSet::new() }
    }

    /// Of two values for a variable, the later counts. Also returns what the unit's owner must be told.
    pub fn resolve(mut self, cpus: u64) -> Result<(Pairs, BTreeSet<String>), String> {
        let mut units = Vec::new();
        for name in self.env.keys() {
            if self.own.iter().any(|(own, _)| own == name) {
                self.notes.insert(format!("{name} in its `env` {}", variables::why_overridden(name)));
            } else {
                Template::parse(&self.env[name]).fill(self.items)?;
                units.push((name.clone(), self.value(name).unwrap_or_default()));
            }
        }
        // Libraries prefer their own variable to OpenMP's, so a user's choice for OpenMP is copied to all of them.
        let chosen = self.value(OPENMP).and_then(|value| value.split(',').next()?.trim().parse::<u64>().ok());
        let threads = |&name: &&str| {
            (name.to_owned(), self.inherited(name).unwrap_or_else(|| chosen.unwrap_or(cpus).to_string()))
        };
        let pools: Pairs = THREAD_POOLS.iter().map(threads).collect();
        Ok(([&pools, self.defaults, &units, self.own].concat(), self.notes))
    }

    fn inherited(&self, name: &str) -> Option<String> {
        self.inherited.iter().find(|(own, _)| own == name).map(|(_, value)| value.to_string_lossy().into())
    }

    /// A value of `env` that refers to itself, as `PATH` usually does, means the value that it replaces.
    fn value(&mut self, name: &str) -> Option<String> {
        let among =
            |pairs: &[(String, String)]| pairs.iter().rfind(|(own, _)| own == name).map(|(_, value)| value.clone());
        among(self.own).or_else(|| self.of_env(name)).or_else(|| among(self.defaults)).or_else(|| self.inherited(name))
    }

    fn of_env(&mut self, name: &str) -> Option<String> {
        let (name, written) = self.env.get_key_value(name).filter(|_| self.depth < DEPTH)?;
        if let Some(known) = self.expanded.get(name.as_str()) {
            return known.clone();
        }
        self.expanded.insert(name, None);
        self.depth += 1;
        let items = self.items;
        // Only what the author wrote is expanded, and never an item.
        let value = Template::parse(written).fill_with(items, |text| {
            variables::expand(text, &mut |wanted, has_fallback| {
                let found = self.value(wanted).filter(|value| value.len() <= fanwave_plan::limits::WORD_BYTES);
                if found.is_none() && !has_fallback && wanted != name {
                    self.notes.insert(format!(
                        "{name} in its `env` names ${wanted}, which is not set there; \\$ is a dollar sign"
                    ));
                }
                found
            })
        });
        self.depth -= 1;
        self.expanded.insert(name, value.clone().ok());
        value.ok()
    }
}
