//! What an endpoint is shown of a task: its statement, and its inputs as text or attachments.

use std::path::Path;

use fanwave_plan::{size, text};

use super::brief::Briefing;
use crate::attempt::collect::files_in;
use crate::attempt::invoker::Invoker;
use crate::attempt::stage::StagedJob;
use crate::runners::endpoint::Attachment;
use crate::task::{FailureKind, Incomplete, Role, failed, failed_by};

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
    pub fn of(staged: &StagedJob<'_>, room: u64) -> Result<Self, Incomplete> {
        let task = Briefing::of(staged);
        let mut request = Self { text: task.statement(), ..Self::default() };
        let is_for_others = for_other_items(staged.invoker());
        let mut inputs: Vec<_> = staged.given().iter().collect();
        // What is judged matters most, so it is the last to be left out.
        inputs.sort_by_key(|(_, role)| *role != Role::ToCheck);
        for (name, role) in inputs {
            let heading = if *role == Role::ToCheck { "What it made" } else { "Input" };
            // Its `setup` may have put a link in the place of a folder above the input.
            staged.boundary().resolve(name.as_bytes()).map_err(failed_by(FailureKind::CouldNotStart))?;
            for file in files_in(&staged.view().join(name)) {
                let shown = file.strip_prefix(staged.view()).unwrap_or(&file).to_string_lossy();
                if is_for_others(&shown) {
                    continue;
                }
                request.text += &format!("## {heading}: {}\n\n", task.true_name(&shown));
                match request.add(&file, room) {
                    Ok(()) => {}
                    Err(why) if staged.job().is_judge() => request.text += &format!("Not shown: it {why}.\n\n"),
                    Err(why) => {
                        return Err(failed(
                            FailureKind::Model,
                            format!(
                                "its input {shown:?} {why}, so an endpoint cannot take it; pin an agent with `model`"
                            ),
                        ));
                    }
                }
            }
        }
        if let Some(diff) =
            staged.worktree().map(|tree| tree.diff()).transpose().map_err(failed_by(FailureKind::CouldNotStart))?
        {
            request.text += "## What the plan has changed in the repository\n\n";
            request.quote(&diff);
        }
        Ok(request)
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
            self.quote(&content.ok_or_else(|| format!("is {} of neither text, an image nor a PDF", size(bytes)))?);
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

    /// In a fence longer than any inside it.
    fn quote(&mut self, content: &str) {
        let longest = content.split(|character| character != '`').map(str::len).max().unwrap_or(0);
        let fence = "`".repeat(longest.max(2) + 1);
        self.text += &format!("{fence}\n{}\n{fence}\n\n", content.trim_end_matches('\n'));
    }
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
        let is_own = own.iter().any(|item| Path::new(file).starts_with(item.trim_start_matches("./")));
        !own.is_empty() && (list.as_deref() == Some(file) || (is_an_item && !is_own))
    }
}
