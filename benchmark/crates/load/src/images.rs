//! JPEG images of random pixels, as vLLM's client sends them. Each is new, and takes about a millisecond to make.
//!
//! Encoding one would take tens of milliseconds. But the parts of a JPEG between its restart markers are independent,
//! so an image is put together from tiles that were encoded once.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use jpeg_encoder::{ColorType, Encoder, SamplingFactor};
use rand::Rng;
use rand::seq::IndexedRandom;

use crate::seed::{self, Purpose};

const TILE_PIXELS: u16 = 16;
/// This gives 256 tiles, so even the smallest image has four billion forms.
const SHEET_PIXELS: u16 = 256;
/// This is the default of Pillow, which vLLM's client uses.
const QUALITY: u8 = 75;
const MARKER: u8 = 0xff;
const START_OF_FRAME: u8 = 0xc0;
const START_OF_SCAN: u8 = 0xda;
const FIRST_RESTART: u8 = 0xd0;
const END_OF_IMAGE: u8 = 0xd9;

static SHEET: LazyLock<Sheet> = LazyLock::new(Sheet::encode);

struct Sheet {
    header: Vec<u8>,
    /// The header has the height and the width here.
    size_at: usize,
    tiles: Vec<Vec<u8>>,
}

impl Sheet {
    fn encode() -> Self {
        let (mut pixels, mut file) = (vec![0; 3 * usize::from(SHEET_PIXELS).pow(2)], Vec::new());
        seed::rng(Purpose::Images, &[]).fill_bytes(&mut pixels);
        let mut encoder = Encoder::new(&mut file, QUALITY);
        encoder.set_sampling_factor(SamplingFactor::R_4_2_0);
        encoder.set_restart_interval(1);
        encoder.encode(&pixels, SHEET_PIXELS, SHEET_PIXELS, ColorType::Rgb).expect("the pixels fit the size");

        // After the first marker, each segment of the header states its length.
        let (mut at, mut size_at, mut kind) = (2, 0, 0);
        while kind != START_OF_SCAN {
            kind = file[at + 1];
            size_at = if kind == START_OF_FRAME { at + 5 } else { size_at };
            at += 2 + usize::from(u16::from_be_bytes([file[at + 2], file[at + 3]]));
        }
        let (header, mut tiles) = (file[..at].to_vec(), Vec::new());
        for end in (at..file.len() - 1).filter(|position| file[*position] == MARKER && file[position + 1] != 0) {
            tiles.push(file[at..end].to_vec());
            at = end + 2;
        }
        Self { header, size_at, tiles }
    }
}

/// Encodes the tiles, so that no request has to wait for that.
pub fn prepare() {
    LazyLock::force(&SHEET);
}

#[derive(Clone, Copy)]
pub struct Image {
    /// The height comes first.
    pub size: [u16; 2],
    /// It decides the pixels.
    pub key: u64,
}

impl Image {
    pub fn write_url(self, body: &mut Vec<u8>) {
        let (Sheet { header, size_at, tiles }, mut rng) = (&*SHEET, seed::rng(Purpose::Images, &[self.key]));
        let mut file = header.clone();
        file[*size_at..size_at + 4].copy_from_slice(self.size.map(u16::to_be_bytes).as_flattened());
        let count: usize = self.size.iter().map(|side| usize::from(side.div_ceil(TILE_PIXELS))).product();
        for position in 0..count {
            file.extend_from_slice(tiles.choose(&mut rng).map_or(&[], Vec::as_slice));
            file.extend([
                MARKER,
                if position + 1 < count { FIRST_RESTART + (position % 8) as u8 } else { END_OF_IMAGE },
            ]);
        }
        body.extend_from_slice(b"data:image/jpeg;base64,");
        body.extend_from_slice(BASE64_STANDARD.encode(file).as_bytes());
    }
}
