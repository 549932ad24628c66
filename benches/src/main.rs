//! The `qwen-run` command.

fn main() {}
