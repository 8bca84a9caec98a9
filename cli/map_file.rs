//! Reading a plan in any format, and saying where its problems are.

use std::path::{Path, PathBuf};

use anyhow::{anyhow, bail};
use fanwave_plan::{
    Assignment, Card, FolderError, Format, Links, Lowered, Plan, PlanFolder, Problems, Recipes, Steps, Syntax,
    Thresholds, UnitMap, WrittenMap, lower_contracts,
};

use crate::args::MapFile;
use crate::exit::NoRecipe;
use crate::repository::Repository;
use crate::{recipe_store, text_file};

pub struct Checked {
    pub map: UnitMap,
    pub plan: Plan,
    pub thresholds: Thresholds,
    pub form: Form,
    /// What the map calls its runs.
    pub name: Option<String>,
    /// What its vars were given.
    pub assignments: Vec<Assignment>,
}

/// What a map was made from.
pub enum Form {
    Map,
    /// A step plan or a card, with the repository that holds its paths.
    Steps(Steps, Option<PathBuf>),
    Contracts,
    Folder(PlanFolder),
}

/// Where a plan's files are, if not where they would be looked for.
#[derive(Clone, Copy, Default)]
pub struct LoadOptions<'a> {
    pub dir: Option<&'a Path>,
    pub repo: Option<&'a Path>,
    /// Keep a plan directory's completed rows.
    pub with_completed: bool,
}

/// The problems of one file, a line for each, as compilers print them.
#[derive(Debug)]
pub struct FileProblems {
    file: String,
    pub problems: Problems,
}

impl std::error::Error for FileProblems {}

impl std::fmt::Display for FileProblems {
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

fn problems_in(file: &Path) -> impl Fn(Problems) -> anyhow::Error {
    |problems| anyhow!(FileProblems { file: file.display().to_string(), problems })
}

#[derive(Debug, thiserror::Error)]
#[error("every sub-plan is completed, so there is nothing to do")]
pub struct NothingLeft;

pub fn read_folder(folder: &Path) -> anyhow::Result<PlanFolder> {
    PlanFolder::read(folder, "").map_err(|FolderError { file, problems }| problems_in(&file)(problems))
}

/// The folder that a plan's inputs are in by default.
pub fn folder_of(file: &Path) -> PathBuf {
    // A map that is piped in has no folder of its own.
    let folder =
        file.parent().filter(|folder| !folder.as_os_str().is_empty() && file.is_file() && !file.starts_with("/dev"));
    if file.is_dir() { file } else { folder.unwrap_or(Path::new(".")) }.into()
}

impl Checked {
    /// `file` is empty for a map that no person wrote.
    pub fn new(map: UnitMap, file: &Path, thresholds: Thresholds) -> anyhow::Result<Self> {
        let plan = map.check(Links::Follow, &thresholds).map_err(problems_in(file))?;
        Ok(Self { plan, map, thresholds, form: Form::Map, name: None, assignments: Vec::new() })
    }

    fn of_written(text: String, syntax: Syntax, args: &MapFile, thresholds: Thresholds) -> anyhow::Result<Self> {
        let checked = WrittenMap::new(text, syntax, &args.set).check(Links::Follow, &thresholds);
        let Lowered { map, plan, name } = checked.map_err(problems_in(&args.file))?;
        Ok(Self { plan, map, thresholds, form: Form::Map, name, assignments: args.set.clone() })
    }

    pub fn of_unit(unit: fanwave_plan::UnitSpec) -> anyhow::Result<Self> {
        Self::new(UnitMap::from_units(None, &[], &[unit]), Path::new(""), Thresholds::default())
    }

    pub fn load(args: &MapFile, options: LoadOptions<'_>) -> anyhow::Result<Self> {
        let recipes = recipe_store::load()?;
        let mut checked = match read(&args.file, &recipes, options)? {
            Read::Written(text, syntax) => Self::of_written(text, syntax, args, recipes.plan_defaults)?,
            Read::Lowered(..) if !args.set.is_empty() => bail!("only a unit map has vars for --set"),
            Read::Lowered(map, form) => Self { form: *form, ..Self::new(map, Path::new(""), recipes.plan_defaults)? },
        };
        if let Form::Folder(folder) = &checked.form {
            checked.plan.warnings.extend(folder.with_deeper().iter().flat_map(|folder| folder.warnings.clone()));
        }
        match &args.apply_patch {
            None => Ok(checked),
            Some(file) => checked.patched(&text_file::read(file)?, file),
        }
    }

    pub fn patched(&self, patch: &str, file: &Path) -> anyhow::Result<Self> {
        self.require_map()?;
        let (map, plan) =
            self.map.patched(&self.plan, patch, Links::Follow, &self.thresholds).map_err(problems_in(file))?;
        let (name, assignments) = (self.name.clone(), self.assignments.clone());
        Ok(Self { map, plan, thresholds: self.thresholds.clone(), form: Form::Map, name, assignments })
    }

    pub fn require_map(&self) -> anyhow::Result<()> {
        if !matches!(self.form, Form::Map) {
            bail!("only a unit map can be reviewed or patched; `plan --json` prints any plan as one");
        }
        Ok(())
    }
}

enum Read {
    Written(String, Syntax),
    /// A plan in another format.
    Lowered(UnitMap, Box<Form>),
}

fn read(file: &Path, recipes: &Recipes, options: LoadOptions<'_>) -> anyhow::Result<Read> {
    let dir = options.dir.map_or_else(|| folder_of(file), Into::into);
    if file.is_dir() || PlanFolder::is_readme(file) {
        if options.dir.is_some() {
            bail!("--dir does not apply to a plan directory, whose inputs are its own files");
        }
        let folder = read_folder(&dir)?;
        let in_repository = options.repo.is_some() || Repository::around(&dir)?.is_some();
        let map = folder.lower(in_repository, options.with_completed).ok_or(NothingLeft)?;
        return Ok(Read::Lowered(map, Form::Folder(folder).into()));
    }
    let text = text_file::read_or_take_input(file)?;
    let (card, steps) = match Format::of(&text, &file.extension().unwrap_or_default().to_string_lossy()) {
        Format::Map(syntax) => return Ok(Read::Written(text, syntax)),
        Format::Contracts => {
            return Ok(Read::Lowered(lower_contracts(&text).map_err(problems_in(file))?, Form::Contracts.into()));
        }
        Format::Steps => (Card::default(), Steps::read(&text).map_err(problems_in(file))?),
        Format::Card => {
            let card = Card::read(&text).map_err(problems_in(file))?;
            let steps = recipes.steps_for(&card).ok_or_else(|| NoRecipe(card.kind().unwrap_or_default()))?;
            (card, steps.map_err(|why| anyhow!("{}: {why}", file.display()))?)
        }
    };
    let named = steps.paths().chain(card.paths().iter().map(Path::new)).find(|path| path.is_absolute());
    let holder = options.repo.or(named).or(steps.is_about_code().then_some(&dir));
    let repository = holder.map(Repository::around).transpose()?.flatten().map(|repository| repository.root);
    Ok(Read::Lowered(steps.lower(&card, recipes, &dir, repository.is_some()), Form::Steps(steps, repository).into()))
}

impl Form {
    /// The repository that the plan itself points to.
    pub fn repository(&self) -> Option<&Path> {
        if let Self::Steps(_, repository) = self { repository.as_deref() } else { None }
    }
}
