//! `require_all`: takes away every way to leave out a declared key, except where no answer could end without it.

use llguidance::HashMap;

use crate::constraint::rules::{RuleId, Rules};

/// A state of an object's automaton in which a declared key may be left out.
pub(super) struct Omission {
    pub state: RuleId,
    /// The state after leaving it out.
    pub skip: RuleId,
    /// The alternatives that write it. Each ends with the value and the next state.
    pub writes: Vec<Vec<RuleId>>,
}

pub(super) fn forbid(mut omissions: Vec<Omission>, rules: &mut Rules) {
    // A key that the schema rules out here stays out.
    let possible = rules.cheapest();
    let ends = |parts: &Vec<RuleId>| parts.iter().all(|part| possible[part.index()].is_some());
    omissions.retain(|omission| omission.writes.iter().any(ends));
    omissions.iter().for_each(|omission| rules.define(omission.state, omission.writes.clone()));

    // So may one whose value would have to contain its own object again, for ever.
    let finite = rules.cheapest();
    let mut reachable = HashMap::default();
    let mut is_endless = |omission: &Omission| {
        let values = omission.writes.iter().filter_map(|parts| parts.iter().nth_back(1));
        values.into_iter().all(|&value| {
            finite[value.index()].is_none()
                && reachable.entry(value).or_insert_with(|| rules.reachable(value)).contains(&omission.state)
        })
    };
    let endless: Vec<&Omission> = omissions.iter().filter(|omission| is_endless(omission)).collect();
    endless.into_iter().for_each(|omission| restore(omission, rules));

    // And one that obliges the object to have such a key.
    let finite = rules.cheapest();
    omissions.iter().filter(|omission| finite[omission.state.index()].is_none()).for_each(|it| restore(it, rules));
}

fn restore(omission: &Omission, rules: &mut Rules) {
    rules.define(omission.state, [&omission.writes[..], &[vec![omission.skip]]].concat());
}
