//! The part of a brief that says where things are, and what may be changed.

use std::path::Path;

use fanwave_plan::names;

use super::{Briefing, section};
use crate::attempt::stage::REVIEWED;
use crate::task::{Role, WorktreeSpec};

impl Briefing<'_> {
    pub fn true_name<'s>(&'s self, staged: &'s str) -> &'s str {
        self.brief().true_names.get(staged).map_or(staged, String::as_str)
    }

    /// Where an output is written, in the task's folder. With items that is a file in the output's folder.
    pub fn output_file(&self, output: &str) -> String {
        if self.items.is_empty() {
            return output.into();
        }
        let own = Path::new(output).extension().and_then(|extension| extension.to_str());
        let extension = if self.procedure().schemas.contains_key(output) { "json" } else { own.unwrap_or("txt") };
        format!("{output}/{}.{extension}", self.first_index())
    }

    /// A path in the task's folder, as seen from the folder `from`.
    pub(super) fn place(&self, name: &str, from: &Path) -> String {
        let path = self.work.join(name);
        let relative = path.strip_prefix(from).unwrap_or(&path);
        if relative.is_empty() { "`.`".to_owned() } else { format!("`{}`", relative.display()) }
    }

    pub(super) fn about_files(&self, from: &Path) -> String {
        let mut out = String::new();
        let line = |name: &str, file: &str| match self.true_name(name) {
            REVIEWED => format!("- {}, which has each unit's commit message and changes", self.place(file, from)),
            same if same == name => format!("- {}", self.place(file, from)),
            other => format!("- {}, which is {other:?}", self.place(file, from)),
        };
        let input = |name: &str| {
            let maker = self.brief().makers.get(name).map(|unit| format!(", from the unit {unit}"));
            line(name, name) + &maker.unwrap_or_default()
        };
        for (title, wanted) in [("Inputs", Role::Read), ("What it made", Role::ToCheck)] {
            section(
                &mut out,
                title,
                self.inputs.iter().filter(|(_, role)| *role == wanted).map(|(name, _)| input(name)),
            );
        }
        let output = |name: &String| {
            let schema = self.procedure().schemas.get(name);
            let schema = schema.map(|schema| format!(", as JSON that satisfies this schema: {schema}"));
            line(name, &self.output_file(name)) + &schema.unwrap_or_default()
        };
        section(&mut out, "Outputs, which you write", self.procedure().outputs.iter().map(output));
        section(
            &mut out,
            "Paths that you change in place",
            self.procedure().in_place.iter().map(|path| format!("- `{path}`")),
        );
        out
    }

    pub(super) fn about_repository(&self) -> String {
        let mut out = String::new();
        let Some(spec) = &self.procedure().worktree else { return out };
        section(
            &mut out,
            "The repository",
            [format!("You are at the root of a git worktree. {}", self.about_changes(spec))],
        );
        let shared = spec.regenerated.iter().filter(|_| spec.may_change.is_some() || self.job.is_merge());
        section(&mut out, "Files that are made anew after a merge", shared.map(|file| format!("- `{}`", file.path)));
        let subjects = self.tree.and_then(|tree| tree.subjects().ok()).unwrap_or_default();
        let commits = subjects.iter().map(|subject| format!("- {}", subject.trim_end()));
        let all = (!subjects.is_empty()).then(|| format!("`git diff {} HEAD` shows it all.", spec.base));
        section(&mut out, "What the plan has changed there so far", commits.chain(all));
        out
    }

    fn about_changes(&self, tree: &WorktreeSpec) -> String {
        const COMMITTED: &str = "Your changes are committed for you.";
        match tree.may_change.as_deref().unwrap_or_default() {
            [] if self.job.is_merge() => COMMITTED.into(),
            [] => "Changes that you make there are not kept.".into(),
            paths if paths.iter().any(|path| path == names::WHOLE_FOLDER) => COMMITTED.into(),
            paths => {
                let shared = tree.regenerated.iter().map(|file| &file.path).filter(|path| !paths.contains(path));
                let paths: Vec<&str> = paths.iter().chain(shared).map(String::as_str).collect();
                format!("{COMMITTED} A change to anything but these paths fails the unit: `{}`", paths.join("`, `"))
            }
        }
    }
}
