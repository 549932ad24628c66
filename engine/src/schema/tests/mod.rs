mod key_order;
mod keywords;
mod random;
mod reports;
mod walks;
