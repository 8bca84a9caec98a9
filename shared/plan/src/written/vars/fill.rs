//! Putting the values of `vars` into a map, so that each stays text wherever it stands.

use std::collections::BTreeSet;

use super::Vars;
use super::text::{Piece, only_var, pieces};
use crate::placeholder::{Role, Script};
use crate::written::node::{Entry, Fault, Node, Room, Value};
use crate::written::spelling::COMMANDS;
use crate::{Template, limits, variables};

/// Shell text refers to a var by this and its name.
const VARIABLE: &str = "FANWAVE_VAR_";

/// Each may take a search for the var that was meant.
const MOST_FAULTS: usize = 100;

/// What reads a string.
#[derive(Clone, Copy)]
enum Reader {
    Nothing,
    /// It is an id or a path, for which a number is its text.
    Name,
    /// It has placeholders for items.
    Prompt,
    Env,
    /// A word of a unit's command.
    Program(Role),
    /// A command that is no unit's own, and so has no `env`.
    SharedCommand,
}

impl Reader {
    fn paste(self, name: &str, value: &str) -> Result<String, String> {
        match self {
            Self::Nothing | Self::Name => Ok(value.into()),
            Self::Prompt => Ok(Template::escape(value)),
            Self::Env => Ok(variables::escape(&Template::escape(value))),
            Self::Program(role) => check(role, name, value).map(|()| Template::escape(value)),
            Self::SharedCommand => check(Role::RelayedShell, name, value).map(|()| value.into()),
        }
    }
}

fn check(role: Role, name: &str, value: &str) -> Result<(), String> {
    let refusal =
        |c| format!("the var {name} has a {c:?}, and stands in text that is run as code; pass it as an argument");
    role.first_active(value).map_or(Ok(()), |c| Err(refusal(c)))
}

impl Vars {
    pub fn fill(&self, map: &mut Node, mut room: Room) -> Result<(), Vec<Fault>> {
        let mut filler = Filler::new(self, &mut room);
        for field in map.entries() {
            match field.key.as_str() {
                "units" => field.node.elements().iter_mut().for_each(|unit| filler.unit(unit)),
                "worktree" => filler.with_shared_commands(&mut field.node),
                _ => filler.anywhere(&mut field.node, Reader::Nothing),
            }
        }
        if filler.faults.is_empty() { Ok(()) } else { Err(filler.faults) }
    }

    /// For the value of a var, which may use those before it.
    pub(super) fn fill_value(&self, value: &mut Node, room: &mut Room) -> Result<(), Fault> {
        let mut filler = Filler::new(self, room);
        filler.anywhere(value, Reader::Nothing);
        filler.faults.into_iter().next().map_or(Ok(()), Err)
    }
}

struct Filler<'a> {
    vars: &'a Vars,
    room: &'a mut Room,
    /// The vars that the present unit's shell text refers to.
    referred_to: BTreeSet<String>,
    faults: Vec<Fault>,
}

impl<'a> Filler<'a> {
    fn new(vars: &'a Vars, room: &'a mut Room) -> Self {
        Self { vars, room, referred_to: BTreeSet::new(), faults: Vec::new() }
    }

    fn has_given_up(&self) -> bool {
        self.room.is_used_up() || self.faults.len() >= MOST_FAULTS
    }

    fn unit(&mut self, unit: &mut Node) {
        for Entry { key, node, .. } in unit.entries() {
            match key.as_str() {
                key if COMMANDS.contains(&key) => self.command(node),
                "id" | "inputs" | "outputs" | "deps" | "paths" | "machine" => self.anywhere(node, Reader::Name),
                "env" => self.anywhere(node, Reader::Env),
                "prompt" => self.anywhere(node, Reader::Prompt),
                "environment" => self.with_shared_commands(node),
                _ => self.anywhere(node, Reader::Nothing),
            }
        }
        for name in std::mem::take(&mut self.referred_to) {
            let mut value = Node { at: unit.at, value: Value::Text(format!("{{var.{name}}}")) };
            self.anywhere(&mut value, Reader::Env);
            add_to_env(unit, format!("{VARIABLE}{name}"), value);
        }
    }

    fn with_shared_commands(&mut self, object: &mut Node) {
        if object.spelling().is_some() {
            return self.anywhere(object, Reader::SharedCommand);
        }
        for Entry { key, node, .. } in object.entries() {
            let is_command = ["setup", "regenerate"].contains(&key.as_str());
            self.anywhere(node, if is_command { Reader::SharedCommand } else { Reader::Nothing });
        }
    }

    fn command(&mut self, command: &mut Node) {
        self.rewrite(command, Self::script);
        let words = command.elements();
        for position in 0..words.len() {
            let before = &words[position.saturating_sub(Role::WORDS_LOOKED_AT)..position];
            match Role::after(&before.iter().filter_map(Node::spelling).collect::<Vec<_>>()) {
                Role::Script => self.rewrite(&mut words[position], Self::script),
                role => self.anywhere(&mut words[position], Reader::Program(role)),
            }
        }
    }

    /// A string that is only a placeholder, and that nothing reads as text, becomes the var's number, list or object.
    fn anywhere(&mut self, node: &mut Node, reader: Reader) {
        let is_taken_whole = |value: &&Node| match reader {
            Reader::Nothing => true,
            Reader::Name => value.spelling().is_none(),
            _ => false,
        };
        let whole = node.spelling().and_then(only_var).and_then(|name| self.vars.0.get(name));
        if let Some(value) = whole.filter(is_taken_whole).filter(|_| !self.has_given_up()) {
            match self.room.copy(value, node.at) {
                Ok(_) if value.height() > limits::NESTING => {
                    self.faults.push(node.fault("this var is nested too deeply"))
                }
                Ok(copy) => node.value = copy.value,
                Err(fault) => self.faults.push(fault),
            }
            return;
        }
        node.children().into_iter().for_each(|child| self.anywhere(child, reader));
        self.rewrite(node, |filler, pieces| {
            let filled = pieces.iter().map(|piece| match *piece {
                Piece::Text(text) => Ok(text.into()),
                Piece::Var(name) => reader.paste(name, filler.vars.text_of(name)?),
            });
            filled.collect()
        });
    }

    /// The script is given references, and no value but the name of a program that runs code. That has to be seen,
    /// or what follows it would be taken for plain arguments.
    fn script(&mut self, pieces: &[Piece<'_>]) -> Result<String, String> {
        if let [Piece::Text(""), Piece::Var(name), Piece::Text("")] = pieces
            && self.vars.text_of(name)?.contains(' ')
        {
            return Err(format!("a var never becomes shell text; to run it as a command, write `eval {{var.{name}}}`"));
        }
        let runs_code = |value: &&str| Role::is_decided_by(value) && Role::RelayedShell.first_active(value).is_none();
        let mut script = Script::default();
        for piece in pieces {
            match *piece {
                Piece::Text(text) => script.push_text(text),
                Piece::Var(name)
                    if let Some(program) = self.vars.text_of(name).ok().filter(runs_code)
                        && script.is_at_word_start() =>
                {
                    script.push_text(program)
                }
                Piece::Var(name) => {
                    let role = script.push_reference(&format!("{VARIABLE}{name}"));
                    check(
                        role.map_err(|why| format!("{{var.{name}}} cannot be filled: {why}"))?,
                        name,
                        self.vars.text_of(name)?,
                    )?;
                    self.referred_to.insert(name.into());
                }
            }
        }
        Ok(script.into_text())
    }

    /// Changes a string that has a placeholder, and nothing else.
    fn rewrite(&mut self, node: &mut Node, filled: impl FnOnce(&mut Self, &[Piece<'_>]) -> Result<String, String>) {
        let Value::Text(text) = &node.value else { return };
        let pieces = pieces(text);
        if pieces.len() == 1 || self.has_given_up() {
            return;
        }
        let added = |piece: &Piece<'_>| {
            if let Piece::Var(name) = piece { self.vars.0.get(*name)?.spelling().map(str::len) } else { None }
        };
        let room = self.room.take(pieces.iter().filter_map(added).sum(), node.at);
        match room.and_then(|()| filled(self, &pieces).map_err(|why| node.fault(why))) {
            Ok(text) => node.value = Value::Text(text),
            Err(fault) => self.faults.push(fault),
        }
    }
}

fn add_to_env(unit: &mut Node, key: String, node: Node) {
    let at = node.at;
    let mut env = unit
        .take("env")
        .filter(|env| env.value != Value::Null)
        .unwrap_or(Node { at, value: Value::Object(Vec::new()) });
    env.add(Entry { key, key_at: at, node });
    unit.add(Entry { key: "env".into(), key_at: at, node: env });
}
