//! `require_all`: takes away every way to leave out a declared key, except where no answer could end without it.

use llguidance::HashMap;

use crate::constraint::rules::{Cheapest, GrammarRule, Members, RuleId, Rules};

/// A rule that lets a declared key be left out.
pub(super) struct Omission {
    pub rule: RuleId,
    /// The rules for the key's value, if it is about one key.
    pub values: Vec<RuleId>,
    pub way: Way,
}

pub(super) enum Way {
    /// The rule may go on to `skip`, in place of the alternatives that write the key.
    Skip { skip: RuleId, writes: Vec<Vec<RuleId>> },
    /// The rule is [`Members`], and this is an optional one of them.
    Optional(RuleId),
    /// The rule may close its object with `skip`, in place of any `members`. That follows what becomes of those.
    Empty { members: RuleId, skip: RuleId },
}

pub(super) fn forbid(mut omissions: Vec<Omission>, rules: &mut Rules) {
    // A key that the schema rules out here stays out.
    let possible = rules.cheapest();
    omissions.retain(|omission| omission.can_be_written(&possible));
    omissions.iter().for_each(|omission| omission.forbid(rules));

    // So may one whose value would have to contain its own object again, for ever.
    let finite = rules.cheapest();
    let mut reachable = HashMap::default();
    let mut is_endless = |omission: &Omission| {
        !omission.values.is_empty()
            && omission.values.iter().all(|&value| {
                finite[value.index()].is_none()
                    && reachable.entry(value).or_insert_with(|| rules.reachable(value)).contains(&omission.rule)
            })
    };
    let endless: Vec<&Omission> = omissions.iter().filter(|omission| is_endless(omission)).collect();
    endless.into_iter().for_each(|omission| omission.restore(rules));
    omissions.iter().for_each(|omission| omission.follow_members(rules));

    // And one that obliges the object to have such a key.
    let finite = rules.cheapest();
    let is_stuck = |omission: &&Omission| finite[omission.rule.index()].is_none() && !omission.can_be_written(&finite);
    omissions.iter().filter(is_stuck).for_each(|omission| omission.restore(rules));
    omissions.iter().for_each(|omission| omission.follow_members(rules));
}

impl Omission {
    fn can_be_written(&self, cheapest: &[Option<Cheapest>]) -> bool {
        let ends = |rule: &RuleId| cheapest[rule.index()].is_some();
        match &self.way {
            Way::Skip { writes, .. } => writes.iter().any(|parts| parts.iter().all(ends)),
            Way::Optional(rule) | Way::Empty { members: rule, .. } => ends(rule),
        }
    }

    fn forbid(&self, rules: &mut Rules) {
        match (&self.way, rules.get_mut(self.rule)) {
            (Way::Skip { writes, .. }, _) => rules.define(self.rule, writes.clone()),
            (&Way::Optional(member), GrammarRule::Members(Members { required, optional, max, .. }))
                if required.len() < *max =>
            {
                transfer(member, optional, required);
            }
            _ => self.follow_members(rules),
        }
    }

    fn restore(&self, rules: &mut Rules) {
        match (&self.way, rules.get_mut(self.rule)) {
            (Way::Skip { skip, writes }, _) => rules.define(self.rule, [&writes[..], &[vec![*skip]]].concat()),
            (&Way::Optional(member), GrammarRule::Members(Members { required, optional, .. })) => {
                transfer(member, required, optional);
            }
            _ => {}
        }
    }

    /// An object may be empty as long as none of its members is required.
    fn follow_members(&self, rules: &mut Rules) {
        if let Way::Empty { members, skip } = self.way {
            let may_be_empty = matches!(rules.get(members), GrammarRule::Members(it) if it.required.is_empty());
            rules.define(self.rule, [vec![members]].into_iter().chain(may_be_empty.then(|| vec![skip])).collect());
        }
    }
}

fn transfer(member: RuleId, from: &mut Vec<RuleId>, to: &mut Vec<RuleId>) {
    to.extend(from.iter().position(|&other| other == member).map(|at| from.remove(at)));
}
