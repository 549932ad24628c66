//! What learning is worth. The model answers each record once, and the answer is then revised by what was learned from
//! the records of the other folds.

mod chart;
mod tally;

use std::collections::HashMap;
use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use qwen_run::{Answer, DateOrder, Engine, Label, Learned, Request, Schema, Think};
use qwen_run_format::ground::Conventions;
use qwen_run_learn::{Study, Task};
use serde::Deserialize;
use serde_json::Value;

use self::tally::Tally;

const FOLDS: usize = 4;

#[derive(clap::Args)]
pub struct Args {
    model: String,
    /// JSON Lines with an id, a text and an answer
    records: PathBuf,
    #[arg(long)]
    schema: PathBuf,
    #[arg(long)]
    instruction: String,
    /// Where the model's answers are kept between runs
    #[arg(long)]
    answers: PathBuf,
    /// Score only so many records from the start. The others serve as labels
    #[arg(long)]
    scored: Option<usize>,
    #[arg(long, value_delimiter = ',', default_value = "5,10,25,50,90")]
    labels: Vec<usize>,
    /// How often the labels are drawn for each fold
    #[arg(long, default_value_t = 3)]
    draws: u64,
    #[arg(long, value_parser = |word: &str| serde_json::from_value::<DateOrder>(word.into()))]
    date_order: Option<DateOrder>,
    /// Also score the records whose value at this pointer no label has
    #[arg(long)]
    unseen: Option<String>,
    /// Compare only the letters and digits of strings, in any case
    #[arg(long)]
    loose: bool,
    /// Also say what reading only the likely parts, of so many characters each, would save and lose on the other records
    #[arg(long)]
    parts: Option<usize>,
    /// Also time fitting so many labels, made of the records
    #[arg(long, value_delimiter = ',')]
    time: Vec<usize>,
    /// Print the values that are missed and the wrong ones, in the first draw
    #[arg(long)]
    errors: bool,
    /// Draw the records that are right against the labels
    #[arg(long)]
    chart: Option<PathBuf>,
}

#[derive(Deserialize)]
struct Record {
    id: String,
    text: String,
    answer: Value,
    #[serde(skip)]
    given: Option<Answer>,
}

impl Record {
    fn label(&self) -> Label {
        let mut label = Label::new(&self.text, self.answer.clone());
        label.first = self.given.as_ref().map(Answer::first);
        label
    }
}

pub fn run(args: &Args) -> Result<()> {
    let schema = Schema::new(serde_json::from_slice(&fs::read(&args.schema)?)?)?;
    let task = Task { format: schema.clone().into(), conventions: Conventions { order: args.date_order, zone: None } };
    let request = Engine::load(&args.model)?
        .ask(&args.instruction)
        .format(schema)
        .ground(true)
        .confidence(true)
        .think(Think::Off);
    let request = args.date_order.into_iter().fold(request, Request::date_order);
    let mut records: Vec<Record> =
        fs::read_to_string(&args.records)?.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    let scored = args.scored.unwrap_or(usize::MAX).min(records.len());
    // As in a batch, the model is tried on the labels too.
    let most = args.labels.iter().max().map_or(0, |most| most + scored.div_ceil(FOLDS));
    let answered = most.clamp(scored, records.len());
    answer_all(&mut records[..answered], &request, args)?;

    println!("{}", Tally::HEAD);
    let mut tallies = Vec::new();
    for count in [0].into_iter().chain(args.labels.iter().copied()) {
        let (mut tally, mut parts) = (Tally::new(count, args.draws as usize, args.loose), [0; 4]);
        for (draw, fold) in (0..args.draws).flat_map(|draw| (0..FOLDS).map(move |fold| (draw, fold))) {
            let mut others: Vec<_> = records
                .iter()
                .enumerate()
                .filter(|(index, _)| *index >= scored || index % FOLDS != fold)
                .map(|it| it.1)
                .collect();
            fastrand::Rng::with_seed(draw * FOLDS as u64 + fold as u64).shuffle(&mut others);
            others.sort_by_key(|it| it.given.is_none());
            let (labels, rest) = others.split_at(count.min(others.len()));
            let learned =
                (count > 0).then(|| learn(&task, labels.iter().map(|it| it.label()).collect())).transpose()?;
            let request = learned.iter().fold(request.clone(), Request::learned);
            for (record, given) in
                records[..scored].iter().skip(fold).step_by(FOLDS).filter_map(|it| Some((it, it.given.clone()?)))
            {
                let is_unseen =
                    |at: &String| labels.iter().all(|it| it.answer.pointer(at) != record.answer.pointer(at));
                let answer = request.clone().source(&record.text).reconsider(given)?;
                let errors =
                    tally.add(draw as usize, &record.answer, &answer, args.unseen.as_ref().is_some_and(is_unseen));
                if args.errors && draw == 0 && errors.iter().any(|it| !it.is_empty()) {
                    eprintln!("{} with {count} labels: missed {:?}, wrong {:?}", record.id, errors[0], errors[1]);
                }
            }
            if let (Some(learned), Some(size), (0, 0)) = (&learned, args.parts, (draw, fold)) {
                rest.iter().try_for_each(|record| count_parts(learned, record, size, &mut parts))?;
            }
        }
        println!("{tally}");
        if let [read @ (1..), all, reached, values] = parts {
            eprintln!(
                "With {count} labels, the likely parts are {read} of {all}, and have {reached} of {values} strings"
            );
        }
        tallies.push(tally);
    }
    for &count in &args.time {
        let made = records
            .iter()
            .cycle()
            .zip(0..count)
            .map(|(it, number)| Label::new(format!("{}\n{number}", it.text), it.answer.clone()));
        let start = Instant::now();
        learn(&task, records.iter().map(Record::label).chain(made).take(count).collect())?;
        println!("Fitting {count} labels: {:.1} s", start.elapsed().as_secs_f64());
    }
    args.chart.iter().try_for_each(|file| chart::draw(&tallies, file))
}

fn answer_all(records: &mut [Record], request: &Request, args: &Args) -> Result<()> {
    let mut file = fs::File::options().create(true).append(true).open(&args.answers)?;
    let mut kept: HashMap<String, Answer> =
        fs::read_to_string(&args.answers)?.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    for record in records {
        record.given = kept.remove(&record.id);
        if record.given.is_none() {
            let answer = record.given.insert(request.clone().source(&record.text).run()?);
            writeln!(file, "{}", serde_json::json!([record.id, answer]))?;
        }
    }
    Ok(())
}

/// With the answers that are known, and no more of the model.
fn learn(task: &Task, labels: Vec<Label>) -> Result<Learned> {
    let study =
        Study::new(task.clone(), labels, std::thread::available_parallelism()?.get()).map_err(anyhow::Error::msg)?;
    let answers: Vec<_> =
        study.labels().iter().enumerate().filter_map(|(index, it)| Some((index, it.first.clone()?))).collect();
    Ok(study.conclude(&answers, None))
}

/// Adds to the parts that would be read, all parts, the right strings that those have, and those that the text has.
fn count_parts(learned: &Learned, record: &Record, size: usize, counts: &mut [usize; 4]) -> Result<()> {
    let chars: Vec<char> = record.text.chars().collect();
    let parts: Vec<_> =
        (0..chars.len()).step_by(size * 7 / 8).map(|start| start..chars.len().min(start + size)).collect();
    let (order, enough) = learned.guess(&record.label().record)?.order(None, &parts, qwen_run_learn::UNREAD_SHARE);
    let read: String = order[..enough].iter().flat_map(|&it| &chars[parts[it].clone()]).collect();
    let (read, whole) = (tally::plain(&read), tally::plain(&record.text));
    let values: Vec<_> =
        tally::values(&record.answer, true).into_iter().map(|it| it.1).filter(|it| whole.contains(it)).collect();
    let own = [enough, parts.len(), values.iter().filter(|it| read.contains(*it)).count(), values.len()];
    counts.iter_mut().zip(own).for_each(|(count, own)| *count += own);
    Ok(())
}
