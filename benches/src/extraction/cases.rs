//! Generated sentences whose person, date and amount are known.

use serde_json::{Value, json};

pub const COUNT: usize = WITH_AMOUNT + WITHOUT_AMOUNT;
const WITH_AMOUNT: usize = 40;
const WITHOUT_AMOUNT: usize = 4;

const JAPANESE_NAMES: [&str; 8] = ["森", "佐藤", "高橋", "渡辺", "伊藤", "小林", "山本", "中村"];
const ENGLISH_NAMES: [&str; 8] = [
    "Alice Moore",
    "Ben Carter",
    "Clara Singh",
    "David Okafor",
    "Emma Novak",
    "Frank Silva",
    "Grace Chen",
    "Henry Walsh",
];
const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
/// A name with no hiragana, as in さん, and no honorific in kanji. Ollama enforces a pattern too, but not a negation.
const BARE_NAME: &str = "^[^ぁ-ん様氏殿君]+$";
/// The year before the first of the Reiwa era.
const REIWA: u32 = 2018;

pub struct Case {
    pub text: String,
    pub expected: Value,
}

pub fn schema() -> Value {
    json!({
        "type": "object",
        "properties": {
            "person": {
                "type": "string",
                "pattern": BARE_NAME,
                "description": "Who paid or ordered, without an honorific",
            },
            "date": { "type": "string", "format": "date", "description": "The day of it" },
            "amount": { "type": ["integer", "null"], "description": "The total in yen" },
        },
        "required": ["person", "date", "amount"],
        "additionalProperties": false,
    })
}

/// The same cases every time, in Japanese and English by turns.
pub fn all() -> Vec<Case> {
    let mut rng = fastrand::Rng::with_seed(2026);
    (0..COUNT).map(|index| case(index, &mut rng)).collect()
}

fn case(index: usize, rng: &mut fastrand::Rng) -> Case {
    let japanese = index.is_multiple_of(2);
    let (date_style, amount_style) = (index / 2 % 3, index / 6 % 3);
    let names = if japanese { JAPANESE_NAMES } else { ENGLISH_NAMES };
    let first = rng.usize(..names.len());
    let (person, other) = (names[first], names[(first + rng.usize(1..names.len())) % names.len()]);
    let (year, month, day) = (rng.u32(2020..=2026), rng.u32(1..=12), rng.u32(1..=28));
    let (items, room) = (rng.u32(2..10), rng.u32(101..900));

    let date = match (date_style, japanese) {
        (0, true) => format!("{year}年{month}月{day}日"),
        (0, false) => format!("{} {day}, {year}", MONTHS[month as usize - 1]),
        (1, _) => format!("{year}/{month:02}/{day:02}"),
        (_, true) => format!("令和{}年{month}月{day}日", year - REIWA),
        (_, false) => format!("{day} {} {year}", MONTHS[month as usize - 1]),
    };
    let (thousands, rest) = (rng.u32(11..99), 10 * rng.u32(..100));
    let (amount, written) = match (amount_style, japanese) {
        (0, true) => (thousands * 1000 + rest, format!("{thousands},{rest:03}円")),
        (1, true) => (thousands * 10_000, format!("{thousands}万円")),
        (0, false) => (thousands * 1000 + rest, format!("{thousands},{rest:03} yen")),
        (1, false) => (thousands * 1000 + rest, format!("{thousands}{rest:03} yen")),
        _ => (thousands * 1000 + rest, format!("¥{thousands},{rest:03}")),
    };
    let has_amount = index < WITH_AMOUNT;
    let text = match (japanese, has_amount) {
        (true, true) => {
            format!("{date}、{person}さんは{other}さんの紹介で椅子を{items}脚買い、{room}号室で{written}を支払った。")
        }
        (true, false) => format!("{date}、{person}さんは{other}さんの紹介で椅子を{items}脚注文した。金額は未定。"),
        (false, true) => {
            format!("On {date}, {person} paid {written} for {items} chairs that {other} had left in room {room}.")
        }
        (false, false) => {
            format!("On {date}, {person} ordered {items} chairs through {other}. The price is not yet known.")
        }
    };
    let date = format!("{year}-{month:02}-{day:02}");
    Case { text, expected: json!({ "person": person, "date": date, "amount": has_amount.then_some(amount) }) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_known_answers_satisfy_the_schema_and_every_style_occurs() {
        let (schema, cases) = (qwen_run::Schema::new(schema()).unwrap(), all());
        cases.iter().for_each(|case| schema.validate(&case.expected).unwrap());
        for style in ["令和", "万円", "¥", "/", " yen", "未定", "not yet known"] {
            assert!(cases.iter().any(|case| case.text.contains(style)), "{style}");
        }
    }

    #[test]
    fn the_mask_forbids_honorifics() {
        let format = qwen_run::Format::from(qwen_run::Schema::new(schema()).unwrap());
        let allows =
            |person| format.can_produce(&json!({ "person": person, "date": "2025-03-05", "amount": 1 }).to_string());
        assert_eq!(["森", "Drew Moore"].map(allows), [true; 2]);
        assert_eq!(["森さん", "森様", "森氏は", "森さ"].map(allows), [false; 4]);
    }
}
