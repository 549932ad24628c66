//! Routes support tickets with a rule, a retry and a review branch: `cargo run --release --example ticket -- [MODEL]`.

use qwen_run::{Decision, Engine, Outcome, Ruling};
use schemars::JsonSchema;
use serde::Deserialize;

const TICKETS: [&str; 3] = [
    "The app crashes whenever I open the settings page.",
    "I was charged twice this month. Please refund 1200 yen.",
    "年間プランを誤って購入しました。98000円の返金をお願いします。",
];

/// A refund above this needs a person's approval.
const REFUND_LIMIT_YEN: u32 = 10_000;

/// Where a support ticket goes.
#[derive(Debug, Deserialize, JsonSchema)]
struct Triage {
    team: Team,
    /// The refund that the customer asks for, in yen.
    refund_yen: Option<u32>,
}

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Team {
    /// Charges, invoices and refunds.
    Billing,
    /// Faults in the product.
    Technical,
    /// Anything else.
    General,
}

/// A rejection's reason is read by the model, so it says how to do better.
fn refund_policy(triage: &Triage) -> Ruling {
    match triage.refund_yen {
        Some(1..) if triage.team != Team::Billing => {
            Ruling::Reject("only billing gives refunds; choose billing, or write null if none is asked for".into())
        }
        Some(yen) if yen > REFUND_LIMIT_YEN => Ruling::Review(format!("a refund of {yen} yen needs approval")),
        _ => Ruling::Accept,
    }
}

/// What to do with a ticket, and the record to store beside it.
pub fn route(engine: &Engine, ticket: &str) -> qwen_run::Result<(String, qwen_run::Answer)> {
    let request = engine.ask(ticket).system("Classify the support ticket.").think_budget(256).max_tokens(400);
    let request = request.rule("refund policy", refund_policy).retries(2).label("prompt", "triage-v1");
    let Decision { outcome, answer, .. } = request.decide::<Triage>()?;
    let action = match outcome {
        Outcome::Accepted(triage) => format!("send to {:?}", triage.team),
        Outcome::Review { value, reason, .. } => format!("hold for the head of {:?}: {reason}", value.team),
        Outcome::Rejected { reason, .. } => format!("sort by hand: {reason}"),
        other => format!("sort by hand: {other:?}"),
    };
    Ok((action, answer))
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let model = std::env::args().nth(1).or(std::env::var("QWEN_RUN_MODEL").ok());
    let engine = Engine::load(model.unwrap_or("qwen3:1.7b".into()))?;
    for ticket in TICKETS {
        let (action, answer) = route(&engine, ticket)?;
        println!("{ticket}\n  {action}\n  {}", serde_json::to_string(&answer)?);
    }
    Ok(())
}
