//! What an endpoint is shown of a task: its statement, and its inputs as text or attachments.

use std::path::Path;

use fanwave_plan::{size, text};

use super::brief::{Briefing, fenced};
use crate::attempt::collect::files_in;
use crate::attempt::invoker::Invoker;
use crate::attempt::stage::StagedJob;
use crate::runners::endpoint::Attachment;
use crate::task::{FailureKind, Incomplete, Role, failed, failed_by, paths_of};

const ATTACHMENT_BYTES: u64 = 20 << 20;
/// What a budget sets aside for an image.
const IMAGE_TOKENS: u64 = 40_000;

/// A request's text and attachments so far.
#[derive(Default)]
pub struct Request {
    text: String,
    attachments: Vec<Attachment>,
    attachment_bytes: u64,
    attachment_tokens: u64,
}

impl Request {
    /// What a unit's items have in common comes first, so that a provider can cache it.
    pub fn of(staged: &StagedJob<'_>, reply_format: &str, room: u64) -> Result<Self, Incomplete> {
        let task = Briefing::of(staged);
        let mut request = Self { text: task.common_part(), ..Self::default() };
        let is_for_others = for_other_items(staged.invoker());
        let mut inputs: Vec<_> = staged.given().iter().collect();
        // What is judged matters most, so it is the last to be left out.
        inputs.sort_by_key(|(_, role)| *role != Role::ToCheck);
        let mut files = Vec::new();
        for (name, role) in inputs {
            let heading = if *role == Role::ToCheck { "What it made" } else { "Input" };
            // Its `setup` may have put a link in the place of a folder above the input.
            staged.boundary().resolve(name.as_bytes()).map_err(failed_by(FailureKind::CouldNotStart))?;
            files.extend(names_in(staged, name).filter(|file| !is_for_others(file)).map(|file| (heading, file)));
        }
        let (own, common): (Vec<_>, Vec<_>) =
            files.into_iter().partition(|(_, file)| is_own_item(staged.invoker(), file));
        common.iter().try_for_each(|(heading, file)| request.show(staged, heading, file, room))?;
        if let Some(tree) = staged.worktree().filter(|_| staged.job().reviews().is_empty()) {
            let diff = tree.diff().map_err(failed_by(FailureKind::CouldNotStart))?;
            if !diff.is_empty() {
                request.text += &format!("## What the plan has changed in the repository\n\n{}\n\n", fenced(&diff));
            }
        }
        let has_items = !staged.invoker().items().is_empty();
        if has_items {
            request.text += &format!("{reply_format}\n");
        }
        request.text += &task.own_part();
        own.iter().try_for_each(|(heading, file)| request.show(staged, heading, file, room))?;
        if staged.draft().has_files() {
            for file in staged.procedure().outputs.iter().flat_map(|output| names_in(staged, &task.output_file(output)))
            {
                request.show(staged, "What your last attempt made", &file, room)?;
            }
        }
        if !has_items {
            request.text += reply_format;
        }
        Ok(request)
    }

    fn show(&mut self, staged: &StagedJob<'_>, heading: &str, file: &str, room: u64) -> Result<(), Incomplete> {
        self.text += &format!("## {heading}: {}\n\n", Briefing::of(staged).true_name(file));
        match self.add(&staged.view().join(file), room) {
            Ok(()) => {}
            Err(why) if staged.job().is_judge() => self.text += &format!("Not shown: it {why}.\n\n"),
            Err(why) => {
                let message =
                    format!("its input {file:?} {why}, so an endpoint cannot take it; pin an agent with `model`");
                return Err(failed(FailureKind::Model, message));
            }
        }
        Ok(())
    }

    pub fn attachment_tokens(&self) -> u64 {
        self.attachment_tokens
    }

    pub fn into_parts(self) -> (String, Vec<Attachment>) {
        (self.text, self.attachments)
    }

    fn add(&mut self, file: &Path, room: u64) -> Result<(), String> {
        let bytes = file.metadata().map_err(|error| error.to_string())?.len();
        let media_type = file.extension().and_then(|extension| Attachment::media_type_for(extension.to_str()?));
        let fits = match media_type {
            Some(_) => self.attachment_bytes + bytes <= ATTACHMENT_BYTES,
            None => self.text.len() as u64 + bytes <= room,
        };
        if !fits {
            return Err(format!("has {}, which is too much for the request", size(bytes)));
        }
        let Some(media_type) = media_type else {
            let content = text::read(file).ok().filter(|content| !content.contains('\0'));
            let content = content.ok_or_else(|| format!("is {} of neither text, an image nor a PDF", size(bytes)))?;
            self.text += &format!("{}\n\n", fenced(&content));
            return Ok(());
        };
        let name = file.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let attachment = Attachment::new(name, media_type, &std::fs::read(file).map_err(|error| error.to_string())?);
        self.attachment_bytes += bytes;
        self.attachment_tokens += if attachment.is_image() { IMAGE_TOKENS } else { bytes.max(IMAGE_TOKENS) };
        self.attachments.push(attachment);
        self.text += &format!("Attachment {}.\n\n", self.attachments.len());
        Ok(())
    }
}

/// The files at or under `name`, each by its path in the job's folder.
fn names_in<'a>(staged: &'a StagedJob<'_>, name: &str) -> impl Iterator<Item = String> + use<'a> {
    let view = staged.view();
    files_in(&view.join(name)).map(move |file| file.strip_prefix(view).unwrap_or(&file).to_string_lossy().into_owned())
}

fn is_own_item(invoker: &Invoker<'_>, file: &str) -> bool {
    let source = invoker.job().procedure.item_source.as_ref();
    let mut paths = invoker.items().iter().flat_map(|item| paths_of(source, item));
    paths.any(|path| Path::new(file).starts_with(path.trim_start_matches("./")))
}

/// Tells whether a file lists the unit's items or is another task's item. If those were in every
/// prompt, a unit's cost would grow with the square of its items.
fn for_other_items<'a>(invoker: &'a Invoker<'_>) -> impl Fn(&str) -> bool + 'a {
    let own = invoker.items();
    let procedure = invoker.job().procedure;
    let list = procedure.list_file();
    let glob = procedure.item_source.as_ref().and_then(|source| source.glob().ok());
    move |file| {
        let is_an_item = glob.is_some_and(|glob| glob.matches(file));

        !own.is_empty() && (list.as_deref() == Some(file) || (is_an_item && !is_own_item(invoker, file)))
    }
}
