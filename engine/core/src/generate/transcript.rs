//! Sorts a reply's tokens into thinking, answer and tool calls, and tells the caller as they come.

use std::sync::mpsc::Sender;

use qwen_run_format::Doubt;

use super::text::Text;
use super::untagged::Held;
use crate::error::Result;
use crate::report::{Finish, Loop, Part, Timings, TokenLogprob, Usage};

/// A message from the scheduler to a caller.
pub enum Update {
    Thinking(String),
    Content(String),
    Logprob(TokenLogprob),
    Done(Result<Box<Generated>>),
}

/// A reply as it was written, before anything has checked it.
pub struct Generated {
    pub content: String,
    pub thinking: String,
    /// The text of each whole tool call.
    pub calls: Vec<String>,
    /// Whether any call was begun, whole or not.
    pub began_call: bool,
    pub finish: Finish,
    /// The stop string that ended it.
    pub stop: Option<String>,
    /// The bytes of `content` that the model wrote. The rest close a cut answer.
    pub written: usize,
    pub logprobs: Vec<TokenLogprob>,
    /// The choices that were compared, each with its log probability.
    pub choices: Vec<(Vec<u8>, f32)>,
    pub loops: Vec<Loop>,
    /// By pointers into `content`, or into a call.
    pub doubts: Vec<Doubt>,
    pub usage: Usage,
    pub timings: Timings,
}

pub struct Transcript {
    thinking: Text,
    content: Text,
    /// The end of the answer that may begin a call, and how much of it is to be held after the next token.
    held: (Vec<u8>, Held),
    call: Vec<u8>,
    calls: Vec<String>,
    logprobs: Vec<TokenLogprob>,
    pub choices: Vec<(Vec<u8>, f32)>,
    pub loops: Vec<Loop>,
    pub doubts: Vec<Doubt>,
    caller: Sender<Update>,
    /// Whether the caller wants text as it comes, which costs a wake-up a step.
    streaming: bool,
}

impl Transcript {
    /// `trimmed` drops the blanks around the content, which would otherwise be all of it in front of a tool call.
    pub fn new(caller: Sender<Update>, streaming: bool, stops: Vec<String>, trimmed: bool) -> Self {
        let (thinking, content) = (Text::new(Vec::new(), true), Text::new(stops, trimmed));
        let (call, calls, logprobs, choices, loops, doubts) = Default::default();
        Self {
            thinking,
            content,
            held: Default::default(),
            call,
            calls,
            logprobs,
            choices,
            loops,
            doubts,
            caller,
            streaming,
        }
    }

    /// Whether a stop string has ended the content.
    pub fn is_stopped(&self) -> bool {
        self.content.is_stopped()
    }

    /// Says how much of the answer's end, with the next token, is not known to be text.
    pub fn hold(&mut self, held: Held) {
        self.held.1 = held;
    }

    pub fn push(&mut self, part: Part, bytes: &[u8], logprob: Option<TokenLogprob>) {
        if let Some(logprob) = logprob {
            self.tell(Update::Logprob(logprob.clone()));
            self.logprobs.push(logprob);
        }
        match part {
            Part::Thinking => {
                let text = self.thinking.push(bytes).to_owned();
                self.tell_text(Update::Thinking, text);
            }
            Part::Answer => {
                let (unsorted, held) = &mut self.held;
                unsorted.extend(bytes);
                let text = self.content.push(unsorted.drain(..unsorted.len() - held.bytes).as_slice()).to_owned();
                if held.is_call {
                    self.call.append(unsorted);
                }
                self.tell_text(Update::Content, text);
            }
            Part::ToolCall => self.call.extend(bytes),
            Part::Marker if self.call.is_empty() => {}
            Part::Marker => self.calls.push(String::from_utf8_lossy(&std::mem::take(&mut self.call)).into_owned()),
        }
    }

    /// Ends the reply, adding the `ending` that the engine wrote for it.
    pub fn finish(mut self, finish: Finish, ending: &[u8], usage: Usage, timings: Timings) {
        if !self.is_stopped() {
            self.hold(Held::default());
            self.push(Part::Answer, &[], None);
        }
        let written = self.content.len();
        let rest = self.content.push(ending).to_owned() + self.content.finish();
        self.tell_text(Update::Content, rest);
        let Self { thinking, content, call, calls, logprobs, choices, loops, doubts, caller, .. } = self;
        let stop = content.stop().cloned();
        let began_call = !call.is_empty() || !calls.is_empty();
        let (content, thinking) = (content.into_string(), thinking.into_string());
        let generated = Generated {
            content,
            thinking,
            calls,
            began_call,
            finish,
            stop,
            written,
            logprobs,
            choices,
            loops,
            doubts,
            usage,
            timings,
        };
        send(&caller, Update::Done(Ok(Box::new(generated))));
    }

    pub fn fail(self, error: crate::error::Error) {
        send(&self.caller, Update::Done(Err(error)));
    }

    fn tell_text(&self, update: fn(String) -> Update, text: String) {
        if !text.is_empty() {
            self.tell(update(text));
        }
    }

    fn tell(&self, update: Update) {
        if self.streaming {
            send(&self.caller, update);
        }
    }
}

/// A caller that has gone has also cancelled its job, so there is nothing to do about it here.
fn send(caller: &Sender<Update>, update: Update) {
    let _ = caller.send(update);
}
