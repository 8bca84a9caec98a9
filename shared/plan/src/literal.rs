//! Text from before it had placeholders and variables. In store format 1, the only thing that was
//! ever replaced is `{item}`, in a command that is a list of words, in a unit with items.

use std::sync::Arc;

use foldhash::HashMap;

use crate::{Command, Plan, Settings, Template, variables};

impl Plan {
    /// Escapes all other text, so that each unit runs as it would have when its map was submitted.
    pub(crate) fn keep_text_literal(&mut self) {
        // Each original is held beside its escaped copy, so that its address is not used again.
        let mut known = HashMap::default();
        for unit in &mut self.units {
            let original = unit.settings.clone();
            unit.run = unit.run.as_ref().map(|run| escaped(run, original.items.is_some()));
            let (copy, _) =
                known.entry(Arc::as_ptr(&original)).or_insert_with(|| (escaped_settings(&original), original));
            unit.settings = copy.clone();
        }
    }
}

fn escaped_settings(original: &Settings) -> Arc<Settings> {
    let mut settings = original.clone();
    for command in [&mut settings.setup, &mut settings.check, &mut settings.cleanup].into_iter().flatten() {
        *command = escaped(command, original.items.is_some());
    }
    for value in settings.env.values_mut() {
        *value = variables::escape(&Template::escape(value));
    }
    settings.reuses_by_value = false;
    settings.prompt = original.prompt.as_deref().map(Template::escape);
    Arc::new(settings)
}

fn escaped(command: &Command, has_items: bool) -> Command {
    let escape_word = |word: &str| match has_items {
        true => word.split("{item}").map(Template::escape).collect::<Vec<_>>().join("{item}"),
        false => Template::escape(word),
    };
    match command {
        Command::Shell(_) => command.rewritten(Template::escape),
        Command::Argv(_) => command.rewritten(escape_word),
    }
}
