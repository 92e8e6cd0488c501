//! JSON that is indented near the top and compact below, so that a slice or a long array takes one line.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

/// Entries nested up to `indented_levels` deep get lines of their own.
pub(crate) fn write(out: &mut impl Write, value: &impl Serialize, indented_levels: usize) -> io::Result<()> {
    value.serialize(&mut Serializer::with_formatter(&mut *out, Shallow { indented_levels, level: 0 }))?;
    out.write_all(b"\n")
}

struct Shallow {
    indented_levels: usize,
    level: usize,
}

impl Shallow {
    fn open<W: ?Sized + Write>(&mut self, out: &mut W, bracket: u8) -> io::Result<()> {
        self.level += 1;
        out.write_all(&[bracket])
    }

    fn entry<W: ?Sized + Write>(&self, out: &mut W, first: bool) -> io::Result<()> {
        if !first {
            out.write_all(b",")?;
        }
        self.new_line(out, self.level)
    }

    fn close<W: ?Sized + Write>(&mut self, out: &mut W, bracket: u8) -> io::Result<()> {
        self.new_line(out, self.level - 1)?;
        self.level -= 1;
        out.write_all(&[bracket])
    }

    fn new_line<W: ?Sized + Write>(&self, out: &mut W, indent: usize) -> io::Result<()> {
        if self.level <= self.indented_levels { write!(out, "\n{:1$}", "", 2 * indent) } else { Ok(()) }
    }
}

impl Formatter for Shallow {
    fn begin_array<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.open(out, b'[')
    }

    fn begin_array_value<W: ?Sized + Write>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        self.entry(out, first)
    }

    fn end_array<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.close(out, b']')
    }

    fn begin_object<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.open(out, b'{')
    }

    fn begin_object_key<W: ?Sized + Write>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        self.entry(out, first)
    }

    fn begin_object_value<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(if self.level <= self.indented_levels { b": " } else { b":" })
    }

    fn end_object<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.close(out, b'}')
    }
}
