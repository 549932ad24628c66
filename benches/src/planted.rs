//! A long text has some payments planted among sentences about other things, and is read in parts.

use std::time::Instant;

use anyhow::{Result, anyhow};
use qwen_run::{Engine, Schema, Think};
use serde_json::{Value, json};

const SENTENCES_A_PAGE: usize = 14;
const GIVEN_NAMES: [&str; 10] =
    ["Alice", "Bruno", "Chiara", "Daniel", "Emi", "Farid", "Grace", "Hiro", "Ingrid", "Jonas"];
const SURNAMES: [&str; 10] =
    ["Moore", "Okafor", "Dubois", "Tanaka", "Berg", "Silva", "Novak", "Haddad", "Lindqvist", "Reyes"];
const MONTHS: [&str; 6] = ["January", "February", "March", "April", "May", "June"];
const THINGS: [&str; 8] = [
    "the greenhouse",
    "the north fence",
    "the tool shed",
    "the reading room",
    "the old pump",
    "the hall",
    "the orchard",
    "the boat house",
];
const PAYMENTS: [&str; 4] = [
    "On {date}, {name} paid {yen} yen for repairs to {thing}.",
    "{name} paid {yen} yen on {date} for the use of {thing}.",
    "A payment of {yen} yen came from {name} on {date}.",
    "For {thing}, {name} transferred {yen} yen on {date}.",
];
/// Some have a name, a date or a sum too.
const OTHERS: [&str; 14] = [
    "The committee walked through {thing} and found it in fair order.",
    "{name} spoke at length about the future of {thing}.",
    "Work on {thing} began on {date} and took {count} days.",
    "Nobody could say when {thing} had last been painted.",
    "About {count} visitors came to see {thing} over the weekend.",
    "The key to {thing} is now kept in the office, behind the desk.",
    "It was agreed that {thing} should stay closed while the rain lasts.",
    "A builder thinks that new doors for {thing} might cost {yen} yen.",
    "{name} will look after {thing} until the end of the season.",
    "Several members asked whether children may use {thing}.",
    "The light in {thing} has been replaced, and the switch moved.",
    "There was some talk of moving the benches nearer to {thing}.",
    "A notice about {thing} will go up at the gate.",
    "The path to {thing} is muddy, and gravel has been ordered.",
];

#[derive(clap::Args)]
pub struct Args {
    model: String,
    #[arg(long, default_value_t = 100)]
    pages: usize,
    #[arg(long, default_value_t = 30)]
    payments: usize,
    #[arg(long, default_value_t = 4096)]
    ctx: usize,
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

/// The text, and its payments.
fn make(args: &Args) -> (String, Vec<Value>) {
    let mut random = fastrand::Rng::with_seed(args.seed);
    let planted = random.choose_multiple(0..args.pages * SENTENCES_A_PAGE, args.payments);
    let (mut text, mut payments) = (String::new(), Vec::new());
    for place in 0..args.pages * SENTENCES_A_PAGE {
        let name = format!("{} {}", GIVEN_NAMES[random.usize(..10)], SURNAMES[random.usize(..10)]);
        let (month, day, yen) = (random.usize(..MONTHS.len()), random.usize(1..=28), 10 * random.usize(100..9000));
        let sentences = if planted.contains(&place) { &PAYMENTS[..] } else { &OTHERS };
        let values = [
            ("{name}", name.clone()),
            ("{date}", format!("{} {day}, 2025", MONTHS[month])),
            ("{yen}", format!("{},{:03}", yen / 1000, yen % 1000)),
            ("{thing}", THINGS[random.usize(..THINGS.len())].into()),
            ("{count}", random.usize(2..90).to_string()),
        ];
        text += &values.iter().fold(sentences[random.usize(..sentences.len())].to_owned(), |text, (mark, value)| {
            text.replace(mark, value)
        });
        text += if (place + 1).is_multiple_of(SENTENCES_A_PAGE) { "\n\n" } else { " " };
        payments.extend(
            planted
                .contains(&place)
                .then(|| json!({"person": name, "date": format!("2025-{:02}-{day:02}", month + 1), "yen": yen})),
        );
    }
    (text, payments)
}

pub fn run(args: &Args) -> Result<()> {
    let (text, planted) = make(args);
    let properties =
        json!({"person": {"type": "string"}, "date": {"type": "string", "format": "date"}, "yen": {"type": "integer"}});
    let payment = json!({"type": "object", "properties": properties, "required": ["person", "date", "yen"]});
    let schema = json!({"type": "object", "properties": {"payments": {"type": "array", "items": payment}}, "required": ["payments"]});
    let request =
        Engine::load(&args.model)?.ask("List every payment that was made.").format(Schema::new(schema)?).source(text);
    let start = Instant::now();
    let answer = request.ground(true).split(true).context(args.ctx).think(Think::Off).run()?;
    let failed = |_| anyhow!("a part failed: {}\n{}", json!(answer.attempts), answer.content);
    let value: Value = serde_json::from_str(&answer.content).map_err(failed)?;
    let given = value["payments"].as_array().map_or(&[][..], Vec::as_slice);
    planted.iter().filter(|it| !given.contains(it)).for_each(|it| println!("missing {it}"));
    given.iter().filter(|it| !planted.contains(it)).for_each(|it| println!("extra {it}"));
    answer.doubts.iter().for_each(|it| println!("doubt: {it}"));
    let (found, tokens) = (planted.iter().filter(|it| given.contains(it)).count(), answer.usage.prompt_tokens);
    println!(
        "{found} of {} found, and {} others; {tokens} tokens read in {:.0?}; {}",
        planted.len(),
        given.len() - found,
        start.elapsed(),
        json!(answer.status)
    );
    Ok(())
}
