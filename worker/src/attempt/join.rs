//! The join task: one result for each of a unit's outputs, from those of its batches. Folders are
//! merged by their manifests, so their files do not move.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufWriter, Seek, SeekFrom, Write};

use fanwave_blobs::{Artifact, Clash, Digest, Manifest, Node, Parcel, Stamps, capture};
use fanwave_plan::names;
use fanwave_proto::v1;
use fanwave_proto::v1::failed::Kind;
use fanwave_proto::v1::input::Role;
use fanwave_proto::v1::result::Outcome;

use super::inputs::Inputs;
use super::{Attempt, Made, failed, failed_by};
use crate::process::Folders;

pub(super) fn join(attempt: &Attempt<'_>, inputs: &Inputs<'_>, folders: &Folders) -> Result<Made, Outcome> {
    let spec = attempt.spec;
    let at_slot = |slot: usize| -> Vec<&v1::Input> {
        inputs.with_role(Role::BatchResult).filter(|part| part.slot as usize == slot).collect()
    };
    let mut made = Made::default();
    for (slot, output) in spec.outputs.iter().enumerate() {
        let mut folders = load(&at_slot(slot), inputs).map_err(failed_by(Kind::BadOutput))?;
        if output == names::WHOLE_FOLDER {
            keep_apart(&mut folders).into_iter().for_each(|note| attempt.remark(note));
        }
        if let Some((_, Clash { path, first, second })) = Manifest::clashes(&folders).pop_first() {
            let unit = &spec.unit;
            let message = format!("{unit}[{first}] and {unit}[{second}] wrote different bytes to \"{output}/{path}\"");
            return Err(failed(Kind::BadOutput, message));
        }
        let merged = Manifest::merge(folders.into_iter().map(|(_, folder)| folder)).store(made.parcel(spec));
        made.results.push(merged);
    }
    let (stdouts, path) = (at_slot(spec.outputs.len()), folders.aside("stdout"));
    let joined = File::create(&path).and_then(|file| concatenate(&stdouts, inputs, file));
    let joined = joined.and_then(|()| capture(&path, made.parcel(spec))).map_err(failed_by(Kind::BadOutput))?;
    made.results.push(Artifact::new(joined.content(), Stamps::None));
    made.add_bytes(spec, failed_items(&stdouts, inputs).map_err(failed_by(Kind::BadOutput))?);
    Ok(made)
}

/// Each different folder, with the first item of the batch that made it.
fn load(parts: &[&v1::Input], inputs: &Inputs<'_>) -> io::Result<Vec<(u32, Manifest)>> {
    let mut firsts = HashMap::new();
    for part in parts {
        let folder = part.content()?;
        firsts.entry(folder.digest()).or_insert((part.first, folder));
    }
    let (blobs, mut at_hand) =
        (firsts.values().flat_map(|(_, folder)| folder.own_blobs()).collect::<Vec<_>>(), Parcel::default());
    inputs.source.read(&blobs, &mut |digest, from| digest.read(from).map(|bytes| _ = at_hand.add(bytes)))?;
    let loaded = firsts.into_values().map(|(first, folder)| Ok((first, Manifest::load(folder, &at_hand)?)));
    let mut folders = loaded.collect::<io::Result<Vec<_>>>()?;
    folders.sort_by_key(|(first, _)| *first);
    Ok(folders)
}

/// Tasks that were given no folder to write into may each have a scratch file of the same name.
/// Every version is kept, named after its item. Returns what to say of that.
fn keep_apart(folders: &mut [(u32, Manifest)]) -> Option<String> {
    let clashes = Manifest::clashes(folders);
    for (first, folder) in folders {
        for entry in folder.entries.iter_mut().filter(|entry| entry.node != Node::Folder) {
            if clashes.contains_key(&entry.path) {
                entry.path.extend(format!(".item-{first}").bytes());
            }
        }
    }
    let (_, Clash { path, first, .. }) = clashes.first_key_value()?;
    Some(format!(
        "several items wrote {path:?}, so each version is named after its item, as in \"{path}.item-{first}\""
    ))
}

fn concatenate(parts: &[&v1::Input], inputs: &Inputs<'_>, file: File) -> io::Result<()> {
    let (mut offsets, mut wanted, mut end) = (HashMap::<Digest, Vec<u64>>::new(), Vec::new(), 0);
    for part in parts {
        let digest = part.content()?.digest();
        // A large blob is read again for each place that it goes to, and a small one once.
        wanted.extend((!digest.is_small() || !offsets.contains_key(&digest)).then_some(digest));
        offsets.entry(digest).or_default().push(end);
        end += digest.size;
    }
    let mut file = BufWriter::new(file);
    inputs.source.read(&wanted, &mut |digest, from| {
        let places = offsets.get_mut(&digest).expect("it was asked for");
        if digest.is_small() {
            let bytes = digest.read(from)?;
            return places
                .iter()
                .try_for_each(|&place| file.seek(SeekFrom::Start(place)).and_then(|_| file.write_all(&bytes)));
        }
        file.seek(SeekFrom::Start(*places.last().expect("it was asked for once for each place")))?;
        digest.copy(from, &mut file).map(|()| _ = places.pop())
    })?;
    file.flush()
}

/// The items that no batch completed, one to a line.
fn failed_items(completed: &[&v1::Input], inputs: &Inputs<'_>) -> io::Result<Vec<u8>> {
    let items = inputs.items()?;
    let ends = [0].into_iter().chain(completed.iter().map(|batch| (batch.first + batch.count) as usize));
    let starts = completed.iter().map(|batch| batch.first as usize).chain([items.len()]);
    let gaps = ends.zip(starts).flat_map(|(from, to)| items.get(from..to).unwrap_or_default());
    Ok(gaps.flat_map(|item| [item, "\n"]).collect::<String>().into())
}
