//! Files of seeded bytes that do not compress.

use std::io::Write;
use std::ops::Range;
use std::path::Path;

use fastrand::Rng;

use crate::Options;

pub fn write_file(random: &mut Rng, path: &Path, bytes: usize) -> std::io::Result<()> {
    let mut file = std::fs::File::create(path)?;
    let mut block = vec![0; bytes.min(1 << 20)];
    let mut left = bytes;
    while left > 0 {
        block.truncate(left);
        random.fill(&mut block);
        file.write_all(&block)?;
        left -= block.len();
    }
    Ok(())
}

/// Spreads the files over a hundred folders, and returns their bytes in all.
pub fn write_files(random: &mut Rng, folder: &Path, count: usize, sizes: Range<usize>) -> std::io::Result<usize> {
    let mut total = 0;
    for n in 0..count {
        let shard = folder.join((n % 100).to_string());
        let bytes = random.usize(sizes.clone());
        std::fs::create_dir_all(&shard)?;
        write_file(random, &shard.join(format!("file{n}")), bytes)?;
        total += bytes;
    }
    Ok(total)
}

/// Of 2 GB.
pub fn write_big_file(options: &Options, path: &Path) -> std::io::Result<()> {
    write_file(&mut Rng::with_seed(options.seed), path, 2 << 30)
}

pub fn write_small_files(options: &Options, folder: &Path, count: usize) -> std::io::Result<()> {
    write_files(&mut Rng::with_seed(options.seed), folder, count, 100..4000).map(drop)
}
