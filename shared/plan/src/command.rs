//! A unit's command, in the two forms that a map can give it.

use std::fmt;

use schemars::JsonSchema;
use serde::de::{self, SeqAccess};
use serde::{Deserialize, Deserializer, Serialize};

use crate::Name;

/// A string for `sh -c`, or a program and its arguments.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Command {
    Shell(#[schemars(with = "String")] Box<str>),
    Argv(#[schemars(with = "Vec<String>")] Box<[Name]>),
}

impl Command {
    /// With its script, or each of its words, passed through `rewrite`.
    pub(crate) fn rewritten(&self, rewrite: impl Fn(&str) -> String) -> Self {
        match self {
            Self::Shell(script) => Self::Shell(rewrite(script).into()),
            Self::Argv(words) => Self::Argv(words.iter().map(|word| rewrite(word).into()).collect()),
        }
    }

    pub(crate) fn contains(&self, text: &str) -> bool {
        match self {
            Self::Shell(script) => script.contains(text),
            Self::Argv(words) => words.iter().any(|word| word.contains(text)),
        }
    }

    pub fn argv(&self) -> Vec<&str> {
        match self {
            Self::Shell(script) => vec!["sh", "-c", script],
            Self::Argv(words) => words.iter().map(Name::as_str).collect(),
        }
    }
}

impl<'de> Deserialize<'de> for Command {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl<'de> de::Visitor<'de> for Visitor {
            type Value = Command;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string, or a list of strings")
            }

            fn visit_str<E>(self, script: &str) -> Result<Command, E> {
                Ok(Command::Shell(script.into()))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, words: A) -> Result<Command, A::Error> {
                Deserialize::deserialize(de::value::SeqAccessDeserializer::new(words)).map(Command::Argv)
            }
        }
        deserializer.deserialize_any(Visitor)
    }
}
