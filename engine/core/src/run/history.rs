//! Shortens a conversation that has outgrown the context.

use qwen_run_models::Role;

use super::Request;
use crate::options::Input;

/// The reply is left this many tokens, or a quarter of the context or the token limit if that is less.
const REPLY_ROOM: usize = 1024;

impl Request {
    /// Drops as few of the conversation's oldest turns as leaves room to reply, and says how many messages went.
    ///
    /// The room is 1,024 tokens, or a quarter of the context or the token limit if that is less. System messages and
    /// the last turn of the user always stay, so the request may still be refused as too long. Set the options first.
    pub fn truncate_history(self) -> (Self, usize) {
        let Input::Chat(messages) = &self.input else { return (self, 0) };
        let is_kept = |cut: usize, index: usize| index >= cut || messages[index].role == Role::System;
        let request = |cut: usize| {
            let kept = (0..messages.len()).filter(|&index| is_kept(cut, index));
            let input = Input::Chat(kept.map(|index| messages[index].clone()).collect());
            Self { engine: self.engine.clone(), input, options: self.options.clone(), cancel: self.cancel.clone() }
        };
        let context = self.options.context.unwrap_or(usize::MAX).min(self.engine.info().context);
        let longest = context - REPLY_ROOM.min(context / 4).min(self.options.max_tokens.unwrap_or(usize::MAX));
        let is_too_long = |&cut: &usize| !request(cut).render().is_ok_and(|prompt| prompt.tokens <= longest);
        let turns: Vec<usize> = (0..messages.len()).filter(|&index| messages[index].role == Role::User).collect();
        let cut = match turns.split_last() {
            Some((_, earlier)) if is_too_long(&0) => turns[earlier.partition_point(is_too_long)],
            _ => 0,
        };
        (request(cut), (0..messages.len()).filter(|&index| !is_kept(cut, index)).count())
    }
}
