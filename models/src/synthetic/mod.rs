//! Models made on demand, for tests, `doctor` and `bench`.

mod shapes;

pub use shapes::Shape;
