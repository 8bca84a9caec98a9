//! Getting a job's environment: finding it, waiting for the attempt that builds it, or building it.

use std::sync::Arc;
use std::time::Duration;

use fanwave_plan::environment::Method;

use super::command::require_undisturbed;
use super::context::Attempt;
use super::inputs::Inputs;
use crate::confine::{Denials, holds_a_login};
use crate::control::{Control, Stop};
use crate::environments::{self, Building, InUse, PACKAGES, Ready};
use crate::process::{Capped, Exit, Launch, Launcher, ProcessTree, Stream, Watch};
use crate::system::{Right, remove_tree};
use crate::task::{FailureKind, Incomplete, Recipe, failed, failed_by};
use crate::variables::is_about_network;

const LOOK_AGAIN: Duration = Duration::from_millis(50);
/// How much of the start and of the end of its output a failed build's message has.
const QUOTED_BYTES: usize = 700;
/// A build gets the worker's variables that start so, as they say where packages are.
const FOR_BUILDS: &[&str] = &["UV_", "PIP_"];

/// One job's need for an environment.
pub struct Order<'a> {
    pub attempt: &'a Attempt<'a>,
    pub recipe: &'a Recipe,
    pub inputs: Inputs<'a>,
    /// So is its build, and no job that is not confined gets that.
    pub is_confined: bool,
}

impl Order<'_> {
    pub fn obtain(&self, launcher: &mut dyn Launcher) -> Result<Ready, Incomplete> {
        let ready = match self.find()? {
            Some(ready) => ready,
            None => self.attempt.while_building(|| self.build_or_wait(launcher))?,
        };
        if !self.recipe.method.is_pinned() {
            self.attempt.note_built(ready.fingerprint());
        }
        Ok(ready)
    }

    fn name(&self) -> String {
        format!("{:016x}{}", self.recipe.id, if self.is_confined { "-confined" } else { "" })
    }

    fn find(&self) -> Result<Option<Ready>, Incomplete> {
        let environments = self.attempt.site().environments();
        if let Some(outcome) = environments.outcome_in(self.attempt.assignment().run, self.name()) {
            return outcome.map(|image| Some(Ready::Image(image)));
        }
        let found = environments.shelf().find(&self.name()).map_err(failed_by(FailureKind::Environment))?;
        Ok(found.map(|folder| Ready::Folder(Arc::new(folder))))
    }

    fn build_or_wait(&self, launcher: &mut dyn Launcher) -> Result<Ready, Incomplete> {
        let environments = self.attempt.site().environments();
        let building = loop {
            match environments.shelf().try_to_build(&self.name()).map_err(failed_by(FailureKind::Environment))? {
                Some(building) => break building,
                None => self.attempt.wait_for(async { tokio::time::sleep(LOOK_AGAIN).await })?,
            }
            if let Some(ready) = self.find()? {
                return Ok(ready);
            }
        };
        if let Some(ready) = self.find()? {
            return Ok(ready);
        }
        let built = match &self.recipe.method {
            Method::Image(reference) => self.pull(reference, launcher),
            _ => self.build(&building, launcher),
        };
        if self.attempt.control().stop().is_some() {
            return Err(Incomplete::Declined);
        }
        let worker = self.attempt.site().name();
        let built = built
            .map_err(|why| why.map_message(|why| format!("its environment could not be built on {worker}: {why}")));
        let run = self.attempt.assignment().run;
        match &built {
            Ok(Ready::Image(image)) => environments.settle(run, self.name(), Ok(image.clone())),
            Err(why @ Incomplete::Failed(failure)) if failure.kind() == FailureKind::Environment => {
                environments.settle(run, self.name(), Err(why.clone()))
            }
            Ok(Ready::Folder(_)) | Err(_) => {}
        }
        built
    }

    fn pull(&self, reference: &str, launcher: &mut dyn Launcher) -> Result<Ready, Incomplete> {
        let environments = self.attempt.site().environments();
        if let Some(image) = environments.look_for_image(self.recipe) {
            return Ok(Ready::Image(image));
        }
        let client = environments.engine().map_err(failed_by(FailureKind::Environment))?.client();
        let text = |word: &std::ffi::OsString| word.to_string_lossy().into_owned();
        let env = client.variables().iter().map(|(name, value)| (text(name), text(value))).collect();
        self.attempt.log(format_args!("pulling {reference}"));
        self.run(
            Launch { argv: client.argv(&["pull", reference]), env, folder: "/".into(), ..Launch::default() },
            launcher,
        )?;
        let image = environments.look_for_image(self.recipe);
        image
            .map(Ready::Image)
            .ok_or_else(|| failed(FailureKind::Environment, format!("{reference} is not there after its pull")))
    }

    fn build(&self, building: &Building, launcher: &mut dyn Launcher) -> Result<Ready, Incomplete> {
        let shelf = self.attempt.site().environments().shelf();
        let not_built = failed_by(FailureKind::Environment);
        self.attempt.log("building its environment");
        let build = shelf.begin(building).map_err(&not_built)?;
        if let Err(incomplete) = self.fill(&build, launcher) {
            remove_tree(build.folder()).ok();
            return Err(incomplete);
        }
        self.attempt.log("its environment is built");
        let fingerprint = self.fingerprint(&build).map_err(&not_built)?;
        Ok(Ready::Folder(Arc::new(shelf.finish(building, build, self.recipe.id, fingerprint).map_err(&not_built)?)))
    }

    fn fill(&self, build: &InUse, launcher: &mut dyn Launcher) -> Result<(), Incomplete> {
        let not_built = failed_by(FailureKind::Environment);
        self.write_files(build).map_err(failed_by(FailureKind::CouldNotStart))?;
        let (downloads, _kept_meanwhile) =
            self.attempt.site().environments().shelf().downloads().map_err(&not_built)?;
        let tmp = build.folder().join("tmp");
        std::fs::create_dir(&tmp).map_err(&not_built)?;
        let paths = [
            ("UV_CACHE_DIR", downloads),
            ("TMPDIR", tmp.clone()),
            ("PWD", build.files()),
            ("FANWAVE_ENV", build.environment()),
        ];
        let mut launch = Launch {
            argv: environments::build_command(&self.recipe.method).expect("it is no image"),
            env: paths.into_iter().map(|(name, path)| (name.to_owned(), path.display().to_string())).collect(),
            folder: build.files(),
            ..Launch::default()
        };
        let own =
            std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        let own =
            own.filter(|(name, _)| is_about_network(name) || FOR_BUILDS.iter().any(|start| name.starts_with(start)));
        launch.env.extend(own.filter(|(name, value)| !self.is_confined || !holds_a_login(&format!("{name}={value}"))));
        if self.is_confined {
            self.confine(&mut launch, build, &tmp).map_err(&not_built)?;
        }
        self.run(launch, launcher)?;
        remove_tree(&tmp).map_err(&not_built)
    }

    fn confine(&self, launch: &mut Launch, build: &InUse, tmp: &std::path::Path) -> std::io::Result<()> {
        let common = self.attempt.site().policy().common()?;
        let mut access = common.access().clone();
        let packages = build.folder().join(PACKAGES);
        std::fs::write(&packages, "")?;
        [build.environment(), build.files(), tmp.into(), packages]
            .into_iter()
            .for_each(|path| access.allow(path, Right::Write));
        launch.access = Some(access);
        launch.env.extend_from_slice(common.variables());
        // Its tasks cannot write the bytecode that Python would otherwise leave there.
        launch.env.push(("UV_COMPILE_BYTECODE".into(), "1".into()));
        Ok(())
    }

    fn write_files(&self, build: &InUse) -> std::io::Result<()> {
        let layout = self.inputs.for_environment()?;
        self.attempt.site().stager().cache().write(&layout, &build.files(), self.attempt.supply(self.inputs))
    }

    fn fingerprint(&self, build: &InUse) -> std::io::Result<u64> {
        if self.recipe.method.is_pinned() {
            return Ok(self.recipe.id);
        }
        // A package from one of the environment's own files is listed with that file's path.
        let packages = std::fs::read_to_string(build.folder().join(PACKAGES))?;
        Ok(environments::fingerprint(&packages.replace(&*build.folder().to_string_lossy(), "")))
    }

    fn run(&self, launch: Launch, launcher: &mut dyn Launcher) -> Result<(), Incomplete> {
        let control = self.attempt.control();
        let access = launch.access.clone();
        let mut watcher = BuildWatcher { control, said: Capped::new(QUOTED_BYTES), denials: Denials::default() };
        let ending = launcher.run(Launch { sweep: true, ..launch }, None, &mut watcher);
        control.detach();
        let ending = ending.map_err(failed_by(FailureKind::CouldNotStart))?;
        require_undisturbed(self.attempt, &ending)?;
        let what = match ending.exit {
            Exit::Code(0) => return Ok(()),
            Exit::Code(code) => format!("exit code {code}"),
            Exit::Signal(signal) => format!("killed by signal {signal}"),
            Exit::NotStarted(why) => why,
        };
        let advice = access
            .and_then(|access| watcher.denials.advice(&access, self.attempt.site().policy()))
            .map(|advice| format!("; {advice}"));
        let said = self.attempt.site().keys().hide(String::from_utf8_lossy(&watcher.said.since(0)).trim());
        Err(failed(FailureKind::Environment, format!("{what}{}\n{said}", advice.unwrap_or_default()).trim_end()))
    }
}

struct BuildWatcher<'a> {
    control: &'a Control,
    said: Capped,
    denials: Denials,
}

impl Watch for BuildWatcher<'_> {
    fn starting(&mut self, tree: &ProcessTree) {
        self.control.attach(tree, true);
    }

    fn output(&mut self, _: Stream, bytes: &[u8]) {
        self.control.log().push(bytes);
        self.said.push(bytes);
        self.denials.hear(bytes);
    }

    fn wants_stop(&self) -> Option<Duration> {
        self.control.stop().map(Stop::grace)
    }
}
