//! Reading a task's inputs.

use fanwave_plan::names;
use fanwave_proto::v1::input::Kind;
use fanwave_proto::{Malformed, digest, v1};

use crate::task::{Batch, Changes, Input, InputFile, Role};

pub fn read_input(message: v1::Input) -> Result<Input, Malformed> {
    let input = match message.kind.ok_or(Malformed("input"))? {
        Kind::Staged(file) => Input::File(input_file(file, Role::Read)?),
        Kind::ToCheck(file) => Input::File(input_file(file, Role::ToCheck)?),
        Kind::ForEnvironment(file) => Input::ForEnvironment(input_file(file, Role::Read)?),
        Kind::Items(list) => Input::Items(digest::decode(&list)?),
        Kind::FailedItems(list) => Input::FailedItems(digest::decode(&list)?),
        Kind::Batch(batch) => Input::Batch(Batch {
            items: batch.first as usize..batch.first as usize + batch.count as usize,
            outputs: v1::Artifact::read_all(&batch.outputs)?,
            stdout: digest::decode(&batch.stdout)?,
        }),
        Kind::Arrived(part) => Input::Arrived(part.read()?),
        Kind::Checkpoint(archive) => Input::Checkpoint(digest::decode(&archive)?),
        Kind::Repository(objects) => Input::Repository(objects.read()?),
        Kind::Changes(changes) => {
            Input::Changes(Changes { bundle: digest::decode(&changes.bundle)?, writer: changes.writer })
        }
    };
    Ok(match message.for_writer {
        Some(writer) => Input::ForCheck { writer, input: Box::new(input) },
        None => input,
    })
}

fn input_file(message: v1::InputFile, role: Role) -> Result<InputFile, Malformed> {
    let name = names::relative_path(&message.name).filter(|path| *path == message.name);
    Ok(InputFile {
        name: name.ok_or(Malformed("input name"))?,
        artifact: message.content()?,
        within: message.within.into(),
        is_declared: message.declared,
        role,
    })
}
