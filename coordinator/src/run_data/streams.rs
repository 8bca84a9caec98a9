//! What a streamed unit's items are made of.

use std::ops::Range;
use std::sync::Arc;

use fanwave_blobs::Artifact;
use fanwave_core::{Piece, Run};
use fanwave_plan::{Items, Name, Stream, UnitId};
use fanwave_proto::Arrived;

use super::RunData;
use crate::product::Product;
use crate::reuse::StreamedFiles;

fn name_of(run: &Run, stream: Stream) -> Name {
    let source = &run.plan()[stream.source];
    source.output_path(&source.outputs[stream.output as usize]).as_ref().into()
}

fn folder_in(product: Option<Product>, stream: Stream) -> Option<Artifact> {
    product?.results?.outputs().get(stream.output as usize).copied()
}

fn arrived(name: &Name, folder: Artifact, piece: Piece) -> Arrived {
    Arrived { name: name.clone(), folder, files: piece.skip as usize..(piece.skip + piece.count) as usize }
}

impl RunData {
    /// What one batch of the unit's source has put in the folder that streams.
    pub fn streamed_folder(&self, stream: Stream, batch: u32) -> Option<Artifact> {
        folder_in(self.products().of_batch(stream.source, batch), stream)
    }

    /// Where these items came from. Nothing unless the unit streams.
    pub fn arrived(&self, run: &Run, unit: UnitId, items: Range<u32>) -> impl Iterator<Item = Arrived> {
        run.plan().stream_of(unit).into_iter().flat_map(move |stream| {
            let name = name_of(run, stream);
            run.pieces(unit, items.clone())
                .filter_map(move |piece| Some(arrived(&name, self.streamed_folder(stream, piece.batch)?, piece)))
        })
    }

    /// The same for all its items. The work is left to the thread that reads them.
    pub fn all_arrived(&self, run: &Run, unit: UnitId) -> impl Iterator<Item = Arrived> + Clone + Send + Sync + use<> {
        let source = run.plan().stream_of(unit).map(|stream| {
            let pieces: Vec<Piece> = run.pieces(unit, 0..u32::MAX).collect();
            (stream, name_of(run, stream), self.products().completed_batches(stream.source), pieces)
        });
        source.into_iter().flat_map(|(stream, name, batches, pieces)| {
            pieces.into_iter().filter_map(move |piece| {
                Some(arrived(&name, folder_in(batches.get(stream.source, piece.batch), stream)?, piece))
            })
        })
    }

    /// `None` unless the unit streams.
    pub fn streamed_files(&self, run: &Run, unit: UnitId) -> Option<Arc<StreamedFiles>> {
        let stream = run.plan().stream_of(unit)?;
        let glob = run.plan()[unit].settings.items.as_ref().and_then(Items::glob)?;
        let mut known = self.streamed_files.lock().expect("no holder panics");
        Some(known.entry(unit).or_insert_with(|| Arc::new(StreamedFiles::new(name_of(run, stream), glob))).clone())
    }
}
