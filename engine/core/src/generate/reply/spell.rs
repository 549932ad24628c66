//! Keeps the mask from bending a date or a number.
//!
//! A model that wants `17 Nov 2025` gets its first digits through the mask, which would then make them the year 1711.
//! So such a value is held back. If the mask overrules the model in it, the model steps aside and finishes the value in
//! its own spelling. That is read, and its normal form is written in its place. What cannot be read is a doubt.

use std::sync::Arc;

use qwen_run_format::constraint::{Constraint, OpenValue, ValueKind};
use qwen_run_format::doubt::quoted;
use qwen_run_format::ground::{Literals, Respelled, Spelling};
use qwen_run_format::{DoubtKind, Schema};
use qwen_run_kernels::TokenId;
use serde_json::Value;

use super::written::{Written, are_alike};
use super::{Held, Hold, Mark, Reply};
use crate::error::Result;
use crate::generate::guide::Next;
use crate::generate::logprobs::{Distribution, Scored};
use crate::generate::vocabulary::allows;
use crate::report::Finish;

/// A longer value is no date or number, and is written as it comes.
const MAX_TOKENS: usize = 64;
/// The fewest words of a sentence.
const SENTENCE_WORDS: usize = 4;

pub const WANTED_NULL: &str = "the model found no value, and had to write one; allow null there if it may be absent";

/// What a reply's values are checked against.
pub struct Basis {
    pub literals: Arc<Literals>,
    /// The schema of a grounded answer, which may allow more than its mask does.
    pub grounded: Option<Schema>,
}

/// The model writes a value without the mask.
pub struct Aside {
    /// What is written in its place if it comes to nothing.
    masked: Vec<Scored>,
    logprob: f32,
}

/// What becomes of a value.
enum Verdict {
    /// The mask's own way stands.
    Masked,
    Write(String),
    /// This is written, while the mask is told of a null.
    StandIn(String),
}

impl Reply {
    /// Takes the next token of a date or a number, unless the model has a `wish` that the mask refuses. `null` is
    /// the log probability of that token here.
    pub(super) fn follow(
        &mut self,
        value: OpenValue,
        sampled: Scored,
        wish: Option<(TokenId, f32)>,
        null: Option<f32>,
    ) -> Result<()> {
        let (mut held, null, mark) = match self.hold.take() {
            Some(Hold { held: Held::Followed { tokens, null: before }, mark, .. }) => (tokens, before.or(null), mark),
            _ => (Vec::new(), null, self.mark()),
        };
        let (token, so_far) = (sampled.token, held.iter().map(Scored::logprob).sum());
        held.push(sampled);
        if let Some((wish, logprob)) = wish {
            self.step_aside(value, mark, held, so_far);
            return self.listen(wish, logprob);
        }
        self.advance(token)?;
        let next = self.guide.next();
        let is_whole = next == Next::Done(Finish::Stop) || self.guide.open_value() != Some(value);
        if !is_whole && !matches!(next, Next::Done(_)) && held.len() < MAX_TOKENS {
            self.hold = Some(Hold { value, mark, held: Held::Followed { tokens: held, null } });
            return Ok(());
        }
        let (bytes, logprob) = (self.take_back(value, &mark)?, held.iter().map(Scored::logprob).sum::<f32>());
        let written = Written::new(&bytes, value.is_bare);
        // The source has the last word on a grounded value, once the answer is whole.
        let review = (is_whole && value.kind == ValueKind::Literal { grounded: false }).then(|| {
            let is_willing = held.iter().map(Scored::allowed_logprob).sum::<f32>().exp() > 0.5;
            let spelling = self.spelling(value, &written, is_willing.then_some(logprob));
            let literals = self.basis.as_ref()?.literals.clone();
            // The blank before a number stands for all numbers, so it beats a null that is likelier than any of them.
            let is_invented =
                || serde_json::from_str(&written.text).is_ok_and(|it| literals.count(&Value::Number(it), 1) == 0);
            if spelling.probability.is_some() && null.is_some_and(|null| null > logprob) && is_invented() {
                return Some((Verdict::Write("null".into()), None));
            }
            let Respelled { json, doubt } = literals.review(spelling, &mut |json| self.fits(value, &written, json))?;
            Some((if json == spelling.json() { Verdict::Masked } else { Verdict::Write(json) }, doubt))
        });
        let (verdict, doubt) = review.flatten().unwrap_or((Verdict::Masked, None));
        self.carry_out(value, &written, verdict, doubt, &Aside { masked: held, logprob })
    }

    /// Lets the model go on without the mask. `masked` is the value as far as the mask would have taken it.
    pub(super) fn step_aside(&mut self, value: OpenValue, mark: Mark, masked: Vec<Scored>, logprob: f32) {
        self.guide.step_aside();
        self.hold = Some(Hold { value, mark, held: Held::Aside(Aside { masked, logprob }) });
    }

    /// Takes the model's best token while it stands aside.
    pub(super) fn listen_to(&mut self, best: TokenId, distribution: &Distribution) -> Result<()> {
        self.listen(best, distribution.score(best).logprob())
    }

    fn listen(&mut self, token: TokenId, logprob: f32) -> Result<()> {
        let Some(Hold { value, mark, held: Held::Aside(mut aside) }) = self.hold.take() else { return Ok(()) };
        let is_text = allows(&self.vocabulary.text, token);
        if is_text {
            self.advance(token)?;
        }
        aside.logprob += logprob;
        let is_over = !is_text || Written::new(&self.since(value, &mark), value.is_bare).tail.is_some();
        if !is_over && self.tokens.len() - mark.tokens < MAX_TOKENS && self.guide.next() == Next::Free {
            self.hold = Some(Hold { value, mark, held: Held::Aside(aside) });
            return Ok(());
        }
        let bytes = self.take_back(value, &mark)?;
        let written = Written::new(&bytes, value.is_bare);
        let (verdict, doubt) = self.judge(value, &written, is_over, &aside);
        self.carry_out(value, &written, verdict, doubt, &aside)
    }

    /// What to make of a value that the model wrote aside.
    fn judge(
        &mut self,
        value: OpenValue,
        written: &Written,
        is_whole: bool,
        aside: &Aside,
    ) -> (Verdict, Option<(DoubtKind, String)>) {
        let spelling = self.spelling(value, written, Some(aside.logprob));
        let (null, may_be_null) = (Verdict::Write("null".into()), self.fits(value, written, "null"));
        let literals = self.basis.as_ref().filter(|_| is_whole).map(|basis| basis.literals.clone());
        if is_whole && spelling.is_blank() {
            return if may_be_null {
                (null, None)
            } else {
                (Verdict::Masked, Some((DoubtKind::Missing, WANTED_NULL.into())))
            };
        }
        if value.kind == ValueKind::Copied {
            return self.judge_span(value, written, is_whole && may_be_null, &aside.masked);
        }
        let is_grounded = spelling.is_grounded;
        let respelled =
            literals.as_ref().and_then(|it| it.respell(spelling, &mut |json| self.fits(value, written, json)));
        if let Some(Respelled { json, doubt }) = respelled {
            return (Verdict::Write(json), doubt.filter(|_| !is_grounded));
        }
        let wanted = quoted(spelling.text);
        let unfit = format!(
            "the model wanted to write {wanted}, which does not fit the schema; loosen it, or correct the value"
        );
        let Some((schema, pointer)) = self.grounded_place().filter(|_| is_grounded) else {
            return (if may_be_null { null } else { Verdict::Masked }, Some((DoubtKind::Forced, unfit)));
        };

        let fits_schema = &mut |json: &str| serde_json::from_str(json).is_ok_and(|it| schema.slot(&pointer, &it).fits);
        let own = literals.as_ref().and_then(|it| it.respell(Spelling { is_grounded: false, ..spelling }, fits_schema));
        let slot = schema.slot(&pointer, &Value::Null);
        let number = own.as_ref().and_then(|it| it.json.trim_matches('"').parse::<f64>().ok());
        let is_number = number.is_some();
        let is_misread = literals.zip(number).is_some_and(|(source, number)| source.has_number_like(number));
        let is_guess = own.as_ref().is_some_and(|it| matches!(it.doubt, Some((DoubtKind::Guessed, _))));
        // The source may well have a text that only the schema forbids, such as a name with its honorific.
        let is_unfit = is_whole && own.is_none() && written.is_string && !fits_schema(&spelling.json());
        let doubt =
            Some(if is_unfit { (DoubtKind::Forced, unfit) } else { (DoubtKind::Ungrounded, not_in_source(&wanted)) });
        match own {
            _ if !may_be_null => (Verdict::Masked, doubt),
            _ if is_guess => (null, None),
            // Null is the truth about a source that has nothing which the model could have meant.
            _ if is_number && slot.may_lack && !slot.has_default => (null, doubt.filter(|_| is_misread)),
            Some(Respelled { json, .. }) if is_number => (Verdict::StandIn(json), doubt),
            _ => (if slot.may_lack { null } else { Verdict::Masked }, doubt),
        }
    }

    /// The same, where the likeliest span of the source is `masked`.
    fn judge_span(
        &mut self,
        value: OpenValue,
        written: &Written,
        may_stand_in: bool,
        masked: &[Scored],
    ) -> (Verdict, Option<(DoubtKind, String)>) {
        let mut span = self.guide.constraint().map_or_else(Vec::new, |it| it.text()[value.begins..].to_vec());
        masked.iter().for_each(|it| span.extend(self.vocabulary.tokenizer.bytes(it.token)));
        if are_alike(&Written::new(&span, value.is_bare).text, &written.text) {
            return (Verdict::Masked, None);
        }
        let (own, is_sentence) =
            (Value::from(written.text.as_str()), written.text.split(' ').count() >= SENTENCE_WORDS);
        let stands_in = may_stand_in
            && is_sentence
            && self.grounded_place().is_some_and(|(schema, at)| schema.slot(&at, &own).fits);
        let doubt = (DoubtKind::Ungrounded, not_in_source(&quoted(&written.text)));
        (if stands_in { Verdict::StandIn(own.to_string()) } else { Verdict::Masked }, Some(doubt))
    }

    fn carry_out(
        &mut self,
        value: OpenValue,
        written: &Written,
        verdict: Verdict,
        doubt: Option<(DoubtKind, String)>,
        Aside { masked, logprob }: &Aside,
    ) -> Result<()> {
        self.released = Some(value);
        doubt.into_iter().for_each(|(kind, reason)| self.doubt(kind, reason));
        let told = match &verdict {
            Verdict::Masked => None,
            Verdict::Write(json) => self.in_place(value, written, json),
            Verdict::StandIn(_) => self.in_place(value, written, "null"),
        };
        let (Some((told, ending)), Some(constraint)) = (told, self.guide.constraint()) else {
            return self.write_all(masked);
        };
        let scored = |tokens: Vec<u32>, logprob: f32| -> Vec<Scored> {
            let logprobs = std::iter::once(logprob).chain(std::iter::repeat(0.0));
            tokens
                .into_iter()
                .zip(logprobs)
                .map(|(token, logprob)| Scored::respelled(TokenId(token), logprob))
                .collect()
        };
        if let Verdict::StandIn(json) = verdict {
            let own = constraint.encode(&[&told[..told.len() - "null".len()], json.as_bytes()].concat());
            let ending = scored(constraint.encode(&ending), 0.0);
            self.write_instead(&scored(own, *logprob), &told)?;
            return self.write_all(&ending);
        }
        let tokens = constraint.encode(&[told, ending.clone()].concat());
        self.write_all(&scored(tokens, *logprob))?;
        // Nothing but its end keeps the model from adding to a number that is the whole answer.
        match self.vocabulary.tokenizer.end_of_turn().first() {
            Some(&end) if ending.is_empty() && self.guide.may_end() => self.write_all(&scored(vec![end.0], 0.0)),
            _ => Ok(()),
        }
    }

    fn spelling<'a>(&self, value: OpenValue, written: &'a Written, logprob: Option<f32>) -> Spelling<'a> {
        let probability = logprob.filter(|_| self.decoding.answer.candidates() == 1).map(f32::exp);
        let is_grounded = value.kind == ValueKind::Literal { grounded: true };
        Spelling { is_grounded, text: written.text.trim_end_matches(','), is_string: written.is_string, probability }
    }

    fn fits(&mut self, value: OpenValue, written: &Written, json: &str) -> bool {
        self.in_place(value, written, json).is_some()
    }

    /// What must still be written to make `json` the value, and an ending that shows it to be over, if the mask allows
    /// those. The reply stands where the value was opened.
    fn in_place(&mut self, value: OpenValue, written: &Written, json: &str) -> Option<(Vec<u8>, Vec<u8>)> {
        let constraint = self.guide.constraint()?;
        let bare = serde_json::from_str::<String>(json).ok().filter(|_| value.is_bare);
        let rest = bare.as_deref().unwrap_or(json).as_bytes().strip_prefix(&constraint.text()[value.begins..])?;
        let gap = Some(written.gap).filter(|gap| constraint.admits(gap)).unwrap_or_default();
        let told = [gap, rest].concat();
        let ending = ending(constraint, &told, written.tail.unwrap_or_default(), value.is_bare)?;
        Some((told, ending))
    }

    fn grounded_place(&mut self) -> Option<(Schema, String)> {
        Some((self.basis.as_ref()?.grounded.clone()?, self.guide.constraint()?.pointer()))
    }

    /// The value so far, with the tokens that are held.
    fn since(&self, value: OpenValue, mark: &Mark) -> Vec<u8> {
        let held = self.tokens[mark.tokens..].iter().flat_map(|&token| self.vocabulary.tokenizer.bytes(token));
        self.guide.constrained_text()[value.begins..mark.text].iter().chain(held).copied().collect()
    }

    /// The same, after which the reply stands where the value was opened.
    fn take_back(&mut self, value: OpenValue, mark: &Mark) -> Result<Vec<u8>> {
        let bytes = self.since(value, mark);
        self.rewind(mark).map(|()| bytes)
    }
}

/// What may follow `value`: the model's own `tail` if it can.
fn ending(constraint: &mut Constraint, value: &[u8], tail: &[u8], is_bare: bool) -> Option<Vec<u8>> {
    let is_indented = constraint.text().contains(&b'\n');
    let mut admits = |ending: &[u8]| constraint.admits(&[value, ending].concat());
    if is_bare {
        return admits(b"\n<").then(|| b"\n".into());
    }
    let closing = [b"}", b"]"].into_iter().find(|mark| admits(*mark));
    let ending = match closing {
        _ if !tail.trim_ascii().is_empty() && admits(tail) => tail,
        Some(_) if is_indented && (tail.starts_with(b"\n") || !admits(b",")) => b"\n",
        _ if admits(b",") => b",",
        Some(mark) => mark,
        None => return constraint.is_completed_by(value).then(Vec::new),
    };
    Some(ending.into())
}

fn not_in_source(wanted: &str) -> String {
    format!(
        "the model wanted to write {wanted}, which the source does not have; if this field is no copy of the text, set \
         x-grounded to false there or give it a default"
    )
}
