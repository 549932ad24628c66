mod keywords;
mod random;
mod reports;
mod walks;
