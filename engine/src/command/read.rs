//! `qwen-run read FILE`: the text that a model would get.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use qwen_run_documents::{Encoding, Ocr, Reader};

use crate::command::exit::{self, ExitCode};
use crate::command::{input, progress, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// A PDF, a scan or a photo, an office file, a mail, a web page or a zip file
    file: PathBuf,
    /// Print one JSON object, with the pages and each word's box
    #[arg(long)]
    json: bool,
    /// Never use the network, as HF_HUB_OFFLINE=1 does
    #[arg(long)]
    offline: bool,
    /// CPU threads for OCR [default: the cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    #[command(flatten)]
    reading: ReadFlags,
}

/// How documents are read.
#[derive(Clone, clap::Args)]
pub struct ReadFlags {
    /// The encoding of files that do not declare theirs, such as cp932 or gbk [default: UTF-8]
    #[arg(long, value_name = "NAME", help_heading = "Input")]
    pub encoding: Option<Encoding>,
    /// Which pages and pictures OCR reads: auto for those that have no usable text, on for all, or off
    #[arg(long, value_name = "WHEN", default_value = "auto", help_heading = "Input")]
    pub ocr: Ocr,
    /// A folder with the OCR models, in place of their download [env: QWEN_RUN_OCR]
    #[arg(long, value_name = "FOLDER", help_heading = "Input")]
    pub ocr_model: Option<PathBuf>,
}

impl ReadFlags {
    pub fn reader(&self) -> Reader {
        let reader = Reader::default().encoding(self.encoding).ocr(self.ocr).ocr_model(self.ocr_model.clone());
        reader.on_download(progress::file_bars())
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let reader = args.reading.reader().offline(args.offline).threads(args.threads.map(usize::from));
    let document = input::read_document(&args.file, &reader)?;
    let text = if args.json { serde_json::to_string(&document)? } else { input::with_plain_line_ends(&document.text) };
    writeln!(io::stdout(), "{}", terminal::printable(text.trim_end_matches('\n')))?;
    Ok(if document.warnings.is_empty() { ExitCode::SUCCESS } else { exit::UNUSABLE.into() })
}
