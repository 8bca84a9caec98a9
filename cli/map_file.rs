//! Reading a map from a file, and saying where its problems are.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use fanwave_plan::{Links, Plan, Problems, Thresholds, UnitMap, text};

use crate::args::MapFile;

pub struct Checked {
    pub map: UnitMap,
    pub plan: Plan,
    pub thresholds: Thresholds,
}

/// The problems of one file, a line for each, as compilers print them.
#[derive(Debug)]
pub struct Faulty {
    file: String,
    pub problems: Problems,
}

impl std::error::Error for Faulty {}

impl std::fmt::Display for Faulty {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        for problem in &self.problems.errors {
            let place = problem.place.filter(|_| !self.file.is_empty());
            let place = place.map(|place| format!("{}:{}:{}: ", self.file, place.line, place.column));
            writeln!(f, "{}{}", place.unwrap_or_default(), problem.sentence().replace('\n', "\\n"))?;
        }
        if self.problems.omitted > 0 {
            writeln!(f, "and {} more", self.problems.omitted)?;
        }
        Ok(())
    }
}

pub fn read(path: &Path) -> anyhow::Result<String> {
    text::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// The folder that a map's inputs are in by default.
pub fn folder_of(file: &Path) -> PathBuf {
    // A map that is piped in has no folder of its own.
    let folder =
        file.parent().filter(|folder| !folder.as_os_str().is_empty() && file.is_file() && !file.starts_with("/dev"));
    folder.unwrap_or(Path::new(".")).into()
}

impl Checked {
    /// `file` is empty for a map that no person wrote.
    pub fn new(map: UnitMap, file: &Path) -> anyhow::Result<Self> {
        let thresholds = Thresholds::default();
        let plan = map.check(Links::Follow, &thresholds);
        Ok(Self {
            plan: plan.map_err(|problems| anyhow!(Faulty { file: file.display().to_string(), problems }))?,
            map,
            thresholds,
        })
    }

    pub fn load(args: &MapFile) -> anyhow::Result<Self> {
        let checked = Self::new(UnitMap::new(read(&args.file)?), &args.file)?;
        match &args.apply_patch {
            Some(file) => checked.patched(&read(file)?, file),
            None => Ok(checked),
        }
    }

    pub fn patched(&self, patch: &str, file: &Path) -> anyhow::Result<Self> {
        let patched = self.map.patched(&self.plan, patch, Links::Follow, &self.thresholds);
        let (map, plan) = patched.map_err(|problems| anyhow!(Faulty { file: file.display().to_string(), problems }))?;
        Ok(Self { map, plan, thresholds: self.thresholds.clone() })
    }
}
