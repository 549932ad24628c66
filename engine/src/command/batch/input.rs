//! The flags that say how a batch's input becomes prompts.

use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;
use qwen_run_batch::{BatchBuilder, InputFormat, Template};

use crate::command::input;

#[derive(clap::Args)]
#[command(next_help_heading = "Input")]
pub struct InputFlags {
    /// The prompt, with {field} where a record's field goes; a plain line or a document is {text}
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    template: Option<Template>,
    /// The same from a file
    #[arg(long, value_name = "FILE", conflicts_with = "template")]
    template_file: Option<PathBuf>,
    /// Records with a field `answer`, or saved corrections, which the model is shown before each record
    #[arg(long, value_name = "FILE")]
    examples: Option<PathBuf>,
    /// How to read the input [default: by its extension, or else by its first character]
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    input_format: Option<InputFormatName>,
    /// The sheet of a workbook [default: the first that has the columns]
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,
    /// The field that has each record's id [default: id]
    #[arg(long, value_name = "NAME")]
    id_field: Option<String>,
    /// Fields to carry over to the reports and the table
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    keep: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum InputFormatName {
    /// One JSON object a line, or OpenAI's batch format
    Jsonl,
    /// A table with a header, separated by commas, semicolons, tabs or bars
    Csv,
    /// One record a line, whose field is {text}
    Lines,
    /// A JSON array
    Json,
    /// An Excel workbook
    Xlsx,
    /// A Parquet file
    Parquet,
    /// One record a file, whose field is {text}
    Documents,
}

impl InputFlags {
    pub fn apply(&self, mut batch: BatchBuilder) -> Result<BatchBuilder> {
        if let Some(file) = &self.template_file {
            // Editors end a file with a line break.
            batch = batch.template(input::read_text(file)?.trim_end_matches('\n').parse()?).also_reads(file);
        }
        batch = self.template.iter().cloned().fold(batch, BatchBuilder::template);
        batch = self.examples.iter().fold(batch, BatchBuilder::examples);
        batch = self.sheet.iter().fold(batch, BatchBuilder::sheet);
        batch = self.id_field.iter().fold(batch, BatchBuilder::id_field);
        batch = self.keep.iter().map(|field| field.trim()).fold(batch, BatchBuilder::keep);
        let format = self.input_format.map(|format| match format {
            InputFormatName::Jsonl => InputFormat::Jsonl,
            InputFormatName::Csv => InputFormat::Csv,
            InputFormatName::Lines => InputFormat::Lines,
            InputFormatName::Json => InputFormat::Json,
            InputFormatName::Xlsx => InputFormat::Xlsx,
            InputFormatName::Parquet => InputFormat::Parquet,
            InputFormatName::Documents => InputFormat::Documents,
        });
        Ok(format.into_iter().fold(batch, BatchBuilder::input_format))
    }
}
