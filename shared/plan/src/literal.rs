//! Text from before it had placeholders and variables. In store format 1, the only thing that was
//! ever replaced is `{item}`, in a command that is a list of words, in a unit with items.

use std::sync::Arc;

use crate::{Command, Plan, Settings, Template, variables};

impl Plan {
    /// Escapes all other text, so that each unit runs as it would have when its map was submitted.
    pub fn keep_text_literal(&mut self) {
        for unit in &mut self.units {
            let mut settings = Settings::clone(&unit.settings);
            let has_items = settings.items.is_some();
            let commands = [&mut unit.run, &mut settings.setup, &mut settings.check, &mut settings.cleanup];
            for command in commands.into_iter().flatten() {
                *command = escaped(command, has_items);
            }
            for value in settings.env.values_mut() {
                *value = variables::escape(&Template::escape(value));
            }
            settings.prompt = settings.prompt.as_deref().map(Template::escape);
            if settings != *unit.settings {
                unit.settings = Arc::new(settings);
            }
        }
    }
}

fn escaped(command: &Command, has_items: bool) -> Command {
    let escape_word = |word: &str| match has_items {
        true => word.split("{item}").map(Template::escape).collect::<Vec<_>>().join("{item}"),
        false => Template::escape(word),
    };
    match command {
        Command::Shell(script) => Command::Shell(Template::escape(script).into()),
        Command::Argv(words) => Command::Argv(words.iter().map(|word| escape_word(word).into()).collect()),
    }
}
