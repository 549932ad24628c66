//! The names of months, weekdays and currencies, in lower case and without Latin accents.

use std::collections::HashMap;
use std::sync::LazyLock;

use icu_properties::props::GeneralCategory;

use super::cursor::At;
use super::token::{Kind, category};

/// English, German, French, Spanish, Italian, Portuguese, Dutch, the Scandinavian languages, Polish, Russian, Malay and
/// Indonesian. Those after `|` are common English words too.
const MONTHS: [&str; 12] = [
    "january jan januar janner janvier janv enero ene gennaio janeiro januari styczen stycznia январь января янв | gen",
    "february feb febr februar fevrier fevr fev febrero febbraio fevereiro februari luty lutego февраль февраля фев",
    "march mar marz maerz mrz mars marzo marco maart mrt marts marzec marca март марта мар maret | mac",
    "april apr avril avr abril abr aprile kwiecien kwietnia апрель апреля апр",
    "may mai mayo maggio maio mei maj maja май мая | mag",
    "june jun juni juin junio giugno giu junho czerwiec czerwca июнь июня июн",
    "july jul juli juillet juil julio luglio julho lipiec lipca июль июля июл julai | lug",
    "august aug aout agosto augustus augusti sierpien sierpnia август августа авг ogos agustus | ago",
    "september sep sept septembre septiembre setiembre settembre setembro wrzesien wrzesnia сентябрь сентября сен | set",
    "october oct oktober okt octobre octubre ottobre ott outubro pazdziernik pazdziernika октябрь октября окт | out",
    "november nov novembre noviembre novembro listopad listopada ноябрь ноября ноя",
    "december dec dezember dez decembre diciembre dic dicembre dezembro desember disember grudzien grudnia декабрь \
     декабря дек | des dis",
];

#[derive(Clone, Copy)]
pub(super) struct Month {
    pub number: u32,
    /// The name is a common English word too, so that only a plain date makes it a month.
    pub doubtful: bool,
}

pub(super) fn month(at: At) -> Option<Month> {
    static NAMES: LazyLock<HashMap<&str, Month>> = LazyLock::new(|| {
        let mut names = HashMap::new();
        for (number, line) in (1..).zip(MONTHS) {
            for (part, doubtful) in line.split('|').zip([false, true]) {
                names.extend(part.split_whitespace().map(|name| (name, Month { number, doubtful })));
            }
        }
        names
    });
    // A scanner may lose the space after a label.
    let name = at.str().strip_prefix("date").unwrap_or(at.str());
    if at.is(Kind::Word) && name.len() >= 3 { NAMES.get(name).copied() } else { None }
}

/// Passes a weekday, with its brackets: `Wed.`, `(SUN)`, `(水)`, `水曜日`, `星期三`, `수요일`.
pub(super) fn weekday(at: At) -> Option<At> {
    const ENGLISH: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
    let name = at.skip(&["(", "[", "【"]);
    let bracketed = name.index > at.index;
    let end = if name.is(Kind::Word) {
        ENGLISH
            .iter()
            .any(|day| name.str().len() >= 3 && day.starts_with(name.str()))
            .then(|| name.next().skip(&["."]))?
    } else if name.among("月火水木金土日월화수목금토일") {
        let end = name.next().eat_any(&["曜日", "曜", "요일"]).or(bracketed.then_some(name.next()))?;
        end.skip(&["・祝"])
    } else {
        name.eat_any(&["星期", "周", "週"]).filter(|day| day.among("一二三四五六日天"))?.next()
    };
    if bracketed { end.eat_any(&[")", "]", "】"]) } else { Some(end) }
}

/// A currency's sign, or one of the common codes.
pub(super) fn is_currency(at: At) -> bool {
    const CODES: &[&str] = &[
        "aed", "aud", "brl", "cad", "chf", "cny", "czk", "dkk", "eur", "gbp", "hkd", "huf", "idr", "inr", "jpy", "kr",
        "krw", "mxn", "myr", "nok", "nzd", "php", "pln", "rm", "rmb", "rp", "rs", "rub", "sar", "sek", "sgd", "thb",
        "twd", "usd", "vnd", "yen", "zar",
    ];
    match at.symbol() {
        Some(c) => matches!(c, '円' | '元' | '원') || category(c) == GeneralCategory::CurrencySymbol,
        None => at.is(Kind::Word) && CODES.binary_search(&at.str()).is_ok(),
    }
}
