//! What a job's commands run within: their environment, and their confinement or their container.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use fanwave_blobs::at;
use fanwave_plan::{RunnerKind, real_path};

use super::context::Attempt;
use super::invoker::REPORT;
use super::variables::Pairs;
use crate::capacity::BookedGpu;
use crate::config::Confine;
use crate::confine::{self, Denials};
use crate::environments::{Image, InUse, Mount, Ready};
use crate::process::{ContainerSpec, Folders, Launch};
use crate::runners::Access as Reach;
use crate::system::{self, Access, Right};
use crate::task::{Incomplete, Job};

pub const NO_LANDLOCK: &str = "this worker cannot confine what a model has written, as its kernel has no Landlock; \
    turn that on, or set `confine = false` in its fanwave.toml";

#[derive(Default)]
pub struct Enclosure {
    walls: Walls,
    environment: Option<Arc<InUse>>,
    /// What its commands start with, where that is not the worker's own.
    inherited: Option<Vec<(OsString, OsString)>>,
    /// They replace inherited ones, and the unit's `env` may replace them.
    defaults: Pairs,
    /// Becomes `FANWAVE_CACHE`.
    cache: PathBuf,
    gpus: Vec<BookedGpu>,
    denials: Mutex<Denials>,
}

#[derive(Default)]
enum Walls {
    #[default]
    None,
    Confined(Access),
    /// It should be confined, and the kernel cannot do that.
    Lacking,
    Container(Arc<ContainerSpec>),
}

/// Whether a job's commands are confined.
pub fn is_confined(attempt: &Attempt<'_>, job: Job<'_>) -> bool {
    let site = attempt.site();
    let runner = job.brief().and(attempt.runner());
    let is_spared =
        runner.is_some_and(|runner| matches!(&runner.access, Reach::Process(process) if !process.is_confined));
    match site.policy().scope() {
        Confine::All => true,
        Confine::Nothing => false,
        Confine::Models if is_spared => false,
        Confine::Models => {
            job.procedure.is_confined || runner.is_some_and(|runner| runner.facts.kind != RunnerKind::Program)
        }
    }
}

impl Enclosure {
    /// `tree` is the root of the job's worktree.
    pub fn new(
        attempt: &Attempt<'_>,
        job: Job<'_>,
        folders: &Folders,
        tree: Option<&Path>,
        ready: Option<Ready>,
    ) -> io::Result<Self> {
        let site = attempt.site();
        let is_confined = is_confined(attempt, job);
        let cache = if is_confined { site.policy().cache() } else { site.unit_cache().into() };
        let mut enclosure = Self { cache, gpus: attempt.gpus().into(), ..Self::default() };
        let own = || own_folders(attempt, job, folders, tree);
        match ready {
            Some(Ready::Image(_)) if job.starts_no_process() => return Ok(enclosure),
            Some(Ready::Image(_)) if is_confined && job.is_warm_start() => {
                return Err(io::Error::other("a unit that is confined cannot be `warm` and have an `image` too"));
            }
            Some(Ready::Image(image)) => {
                let mut access = own()?;
                allow_in_place(&mut access, attempt, job)?;
                enclosure.put_in_container(attempt, folders, &image, access, is_confined)?
            }
            Some(Ready::Folder(folder)) => enclosure.enter(folder, site.workspaces().inherited()),
            None => {}
        }
        if is_confined && !enclosure.is_container() {
            enclosure.confine(attempt, job, folders, own()?)?;
        }
        Ok(enclosure)
    }

    /// For a job that is laid out to be run by hand.
    pub fn open(cache: PathBuf, gpus: Vec<BookedGpu>) -> Self {
        Self { cache, gpus, ..Self::default() }
    }

    fn enter(&mut self, environment: Arc<InUse>, inherited: &[(OsString, OsString)]) {
        let folder = environment.environment();
        if folder.join("pyvenv.cfg").exists() {
            self.defaults.push(("VIRTUAL_ENV".into(), folder.display().to_string()));
        }
        self.environment = Some(environment);
        let path = inherited.iter().find(|(name, _)| name == "PATH").map(|(_, path)| path.to_string_lossy());
        self.defaults.extend(self.path_before(&path.unwrap_or_default()));
    }

    /// `PATH`, with the environment's programs before `rest`.
    pub fn path_before(&self, rest: &str) -> Option<(String, String)> {
        let bin = self.environment()?.join("bin");
        Some((
            "PATH".into(),
            if rest.is_empty() { bin.display().to_string() } else { format!("{}:{rest}", bin.display()) },
        ))
    }

    fn confine(
        &mut self,
        attempt: &Attempt<'_>,
        job: Job<'_>,
        folders: &Folders,
        mut access: Access,
    ) -> io::Result<()> {
        if system::landlock_version().is_none() {
            self.walls = Walls::Lacking;
            return Ok(());
        }
        let common = attempt.site().policy().common()?;
        access.add(common.access());
        allow_in_place(&mut access, attempt, job)?;
        if let Some(environment) = &self.environment {
            access.allow(environment.folder(), Right::Read);
        }
        if !self.gpus.is_empty() {
            confine::allow_gpus(&mut access);
        }
        self.defaults.extend_from_slice(common.variables());
        // Java takes no notice of `TMPDIR`.
        self.defaults.push((
            "JAVA_TOOL_OPTIONS".into(),
            format!("-Djava.io.tmpdir={} -XX:-UsePerfData", folders.tmp().display()),
        ));
        self.walls = Walls::Confined(access);
        Ok(())
    }

    fn put_in_container(
        &mut self,
        attempt: &Attempt<'_>,
        folders: &Folders,
        image: &Image,
        own: Access,
        is_confined: bool,
    ) -> io::Result<()> {
        let at_its_place = |path: &Path, is_writable| Mount { source: path.into(), target: path.into(), is_writable };
        let mut mounts = Vec::new();
        for (path, right) in own.grants() {
            // In one mount, a file can be renamed from one of its folders to another.
            if is_confined || path == folders.workspace() || !path.starts_with(folders.workspace()) {
                mounts.push(at_its_place(path, right != Right::Read || !is_confined));
            }
        }
        std::fs::create_dir_all(&self.cache)?;
        mounts.push(at_its_place(&self.cache, true));
        self.defaults.push(("TMPDIR".into(), folders.real_tmp().display().to_string()));
        if !rustix::process::geteuid().is_root() && image.variables().iter().all(|(name, _)| name != "HOME") {
            self.defaults.push(("HOME".into(), folders.real_tmp().display().to_string()));
        }
        let site = attempt.site();
        self.defaults.extend_from_slice(site.passed_variables());
        // The unit's `env` may name a variable of the worker's, which the container is otherwise not given.
        self.inherited = Some([image.variables(), site.workspaces().inherited()].concat());

        let engine = site.environments().engine()?;
        let devices: Vec<&str> = attempt.gpus().iter().filter_map(BookedGpu::nvidia_name).collect();
        let flags = engine.flags(attempt.assignment().booking.resources, &devices, &mounts)?;
        if !devices.is_empty() {
            self.gpus = (0..).zip(attempt.gpus()).map(|(position, gpu)| gpu.alone_at(position)).collect();
        }
        self.walls = Walls::Container(Arc::new(ContainerSpec {
            client: engine.client().clone(),
            flags,
            image: image.id().into(),
            folder: folders.aside("container"),
            has_daemon: engine.has_daemon(),
        }));
        Ok(())
    }

    /// Fails if the command must be confined and cannot be.
    pub fn apply(&self, launch: &mut Launch) -> io::Result<()> {
        match &self.walls {
            Walls::None => {}
            Walls::Confined(access) => launch.access.get_or_insert_default().add(access),
            Walls::Lacking => return Err(io::Error::other(NO_LANDLOCK)),
            Walls::Container(spec) => launch.container = Some(spec.clone()),
        }
        Ok(())
    }

    /// Becomes `FANWAVE_ENV`.
    pub fn environment(&self) -> Option<PathBuf> {
        self.environment.as_deref().map(InUse::environment)
    }

    /// For a warm process, whose environment must outlast the attempt that has started it.
    pub fn hold_environment(&self) -> Option<Arc<InUse>> {
        self.environment.clone()
    }

    pub fn inherited(&self) -> Option<&[(OsString, OsString)]> {
        self.inherited.as_deref()
    }

    pub fn defaults(&self) -> &[(String, String)] {
        &self.defaults
    }

    pub fn cache(&self) -> &Path {
        &self.cache
    }

    /// The booked devices, as its commands know them.
    pub fn gpus(&self) -> &[BookedGpu] {
        &self.gpus
    }

    pub fn is_container(&self) -> bool {
        matches!(self.walls, Walls::Container(_))
    }

    pub fn has_landlock(&self) -> bool {
        self.access().is_some()
    }

    /// What its commands reach, if Landlock confines them.
    pub fn access(&self) -> Option<&Access> {
        if let Walls::Confined(access) = &self.walls { Some(access) } else { None }
    }

    pub fn lacks_landlock(&self) -> bool {
        matches!(self.walls, Walls::Lacking)
    }

    /// Does the worker's own `work` on the job's files. If the job is confined, no link that it has made,
    /// or makes meanwhile, leads that out of the workspace.
    pub fn within<T: Send>(&self, folders: &Folders, work: impl FnOnce() -> T + Send) -> io::Result<T> {
        match self.for_the_worker(folders) {
            Some(access) => access.within(|| Ok(work())),
            None => Ok(work()),
        }
    }

    /// The same for work that starts no program. It needs one rule, where those need hundreds.
    pub fn within_workspace(&self, folders: &Folders, work: impl FnOnce() -> io::Result<()> + Send) -> io::Result<()> {
        if !self.has_landlock() {
            return work();
        }
        let mut access = Access::default();
        access.allow(folders.workspace(), Right::Write);
        access.within(work)
    }

    /// What the worker may reach while it works on a confined job's files.
    pub fn for_the_worker(&self, folders: &Folders) -> Option<Access> {
        let mut access = self.access()?.clone();
        access.allow(folders.workspace(), Right::Write);
        Some(access)
    }

    /// Takes in what its commands print.
    pub fn hear(&self, output: &[u8]) {
        if self.has_landlock() {
            self.denials.lock().expect("no holder panics").hear(output);
        }
    }

    /// Adds to a failure what its commands were denied, and what would allow that.
    pub fn explain(&self, attempt: &Attempt<'_>, incomplete: Incomplete) -> Incomplete {
        let Some(access) = self.access() else { return incomplete };
        let is_a_message = matches!(&incomplete, Incomplete::Failed(failure) if failure.is_a_message());
        match self.denials.lock().expect("no holder panics").advice(access, attempt.site().policy()) {
            Some(advice) if is_a_message || attempt.assignment().private.details => {
                attempt.note(&advice);
                incomplete
            }
            Some(advice) => incomplete.map_message(|message| format!("{message}; {advice}")),
            None => incomplete,
        }
    }
}

/// A job may write in its folders, but not replace them, as the worker goes on to read them.
fn own_folders(attempt: &Attempt<'_>, job: Job<'_>, folders: &Folders, tree: Option<&Path>) -> io::Result<Access> {
    let mut access = Access::default();
    access.allow(folders.workspace(), Right::Read);
    let report = folders.aside(REPORT);
    std::fs::File::options().create(true).append(true).open(&report)?;
    for path in [folders.work(), folders.real_tmp(), &report].into_iter().chain(tree) {
        access.allow(path, Right::Write);
    }
    if let Some(process) = attempt.assignment().booking.process.filter(|_| job.is_warm_start()) {
        let tasks = attempt.site().workspaces().folder_of_tasks(process);
        std::fs::create_dir_all(&tasks)?;
        access.allow(tasks, Right::WriteFiles);
    }
    Ok(access)
}

/// Adds the job's `paths`, where `access` does not have them yet. Only what exists can be given, so a path that
/// is missing is made: as a file if its name has an extension, and otherwise as a folder.
fn allow_in_place(access: &mut Access, attempt: &Attempt<'_>, job: Job<'_>) -> io::Result<()> {
    for written in &job.procedure.in_place {
        let path = real_path(written.as_ref());
        if access.right_to(&path) >= Some(Right::WriteFiles) {
            continue;
        }
        if is_confined(attempt, job) && attempt.site().policy().guards(&path) {
            let why = "it is confined, so its `paths` cannot cover the home folder or fanwave's own";
            return Err(io::Error::other(format!("{why}, as {written:?} does")));
        }
        if !path.exists() && path.extension().is_some() && !written.ends_with('/') {
            std::fs::create_dir_all(path.parent().unwrap_or(&path))
                .and_then(|()| std::fs::write(&path, ""))
                .map_err(at(&path))?;
        } else if !path.exists() {
            std::fs::create_dir_all(&path).map_err(at(&path))?;
        }
        access.allow(path, Right::WriteFiles);
    }
    Ok(())
}
