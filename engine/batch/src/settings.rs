//! The settings of a batch. Each is declared here, once.

use std::path::PathBuf;

use qwen_run_core::options::declaration::{Offer, declare};
use qwen_run_documents::{Encoding, Ocr};

use super::{InputFormat, Shard, Template};

const BATCH: &str = "Batch";
const INPUT: &str = "Input";

declare! {
    /// The settings of a batch. [`BatchBuilder`](super::BatchBuilder) has a method for each.
    #[derive(Clone, Debug)]
    pub struct BatchSettings {}
    macro batch_setters;

    /// Answers again the records whose line has no usable answer. The model and the options may then differ from
    /// those that the batch began with.
    redo_failed(bool): bool = false =>
        Offer::flag(BATCH, "Answer again the records that have no usable answer, with the model and the options given now");
    /// Whether the journal holds each record's texts, which a [`ReviewPage`](crate::ReviewPage) shows. It does by default.
    store_texts(bool): bool = true =>
        Offer::flag(BATCH, "Leave the records' texts out of the journal, and so out of the review page").named("texts");
    /// The fields of each record that have its right answer.
    expect: Vec<String> = Vec::new() =>
        Offer::flag(BATCH, "Score the answers against this field of each record, against several that are named as in \
            the answer, or against a .jsonl file of corrections").value("FIELD");
    /// Scores the answers against the corrections that a [`ReviewPage`](crate::ReviewPage) saved.
    expect_corrections(impl Into<PathBuf> as PathBuf): Option<PathBuf> = None =>
        Offer::NO_FLAG;
    /// Files of labelled records or saved corrections to [learn](qwen_run_core::Request::learn) from.
    learn: Vec<PathBuf> = Vec::new() =>
        Offer::flag(BATCH, "Learn from records with a field `answer`, or from saved corrections; may be repeated").value("FILE");
    /// Takes only a part of the records.
    shard(Shard): Shard = Shard::ALL =>
        Offer::flag(BATCH, "Take only every Nth record, for job K of N; K may count from 0 or from 1").value("K/N");

    /// Makes each prompt from a record's fields. Without one, a record has a `prompt` or `messages`.
    template(Template): Option<Template> = None =>
        Offer::flag(INPUT, "The prompt, with {field} where a record's field goes; a plain line or a document is {text}, \
            and {image:field} shows the image that a field names")
            .value("TEXT");
    /// Shows the model the examples in this file before each record. An example is a record with a field `answer`.
    examples(impl Into<PathBuf> as PathBuf): Option<PathBuf> = None =>
        Offer::flag(INPUT, "Records with a field `answer`, or saved corrections, which the model is shown before each record")
            .value("FILE");
    /// How to read the input. The default goes by its extension, or else by its first character.
    input_format(InputFormat): Option<InputFormat> = None =>
        Offer::flag(INPUT, "How to read the input [default: by its extension, or else by its first character]")
            .value("FORMAT");
    /// The sheet of a workbook. The default is the first visible one that has the columns that the batch needs.
    sheet(impl Into<String> as String): Option<String> = None =>
        Offer::flag(INPUT, "The sheet of a workbook [default: the first that has the columns]").value("NAME");
    /// The field that has each record's id. The default is `id`. A record that lacks it goes by its number.
    id_field(impl Into<String> as String): Option<String> = None =>
        Offer::flag(INPUT, "The field that has each record's id [default: id]").value("NAME");
    /// The fields of each record that are carried over.
    keep: Vec<String> = Vec::new() =>
        Offer::flag(INPUT, "Fields to carry over to the reports and the table").commas();

    // The command has flags for these without a batch too.
    /// The encoding of an input that is text. The default is UTF-8, or UTF-16 with a byte-order mark.
    encoding(Encoding): Option<Encoding> = None =>
        Offer::NO_FLAG;
    /// Which pages and pictures of a document are read by OCR.
    ocr(Ocr): Ocr = Ocr::Auto =>
        Offer::NO_FLAG;
    /// A folder with the OCR models. The default is the one that `QWEN_RUN_OCR` names, or else a download.
    ocr_model(impl Into<PathBuf> as PathBuf): Option<PathBuf> = None =>
        Offer::NO_FLAG;
    /// Asks with [`Engine::raw`](qwen_run_core::Engine::raw), which reads control tokens in the records too. Never use
    /// it on untrusted text.
    raw(bool): bool = false =>
        Offer::NO_FLAG;
}
