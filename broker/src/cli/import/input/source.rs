//! Where the bytes come from, and how much of them can be read twice.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;

/// How much of a pipe is held back, to be surveyed before it is loaded.
const SAMPLE_BYTES: u64 = 4 << 20;

pub type Stream = Box<dyn Read + Send>;

/// A file or a pipe.
#[derive(Clone)]
pub enum Source {
    File { file: Arc<File>, bytes: u64 },
    Pipe { sample: Bytes, is_whole: bool },
}

impl Source {
    /// Opens `path`, where `-` is standard input, and gives the one stream of all its bytes.
    /// If `is_all_needed` twice, a long pipe is first copied to a temporary file.
    pub fn open(path: &Path, is_all_needed: bool) -> Result<(Self, Stream)> {
        let unreadable = || format!("cannot read {}", path.display());
        let mut pipe: Stream = if path == Path::new("-") {
            Box::new(io::stdin())
        } else {
            let file = File::open(path).with_context(unreadable)?;
            let metadata = file.metadata().with_context(unreadable)?;
            ensure!(!metadata.is_dir(), "{} is a folder; name a file", path.display());
            if metadata.is_file() {
                return Ok(Self::file(file, metadata.len()));
            }
            Box::new(file)
        };
        let mut sample = Vec::new();
        pipe.by_ref().take(SAMPLE_BYTES).read_to_end(&mut sample).with_context(unreadable)?;
        let (is_whole, sample) = ((sample.len() as u64) < SAMPLE_BYTES, Bytes::from(sample));
        // A terminal that has given its end would wait for more if it were read again.
        let rest: Stream = if is_whole { Box::new(io::empty()) } else { pipe };
        let mut stream = Cursor::new(sample.clone()).chain(rest);
        if is_all_needed && !is_whole {
            let uncopied = "cannot copy the input to a temporary file; import from a file, or set \
                            TMPDIR to a folder that has room";
            let mut file = tempfile::tempfile().context(uncopied)?;
            let bytes = io::copy(&mut stream, &mut file).context(uncopied)?;
            return Ok(Self::file(file, bytes));
        }
        Ok((Self::Pipe { sample, is_whole }, Box::new(stream)))
    }

    fn file(file: File, bytes: u64) -> (Self, Stream) {
        let source = Self::File { file: Arc::new(file), bytes };
        let stream = source.again();
        (source, stream)
    }

    pub fn bytes(&self) -> Option<u64> {
        match self {
            Self::File { bytes, .. } => Some(*bytes),
            Self::Pipe { .. } => None,
        }
    }

    /// The bytes from the start. A sample ends in an error, so that no cut row passes for a whole.
    pub fn again(&self) -> Stream {
        match self {
            Self::File { file, .. } => Box::new(Pass { file: file.clone(), offset: 0 }),
            Self::Pipe { sample, is_whole: true } => Box::new(Cursor::new(sample.clone())),
            Self::Pipe { sample, .. } => Box::new(Cursor::new(sample.clone()).chain(Cut)),
        }
    }
}

/// One of several readers of an open file.
struct Pass {
    file: Arc<File>,
    offset: u64,
}

impl Read for Pass {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(buffer, self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}

struct Cut;

impl Read for Cut {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::Error::other("the sample ends here"))
    }
}
