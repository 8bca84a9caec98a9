//! Putting any number of blobs end to end in one file, in a fixed amount of memory.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::Path;

use fanwave_blobs::{Digest, Source, at};

/// How many pieces are asked for at a time.
const PIECES_AT_ONCE: usize = 20_000;

/// The digests of the blobs, in order. They wait in a file, since none can be fetched while they are being listed.
pub struct Pieces {
    digests: BufWriter<File>,
    count: usize,
}

impl Pieces {
    pub fn create(path: &Path) -> io::Result<Self> {
        let file = File::options().read(true).write(true).create_new(true).open(path).map_err(at(path))?;
        Ok(Self { digests: BufWriter::new(file), count: 0 })
    }

    pub fn push(&mut self, blob: Digest) -> io::Result<()> {
        if blob.size > 0 {
            self.digests.write_all(&blob.to_bytes())?;
            self.count += 1;
        }
        Ok(())
    }

    pub fn concatenate(self, source: &dyn Source, path: &Path) -> io::Result<()> {
        let mut digests = BufReader::new(self.digests.into_inner()?);
        digests.rewind()?;
        let mut output = Output { file: BufWriter::new(File::create(path)?), position: Some(0), end: 0 };
        for first in (0..self.count).step_by(PIECES_AT_ONCE) {
            let some = (first..self.count).take(PIECES_AT_ONCE).map(|_| read_digest(&mut digests));
            output.append(&some.collect::<io::Result<Vec<_>>>()?, source)?;
        }
        output.file.flush()
    }
}

fn read_digest(from: &mut impl Read) -> io::Result<Digest> {
    let mut bytes = [0; 40];
    from.read_exact(&mut bytes)?;
    Digest::from_bytes(&bytes).ok_or_else(|| io::ErrorKind::InvalidData.into())
}

struct Output {
    file: BufWriter<File>,
    /// Where the next write goes. It is not known after a write that broke off.
    position: Option<u64>,
    end: u64,
}

impl Output {
    /// A source hands blobs over in any order, so the place of each is worked out first.
    fn append(&mut self, pieces: &[Digest], source: &dyn Source) -> io::Result<()> {
        let mut places = HashMap::<Digest, Vec<u64>>::new();
        let mut wanted = Vec::new();
        for &piece in pieces {
            let places = places.entry(piece).or_default();
            // A large blob is read again for each place that it goes to, and a small one once.
            if places.is_empty() || !piece.is_small() {
                wanted.push(piece);
            }
            places.push(self.end);
            self.end += piece.size;
        }
        source.read(&wanted, &mut |piece, from| {
            let places = places.get_mut(&piece).expect("it was asked for");
            if piece.is_small() {
                let bytes = piece.read(from)?;
                return places
                    .iter()
                    .try_for_each(|&place| self.write_at(place, piece.size, |file| file.write_all(&bytes)));
            }
            let place = *places.last().expect("it was asked for once for each place");
            self.write_at(place, piece.size, |file| piece.copy(from, file))?;
            places.pop();
            Ok(())
        })
    }

    /// Seeks only where it must, as a seek empties the buffer.
    fn write_at(
        &mut self,
        place: u64,
        size: u64,
        write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
    ) -> io::Result<()> {
        if self.position.take() != Some(place) {
            self.file.seek(SeekFrom::Start(place))?;
        }
        write(&mut self.file)?;
        self.position = Some(place + size);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use fanwave_blobs::Parcel;

    use super::*;

    #[test]
    fn pieces_keep_their_order_whether_they_are_repeated_empty_or_large() {
        let folder = tempfile::tempdir().unwrap();
        let mut pieces = Pieces::create(&folder.path().join("pieces")).unwrap();
        let mut source = Parcel::default();
        let mut expected = String::new();
        for number in 0..2 * PIECES_AT_ONCE {
            let text = match number % 1000 {
                0 => "large".repeat(Digest::SMALL_BYTES as usize),
                1..100 => String::new(),
                100..200 => "again\n".into(),
                _ => format!("{number}\n"),
            };
            expected += &text;
            pieces.push(source.add(text)).unwrap();
        }
        let path = folder.path().join("joined");
        pieces.concatenate(&source, &path).unwrap();
        assert!(std::fs::read_to_string(path).unwrap() == expected);
    }
}
