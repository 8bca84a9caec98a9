//! The join task: one result for each of a unit's outputs, from those of its batches. Folders are
//! merged by their manifests, so their files do not move.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufWriter, Seek, SeekFrom, Write};

use fanwave_blobs::{Artifact, Capture, Clash, Digest, Manifest, capture};
use fanwave_proto::v1;
use fanwave_proto::v1::failed::Kind;
use fanwave_proto::v1::input::Role;
use fanwave_proto::v1::result::Outcome;

use super::inputs::Inputs;
use super::{Made, failed, failed_by};
use crate::process::Folders;

pub(super) fn join(spec: &v1::Assignment, inputs: &Inputs<'_>, folders: &Folders) -> Result<Made, Outcome> {
    let at_slot = |slot: usize| -> Vec<&v1::Input> {
        inputs.with_role(Role::BatchResult).filter(|part| part.slot as usize == slot).collect()
    };
    let mut made = Made::default();
    for (slot, output) in spec.outputs.iter().enumerate() {
        let merged = merge(&at_slot(slot), inputs).map_err(failed_by(Kind::BadOutput))?.map_err(
            |Clash { path, first, second }| {
                let unit = &spec.unit;
                failed(
                    Kind::BadOutput,
                    format!("{unit}[{first}] and {unit}[{second}] wrote different bytes to \"{output}/{path}\""),
                )
            },
        )?;
        let digest = made.parcel(spec).add(merged.encode());
        made.results.push(Artifact::Folder(digest));
    }
    let (stdouts, path) = (at_slot(spec.outputs.len()), folders.aside("stdout"));
    let joined = File::create(&path).and_then(|file| concatenate(&stdouts, inputs, file));
    let joined = joined
        .and_then(|()| capture(&path, Capture::within(&path), made.parcel(spec)))
        .map_err(failed_by(Kind::BadOutput))?;
    made.results.push(joined);
    made.add_bytes(spec, failed_items(&stdouts, inputs).map_err(failed_by(Kind::BadOutput))?);
    Ok(made)
}

fn merge(parts: &[&v1::Input], inputs: &Inputs<'_>) -> io::Result<Result<Manifest, Clash<u32>>> {
    let mut firsts = HashMap::new();
    for part in parts {
        firsts.entry(part.content()?.digest()).or_insert(part.first);
    }
    let mut manifests = Vec::new();
    inputs.source.read(&firsts.keys().copied().collect::<Vec<_>>(), &mut |digest, from| {
        manifests.push((firsts[&digest], Manifest::decode(&digest.read(from)?)?));
        Ok(())
    })?;
    manifests.sort_by_key(|(first, _)| *first);
    Ok(Manifest::merge(manifests))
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
