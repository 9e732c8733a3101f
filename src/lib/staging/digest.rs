//! Checking content as it passes: against the job's size and checksum, and with a CRC for the cache.

use std::fs::File;
use std::os::unix::fs::FileExt;

use md5::Md5;
use sha2::{Digest, Sha256};

use super::context::Context;
use super::trouble::{Kind, Tried, Trouble};
use crate::job::{Algorithm, Checksum};

pub const BUFFER_BYTES: usize = 256 << 10;

enum Sum {
    Adler32(simd_adler32::Adler32),
    Md5(Md5),
    Sha256(Sha256),
}

pub struct Digests {
    pub length: u64,
    crc: crc32fast::Hasher,
    sum: Option<Sum>,
}

/// What a job says of an input.
#[derive(Clone, Default)]
pub struct Expected {
    pub size: Option<u64>,
    pub checksum: Option<Checksum>,
}

/// A buffer that is no larger than a small file needs, since clearing it costs as much as the file.
pub fn buffer_for(length: u64) -> Vec<u8> {
    vec![0; length.clamp(1, BUFFER_BYTES as u64) as usize]
}

/// Gives a range of a file to `take`, piece by piece.
pub fn read_range(
    context: &Context,
    file: &File,
    range: std::ops::Range<u64>,
    mut take: impl FnMut(&[u8]),
) -> Tried<()> {
    let mut buffer = buffer_for(range.end - range.start);
    for start in range.clone().step_by(buffer.len()) {
        context.go_on()?;
        let length = (range.end - start).min(buffer.len() as u64) as usize;
        let read = file.read_exact_at(&mut buffer[..length], start);
        read.map_err(|error| Trouble::permanent(format!("cannot read the file: {error}")))?;
        take(&buffer[..length]);
    }
    Ok(())
}

/// A file name that stands for the parts.
pub fn fingerprint(parts: &[&[u8]]) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.len() as u64).to_le_bytes());
        hash.update(part);
    }
    hex::encode(&hash.finalize()[..20])
}

impl Digests {
    pub fn new(expected: &Expected) -> Digests {
        let sum = expected.checksum.as_ref().map(|it| match it.algorithm {
            Algorithm::Adler32 => Sum::Adler32(simd_adler32::Adler32::new()),
            Algorithm::Md5 => Sum::Md5(Md5::new()),
            Algorithm::Sha256 => Sum::Sha256(Sha256::new()),
        });
        Digests { length: 0, crc: crc32fast::Hasher::new(), sum }
    }

    pub fn of(context: &Context, file: &File, length: u64, expected: &Expected) -> Tried<Digests> {
        let mut digests = Digests::new(expected);
        read_range(context, file, 0..length, |piece| digests.add(piece))?;
        Ok(digests)
    }

    pub fn add(&mut self, piece: &[u8]) {
        self.length += piece.len() as u64;
        self.crc.update(piece);
        match &mut self.sum {
            Some(Sum::Adler32(sum)) => sum.write(piece),
            Some(Sum::Md5(sum)) => sum.update(piece),
            Some(Sum::Sha256(sum)) => sum.update(piece),
            None => {}
        }
    }

    /// Gives the CRC if all is as expected.
    pub fn verify(self, expected: &Expected) -> Tried<u32> {
        expected.check_size(self.length, Kind::Corrupt)?;
        if let Some((sum, wanted)) = self.sum.zip(expected.checksum.as_ref()) {
            let digest = match sum {
                Sum::Adler32(sum) => sum.finish().to_be_bytes().to_vec(),
                Sum::Md5(sum) => sum.finalize().to_vec(),
                Sum::Sha256(sum) => sum.finalize().to_vec(),
            };
            let found = Checksum { algorithm: wanted.algorithm, digest };
            if found != *wanted {
                let message = format!("its checksum is {found}, not {wanted}");
                return Err(Trouble::new(Kind::Corrupt, message));
            }
        }
        Ok(self.crc.finalize())
    }
}

impl Expected {
    pub fn check_size(&self, found: u64, kind: Kind) -> Tried<()> {
        match self.size.filter(|size| *size != found) {
            Some(size) => Err(Trouble::new(kind, format!("it has {found} bytes, not {size}"))),
            None => Ok(()),
        }
    }
}
