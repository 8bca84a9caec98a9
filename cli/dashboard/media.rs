//! What a browser can show of a file, by its name, and thumbnails of pictures.

use std::io::Cursor;

use image::{ImageFormat, ImageReader};
use serde::Serialize;

const THUMBNAIL_PIXELS: u32 = 320;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Picture,
    /// A picture that has no thumbnail, and that the browser scales itself.
    Drawing,
    Video,
    Audio,
    Other,
}

impl Kind {
    pub fn of(name: &str) -> Self {
        match media_type(name).split_once('/') {
            Some(("image", "svg+xml" | "avif" | "bmp")) => Self::Drawing,
            Some(("image", _)) => Self::Picture,
            Some(("video", _)) => Self::Video,
            Some(("audio", _)) => Self::Audio,
            _ => Self::Other,
        }
    }
}

/// Anything else is plain text, so no output is ever a page or a script.
pub fn media_type(name: &str) -> &'static str {
    match name.rsplit_once('.').map(|(_, end)| end.to_lowercase()).as_deref() {
        Some("png") => "image/png",
        Some("jpg" | "jpeg") => "image/jpeg",
        Some("gif") => "image/gif",
        Some("webp") => "image/webp",
        Some("avif") => "image/avif",
        Some("bmp") => "image/bmp",
        Some("svg") => "image/svg+xml",
        Some("mp4" | "m4v" | "mov") => "video/mp4",
        Some("webm") => "video/webm",
        Some("mkv") => "video/x-matroska",
        Some("ogv") => "video/ogg",
        Some("mp3") => "audio/mpeg",
        Some("m4a") => "audio/mp4",
        Some("wav") => "audio/wav",
        Some("flac") => "audio/flac",
        Some("ogg" | "oga" | "opus") => "audio/ogg",
        _ => "text/plain; charset=utf-8",
    }
}

#[derive(Clone)]
pub struct Thumbnail {
    pub media_type: &'static str,
    pub bytes: axum::body::Bytes,
}

impl Thumbnail {
    /// The decoder refuses a picture that would take more than 512 MB.
    pub fn of(picture: &[u8]) -> anyhow::Result<Self> {
        let whole = ImageReader::new(Cursor::new(picture)).with_guessed_format()?.decode()?;
        let is_small = whole.width().max(whole.height()) <= THUMBNAIL_PIXELS;
        let small = if is_small { whole } else { whole.thumbnail(THUMBNAIL_PIXELS, THUMBNAIL_PIXELS) };
        let pixels = small.to_rgba8();
        let is_opaque = pixels.pixels().all(|pixel| pixel[3] == u8::MAX);
        let (small, format): (image::DynamicImage, _) =
            if is_opaque { (small.to_rgb8().into(), ImageFormat::Jpeg) } else { (pixels.into(), ImageFormat::Png) };
        let mut bytes = Cursor::new(Vec::new());
        small.write_to(&mut bytes, format)?;
        Ok(Self { media_type: format.to_mime_type(), bytes: bytes.into_inner().into() })
    }
}
