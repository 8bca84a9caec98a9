//! What a unit's placeholders mean for the unit as a whole.

use crate::{Command, Items, Template, UnitSpec};

impl UnitSpec {
    fn mentions(&self, text: &str) -> bool {
        [&self.setup, &self.run, &self.check, &self.cleanup].into_iter().flatten().any(|command| command.contains(text))
            || self.env.iter().flatten().map(|(_, value)| value).chain(&self.prompt).any(|own| own.contains(text))
    }

    fn has_items(&self) -> bool {
        self.items.is_some() || self.item_count.is_some()
    }

    /// In a unit without items, `{item.name}` is part of its program, such as one of Python's f-strings.
    pub(crate) fn keep_fields_literal(&mut self) {
        if self.items.as_ref().is_some_and(Items::has_rows) || !self.mentions("{item.") {
            return;
        }
        let escape = if self.has_items() { Template::escape_loose_fields } else { Template::escape_fields };
        for command in [&mut self.setup, &mut self.run, &mut self.check, &mut self.cleanup].into_iter().flatten() {
            *command = Command::rewritten(command, escape);
        }
        for text in self.env.iter_mut().flatten().map(|(_, value)| value).chain(&mut self.prompt) {
            *text = escape(text);
        }
    }

    /// See [`crate::Settings::reuses_by_value`].
    pub(crate) fn reuses_by_value(&self) -> bool {
        let is_meant = self.cache == Some(true)
            || self.warm == Some(true)
            || self.run.is_none()
            || !self.items.as_ref().is_none_or(Items::always_has_index);
        self.has_items() && is_meant && !self.mentions("FANWAVE_ITEM_INDEX") && !self.mentions("{item:index}")
    }
}
