//! The load options as they are typed and stored. [`crate::Load`] is what they mean.

mod flags;
mod property;
mod recording;
mod table;
mod values;

pub use self::flags::*;
pub use self::property::*;
pub use self::recording::*;
pub use self::table::*;
pub use self::values::*;
