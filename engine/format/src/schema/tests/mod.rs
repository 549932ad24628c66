mod coverage;
mod key_order;
mod keywords;
mod parameters;
mod random;
mod reports;
mod walks;
