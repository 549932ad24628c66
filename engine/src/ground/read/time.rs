//! Finds the times of day in a text.

use super::cursor::At;
use super::token::{Kind, Text};
use super::zone::zone;
use super::{Found, Time, date_numeric, kanji, number_words};

#[derive(Clone, Copy)]
pub(super) struct Clock {
    pub time: Time,
    /// Written as 24:00 or later, so that it falls on the day after the date beside it.
    pub next_day: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Half {
    Morning,
    Afternoon,
    /// 夜11時 is before midnight, and 深夜2時 after it.
    Night,
}

/// The hour, minute and second as written.
struct Face<'a> {
    fields: [u32; 3],
    end: At<'a>,
    style: Style,
}

#[derive(Clone, Copy, PartialEq)]
enum Style {
    /// Surely on the 24-hour clock, unless a marker says otherwise.
    Exact,
    /// As [`Style::Exact`], and with seconds or a `T`, as machines write.
    Stamp,
    /// As people speak: 3時 may be in the afternoon.
    Spoken,
    /// A time only if a marker says so: `3`, `3.30`.
    Bare,
}

pub(super) fn find(text: &Text) -> Vec<Found<Clock>> {
    let mut found = Vec::new();
    let mut at = At::new(text, 0);
    // Where the end of a range would start, and the half of the day that its start named.
    let mut carried = None;
    while at.token().is_some() {
        let inherited = carried.filter(|&(index, _)| index == at.index).map(|(_, half)| half);
        let Some((clocks, end)) = read(at, inherited) else {
            at = at.next();
            continue;
        };
        found.extend(clocks.into_iter().map(|clock| at.found(end, clock)));
        carried = prefix(at).and_then(|(half, _)| Some((end.range_mark()?.index, half)));
        at = end;
    }
    found
}

/// The end of the time at `at`.
pub(super) fn end(at: At) -> Option<At> {
    read(at, None).map(|(_, end)| end)
}

fn read(at: At, inherited: Option<Half>) -> Option<(Vec<Clock>, At)> {
    let before = prefix(at);
    let Face { fields: [hour, minute, second], end, style } = face(before.map_or(at, |(_, rest)| rest))?;
    let after = suffix(end);
    let end = after.map_or(end, |(_, end)| end);
    let marked = after.or(before.filter(|_| style != Style::Bare)).map(|(half, _)| half);
    let shared = || inherited.filter(|_| style != Style::Bare).or_else(|| range_half(end));
    let mut hours = match (marked, shared()) {
        (Some(_), _) if style == Style::Bare && hour > 12 && minute == 0 => return None,
        (Some(half), _) => vec![in_half(hour, half)],
        // 9-5pm starts in the morning, and 3-5pm does not.
        (None, Some(_)) if (1..=12).contains(&hour) => vec![shared_hour(hour, end, shared()?)],
        _ if style == Style::Bare => return None,
        _ if style == Style::Spoken && (1..=7).contains(&hour) => vec![hour, hour + 12],
        _ => vec![hour],
    };
    // Japanese timetables count on past midnight.
    let latest = if at.text.japanese { 29 } else { 23 + u32::from(minute == 0 && second == 0) };
    hours.retain(|&hour| (hour <= latest || marked == Some(Half::Night) && hour <= 29) && minute < 60 && second < 60);
    let (offsets, end) = match zone(end, style == Style::Stamp) {
        Some((offsets, end)) => (offsets.into_iter().map(Some).collect(), end),
        None => (vec![None], end),
    };
    let clock = |hour: u32, offset_minutes| Clock {
        time: Time { hour: (hour % 24) as u8, minute: minute as u8, second: second as u8, offset_minutes },
        next_day: hour >= 24,
    };
    let clocks: Vec<_> = hours.iter().flat_map(|&hour| offsets.iter().map(move |&zone| clock(hour, zone))).collect();
    (!clocks.is_empty()).then_some((clocks, end))
}

fn in_half(hour: u32, half: Half) -> u32 {
    match (half, hour) {
        (Half::Morning, 12) => 0,
        (Half::Afternoon, 0..12) | (Half::Night, 5..=12) => hour + 12,
        _ => hour,
    }
}

/// The face and the marker of a range's end, if the range goes on at `at`.
fn range_end(at: At) -> Option<(u32, Half)> {
    let face = face(at.range_mark()?)?;
    Some((face.fields[0], suffix(face.end)?.0)).filter(|&(hour, _)| hour <= 12)
}

fn range_half(at: At) -> Option<Half> {
    range_end(at).map(|(_, half)| half)
}

/// An hour in the half of the day that the other end of its range names, unless that would put it after that end.
fn shared_hour(hour: u32, end: At, half: Half) -> u32 {
    match range_end(end) {
        Some((last, _)) if hour % 12 > last % 12 => (in_half(hour, half) + 12) % 24,
        _ => in_half(hour, half),
    }
}

fn prefix(at: At) -> Option<(Half, At)> {
    let (half, words): (_, &[&str]) = match at.str() {
        "午" if at.next().among("前") => (Half::Morning, &["午前"]),
        "오" if at.next().among("전") => (Half::Morning, &["오전"]),
        "朝" | "上" | "早" | "凌" | "am" => (Half::Morning, &["朝", "上午", "早上", "凌晨", "am"]),
        "午" | "오" | "下" | "夕" | "pm" => (Half::Afternoon, &["午後", "오후", "下午", "夕方", "pm"]),
        "夜" | "晩" | "晚" => (Half::Night, &["夜中", "夜", "晩", "晚上"]),
        _ => return None,
    };
    let rest = at.eat_any(words)?.skip(&["の"]);
    // Before a time, `am` is German for "on" unless it is in capitals or glued.
    (rest.close() && (!at.is(Kind::Word) || at.capital() || rest.glued())).then_some((half, rest))
}

fn suffix(at: At) -> Option<(Half, At)> {
    if !at.is(Kind::Word) || !at.same_line() {
        return None;
    }
    let said = |half, words| at.eat_any(words).map(|end| (half, end));
    // In "14:30 am 5. März", the word starts a date.
    let german = |(_, end): &(Half, At)| {
        !at.glued() && !at.capital() && end.close() && end.int(1..=2).is_some() && end.next().among(".")
    };
    let letter = at.back().back().links_digits(":") && (at.glued() || at.capital()) && at.close() && !at.next().glued();
    said(Half::Morning, &["am", "a.m.", "a.m", "a. m.", "in the morning"])
        .filter(|found| !german(found))
        .or_else(|| {
            said(Half::Afternoon, &["pm", "p.m.", "p.m", "p. m.", "in the afternoon", "in the evening", "noon"])
        })
        .or_else(|| said(Half::Night, &["at night", "tonight", "midnight"]))
        .or_else(|| said(Half::Afternoon, &["p"]).filter(|_| letter))
}

fn face(at: At) -> Option<Face> {
    if at.is(Kind::Word) {
        return in_words(at);
    }
    if let Some(end) = at.eat("正午") {
        return Some(Face { fields: [12, 0, 0], end, style: Style::Exact });
    }
    with_counters(at)
        .or_else(|| if at.is(Kind::Digits) { with_colons(at).or_else(|| without_colons(at)) } else { None })
}

/// An hour without a leading zero may be one of the 12-hour clock.
fn style_of(hour: At) -> Style {
    if hour.str().starts_with('0') { Style::Exact } else { Style::Spoken }
}

/// The `T` between a date and its time stands before `at`.
fn after_t(at: At) -> bool {
    at.glued() && at.back().str() == "t" && at.back().glued() && at.back().back().is(Kind::Digits)
}

/// `14:02`, `14:02:11.250`, `11 : 23`, and a scanner's `18.10:59`.
fn with_colons(at: At) -> Option<Face> {
    fn field<'a>(mark: At<'a>, marks: &str) -> Option<(u32, At<'a>)> {
        let digits = mark.next();
        let spaced = mark.among(":") && mark.close() && digits.close() && !digits.next().links_digits("./,");
        Some((digits.int(2..=2).filter(|_| mark.links_digits(marks) || spaced)?, digits.next()))
    }
    let hour = at.int(1..=2)?;
    let (minute, end) = field(at.next(), ":.")?;
    let longer = at.back().links_digits(":") && at.back().back().str().len() <= 2;
    // In `LANE 1: 12:30`, the time starts later.
    if longer || (!at.next().next().glued() && end.links_digits(":")) {
        return None;
    }
    match field(end, ":") {
        Some((second, end)) => {
            let end = if end.links_digits(".") || (end.links_digits(",:") && end.next().str().len() == 3) {
                end.next().next()
            } else {
                end
            };
            (!end.links_digits(":")).then_some(Face { fields: [hour, minute, second], end, style: Style::Stamp })
        }
        None if at.next().among(":") => {
            Some(Face { fields: [hour, minute, 0], end, style: if after_t(at) { Style::Stamp } else { style_of(at) } })
        }
        None => None,
    }
}

/// `14h30`, `14.30 Uhr`, `1430 hrs`, `T143000`, the end of `20180304143000`, `3 o'clock`, and the `3.30` of `3.30pm`.
fn without_colons(at: At) -> Option<Face> {
    let exact = |fields, end| Some(Face { fields, end, style: Style::Exact });
    let next = at.next();
    if let Some(fields) = date_numeric::stamp_time(at) {
        return exact(fields, next);
    }
    let after_day = || {
        at.back().int(8..=8).is_some() && at.close() || at.back().back().int(8..=8).is_some() && at.back().among("_-")
    };
    if let Some(all) = at.int(6..=6).filter(|_| {
        after_t(at)
            || (after_day()
                && date_numeric::compact(if at.back().is(Kind::Digits) { at.back() } else { at.back().back() }, None)
                    .is_some())
    }) {
        return Some(Face { fields: [all / 10_000, all / 100 % 100, all % 100], end: next, style: Style::Stamp });
    }
    if at.back().links_digits(".,:/") {
        return None;
    }
    if let Some(all) = at.int(3..=4) {
        let fields = [all / 100, all % 100, 0];
        let unit = next.eat_any(&["hrs", "hours", "h"]).filter(|_| next.close() && at.str().len() == 4);
        let bare = (next.glued() && suffix(next).is_some()).then_some(Face { fields, end: next, style: Style::Bare });
        return unit.or(after_t(at).then_some(next)).and_then(|end| exact(fields, end)).or(bare);
    }
    let hour = at.int(1..=2)?;
    let minute = next.next().int(2..=2);
    if let Some(minute) = minute.filter(|_| next.str() == "h" && next.close() && next.next().close()) {
        return exact([hour, minute, 0], next.next().next());
    }
    let (fields, end) = match minute {
        Some(minute) if next.links_digits(".") => ([hour, minute, 0], next.next().next()),
        _ => ([hour, 0, 0], next),
    };
    let dotted = end.index > next.index;
    let label = if at.back().among(":.") { at.back().back() } else { at.back() };
    let introduced = matches!(label.str(), "at" | "time" | "um" | "kl" | "klo" | "ore");
    match end.eat("uhr").or_else(|| end.eat_any(&["hrs", "h"]).filter(|_| dotted || at.back().str() == "a")) {
        Some(end) => exact(fields, end),
        None if dotted && introduced && !end.links_digits(".") => Some(Face { fields, end, style: style_of(at) }),
        None => Some(on_the_hour(fields, end)),
    }
}

fn on_the_hour(fields: [u32; 3], at: At) -> Face {
    match at.eat_any(&["o'clock", "oclock"]) {
        Some(end) => Face { fields, end, style: Style::Spoken },
        None => Face { fields, end: at, style: Style::Bare },
    }
}

/// 3時5分30秒, 三時半, 3点15分, 3시 30분.
fn with_counters(at: At) -> Option<Face> {
    fn counted<'a>(at: At<'a>, counters: &str) -> Option<(u32, At<'a>)> {
        kanji::field(at)
            .filter(|(_, end)| at.same_line() && end.among(counters))
            .map(|(value, end)| (value, end.next()))
    }
    if kanji::continues(at) || at.back().links_digits(".") {
        return None;
    }
    let (hour, counter) = kanji::field(at).filter(|(_, counter)| counter.among("時时시点點") && counter.close())?;
    let rest = counter.next();
    // 3時間 is a length of time, and 一時的 no time at all.
    if rest.glued() && (rest.among("間间간限") || (at.among("一") && rest.among("的停金保中期預払帰"))) {
        return None;
    }
    let (minute, end) =
        rest.eat_any(&["半", "반"]).map(|end| (30, end)).or_else(|| counted(rest, "分분")).unwrap_or((0, rest));
    let (second, end) = counted(end, "秒초").unwrap_or((0, end));
    // 3点 alone counts items.
    let counts_items =
        counter.among("点點") && end.index == rest.index && !at.back().among("午上晨") && !end.among("钟鐘整");
    let end = end
        .eat("前")
        .filter(|_| minute > 0 && hour > 0 && end.back().among("分"))
        .map_or((hour, minute, end), |end| (hour - 1, 60u32.saturating_sub(minute), end));
    (!counts_items).then_some(Face { fields: [end.0, end.1, second], end: end.2, style: style_of(at) })
}

/// "noon", "three o'clock", "half past three", "quarter to 5", "ten thirty".
fn in_words(at: At) -> Option<Face> {
    fn hour(at: At) -> Option<(u32, At)> {
        let digits = at.int(1..=2).map(|hour| (hour, at.next())).filter(|(_, end)| !end.links_digits(":.,"));
        digits.or_else(|| number_words::below_hundred(at)).filter(|(hour, _)| (1..=12).contains(hour))
    }
    let (first, rest) = match at.str() {
        "noon" | "midday" => return Some(Face { fields: [12, 0, 0], end: at.next(), style: Style::Exact }),
        "midnight" => return Some(Face { fields: [0, 0, 0], end: at.next(), style: Style::Exact }),
        "half" => (30, at.next()),
        "quarter" => (15, at.next()),
        _ => number_words::below_hundred(at)?,
    };
    let link = rest.skip(&["minutes", "-"]);
    if let Some((hour, end)) = link.eat("past").and_then(hour) {
        return Some(Face { fields: [hour, first, 0], end: end.skip(&["o'clock"]), style: Style::Spoken });
    }
    // "Five to ten" is more often a range.
    if let Some((hour, end)) =
        link.eat("to").and_then(hour).filter(|_| at.str() == "quarter" || rest.str() == "minutes")
    {
        let fields = [if hour == 1 { 12 } else { hour - 1 }, 60u32.checked_sub(first)?, 0];
        return Some(Face { fields, end, style: Style::Spoken });
    }
    hour(at)?;
    let (minute, end) =
        number_words::below_hundred(rest.skip(&["-"])).filter(|&(minute, _)| minute >= 10).unwrap_or((0, rest));
    Some(on_the_hour([first, minute, 0], end))
}
